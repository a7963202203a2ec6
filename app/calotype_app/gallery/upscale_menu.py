"""The submenus that say how Upscale works: with which file, how far, and with how much detail."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu

from calotype.request import LANCZOS
from calotype_app.core.widgets.basics import add_switch, without_mnemonics
from calotype_app.session import Session

SCALES = {0.0: "Automatic"} | {each: f"{each:g}×" for each in (1.5, 2.0, 3.0, 4.0, 8.0)}
DETAILS = {0.2: "Light", 0.3: "Medium", 0.45: "Strong"}


class ChoiceMenu(QMenu):
    """Its title states the choice."""

    def __init__(
        self,
        parent: QMenu,
        session: Session,
        field: str,
        caption: str,
        choices: Callable[[], Mapping[Any, str]],
    ) -> None:
        super().__init__(parent)
        self._options, self._field = session.finishing.options, field
        self._caption, self._choices = caption, choices
        self.aboutToShow.connect(self._list)
        self._options.watch(lambda _: self._state())

    def _labels(self) -> tuple[Any, dict[Any, str]]:
        chosen, labels = getattr(self._options.value, self._field), dict(self._choices())
        labels.setdefault(chosen, Path(chosen).stem if isinstance(chosen, str) else f"{chosen:g}")
        return chosen, {value: without_mnemonics(label) for value, label in labels.items()}

    def _state(self) -> None:
        chosen, labels = self._labels()
        self.setTitle(f"{self._caption}: {labels[chosen]}")

    def _list(self) -> None:
        self.clear()
        chosen, labels = self._labels()
        for value, label in labels.items():
            choose = partial(self._options.update, **{self._field: value})
            add_switch(self, label, choose, on=value == chosen)


def add_upscale_menus(menu: QMenu, session: Session) -> list[QAction]:
    def files() -> dict[str, str]:
        installed = session.editor.library.listing.value.upscalers
        return {"": "Automatic", **installed, LANCZOS: "Plain (Lanczos)"}

    menus = (
        ChoiceMenu(menu, session, "file", "Upscaler", files),
        ChoiceMenu(menu, session, "scale", "Scale", lambda: SCALES),
        ChoiceMenu(menu, session, "detail", "Detail", lambda: DETAILS),
    )
    return [menu.addMenu(each) for each in menus]
