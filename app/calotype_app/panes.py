"""Folding the window's panes away, one by one or all at once."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMainWindow, QWidget

from calotype_app.core.watched import Watched, watch_all
from calotype_app.core.widgets.basics import (
    IconButton,
    MenuSection,
    add_command,
    frame,
    row,
    takes_escape,
)
from calotype_app.session import Session

#: By the preference that keeps each open: its command, key and icon.
PANES = {
    "controls_open": ("Settings", "F2", "pane-left"),
    "prompt_open": ("Prompt", "F3", "pane-bottom"),
    "gallery_open": ("Gallery", "F4", "pane-right"),
}


class Panes(QObject):
    emptied = Signal()  # the pane that has the keyboard is folding

    def __init__(
        self,
        window: QMainWindow,
        session: Session,
        menu: MenuSection,
        panes: Mapping[str, QWidget],
        show_alone: Callable[[bool], object],
    ) -> None:
        super().__init__(window)
        self._window, self._session, self._panes = window, session, panes
        self._show_alone, self._was_alone = show_alone, False
        self.alone = Watched(False)
        self.actions: dict[str, QAction] = {
            name: add_command(menu, text, partial(self._toggle, name), key)
            for name, (text, key, _) in PANES.items()
        }
        self.actions["alone"] = add_command(menu, "The picture alone", self.alone.toggle, "F11")
        icons = [*(icon for _, _, icon in PANES.values()), "alone"]
        self.buttons = list(map(IconButton.for_action, icons, self.actions.values()))
        for action in self.actions.values():
            action.setCheckable(True)
        self.toolbar = frame(row(*self.buttons, spacing=0, margins=(0, 0, 8, 0)))
        # A hidden menu bar answers no shortcuts.
        for each in window.menuBar().findChildren(QAction):
            if each.shortcutContext() == Qt.ShortcutContext.WindowShortcut and each.shortcuts():
                window.addAction(each)
        window.installEventFilter(self)
        watch_all(self._display, session.preferences, session.page, self.alone)

    def unfold(self, name: str) -> None:
        self.alone.set(False)
        self._session.preferences.update(**{name: True})

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        return self.alone.value and takes_escape(event, self.alone.toggle)

    def _toggle(self, name: str) -> None:
        if self._panes[name].isHidden():
            self.unfold(name)
        else:
            self._session.preferences.update(**{name: False})

    def _display(self) -> None:
        at_work = self._session.page.value == "studio"
        alone = self.alone.value and at_work
        for name, pane in self._panes.items():
            is_open = getattr(self._session.preferences.value, name) and not alone
            if not is_open and pane.isAncestorOf(self._window.focusWidget()):
                self.emptied.emit()
            pane.setVisible(is_open)
            self.actions[name].setChecked(is_open)
        self.actions["alone"].setChecked(alone)
        for action, button in zip(self.actions.values(), self.buttons, strict=True):
            action.setEnabled(at_work)
            button.show_role("text" if action.isChecked() else "muted")
        if alone != self._was_alone:
            self._was_alone = alone
            self._show_alone(alone)
