"""The menu of named settings."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from calotype_app.state.presets import Presets
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import without_mnemonics


class PresetMenu(QMenu):
    def __init__(self, presets: Presets, parent: QWidget) -> None:
        super().__init__(parent)
        self._presets, self._owner = presets, parent
        self._deleting = QMenu("Delete", self)
        self.aboutToShow.connect(self._list)

    def _list(self) -> None:
        names = self._presets.names()
        for menu, act in ((self, self._presets.apply), (self._deleting, self._presets.delete)):
            menu.clear()
            for name in names:
                menu.addAction(without_mnemonics(name), partial(act, name))
        self.addSeparator()
        self.addAction("Save these settings as…", self._save)
        if names:
            self.addMenu(self._deleting)

    def _save(self) -> None:
        hint = "The model, its LoRAs and settings, and the negative prompt are saved as:"
        dialogs.ask_name(self._owner, "Save a preset", hint, self._presets.save)
