"""Adding commands to menus."""

from collections.abc import Callable

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu


class Section:
    """A part of a menu, down to a separator, that is filled from elsewhere."""

    def __init__(self, menu: QMenu) -> None:
        self.menu, self.end = menu, menu.addSeparator()


def add_command(
    place: QMenu | Section, text: str, run: Callable[[], object], *keys: str
) -> QAction:
    menu = place.menu if isinstance(place, Section) else place
    action = QAction(text, menu)
    action.setShortcuts([QKeySequence(each) for each in keys])
    action.triggered.connect(lambda: run())
    if isinstance(place, Section):
        menu.insertAction(place.end, action)
    else:
        menu.addAction(action)
    return action
