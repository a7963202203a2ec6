"""The model chooser and its forecast, the model's suggestions, and what a picture brought."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QFrame, QMenu, QWidget

from calotype import Request, demo
from calotype.events import Forecast
from calotype.library import MissingPart, supplying
from calotype.request import OPTIONS, rules
from calotype_app.core.messages import explain, in_window_terms
from calotype_app.core.phrases import capitalised, option_phrase
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import (
    Button,
    IconButton,
    Label,
    column,
    frame,
    row,
    show_if,
    without_mnemonics,
)
from calotype_app.editor.memory_section import MemorySection
from calotype_app.editor.model_chooser import ModelChooser
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.presets import Presets
from calotype_app.editor.section import PaneSection, with_file_names
from calotype_app.models.download_offer import DownloadOffer
from calotype_app.models.library import DEMO_TITLE
from calotype_app.session import Session

#: Options with no control of their own, each with those that only it uses.
WITHOUT_CONTROL = {
    "upscale": ("scale", "redraw", "upscaler"),
    "sigmas": (),
    "decode_all": (),
    "kernels": (),
    "max_buffer": (),
}
_SENTENCES = {
    "decode_all": "The picture is decoded anew outside the mask too, as in ComfyUI",
    "upscale": "The start image is upscaled",
    "sigmas": "Listed noise levels replace the steps and the schedule",
}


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


class ModelSection(PaneSection):
    def __init__(self, session: Session, browse: Callable[[], object]) -> None:
        super().__init__(session)
        self.chooser = ModelChooser(session)
        self.get_models = Button(
            "Get models",
            lambda: session.page.set("models"),
            "plain",
            "Download a model, or show Calotype where yours are",
        )
        self.browse = IconButton(
            "cells", "Browse the models", browse, "Browse the models (Ctrl+Shift+K)"
        )
        self.preset_menu = PresetMenu(session.editor.presets, self)
        self.presets = IconButton.for_menu(
            "bookmark", "Presets", self.preset_menu, "Presets: settings saved under a name"
        )
        self.memory = MemorySection(session)
        self.badge = self.memory.badge
        self.note = Label(wrap=True)
        self.download = DownloadOffer(session.editor.downloads, "primary")
        self.locate = Button("I have the file…", self._locate)
        tools = (self.get_models, self.browse, self.presets)
        self.setLayout(
            column(
                row(Label("Model", "heading"), None, *tools, spacing=0),
                self.chooser,
                self.memory,
                self.note,
                self.download,
                row(self.locate, None),
                spacing=4,
            )
        )
        session.editor.library.listing.watch(lambda _: self._list_models())
        self.follow(session.editor.forecaster.forecast)

    def display(self, request: Request, facts: ModelStatus) -> None:
        if self.chooser.chosen() != request.model:
            self._list_models()
        forecast = self.session.editor.forecaster.forecast.value
        missing = facts.problem if isinstance(facts.problem, MissingPart) else None
        if missing:
            needs = " and ".join(need.description for need in missing.needs)
            self.note.say(f"This model also needs {needs}.", "warning")
        elif facts.problem:
            self.note.say(with_file_names(explain(facts.problem), request), "danger")
        elif isinstance(forecast, str):
            self.note.say(with_file_names(forecast, request), "danger")
        elif isinstance(forecast, Forecast) and forecast.verdict == "cannot-run":
            self.note.say(in_window_terms(forecast.advice), "danger")
        else:
            self.note.say("")
        self.badge.setVisible(not facts.problem and not isinstance(forecast, str))
        self._offer_parts(missing)

    def _list_models(self) -> None:
        chosen = self.draft.request.value.model
        options: dict[str | None, str] = {None: DEMO_TITLE}
        options.update(self.session.editor.library.listing.value.models.items())
        if chosen is not None:
            options.setdefault(str(chosen), Path(chosen).name)
        self.chooser.offer(options.items())
        self.chooser.display(chosen)

    def _offer_parts(self, missing: MissingPart | None) -> None:
        self.locate.setVisible(missing is not None)
        self.download.display(supplying(missing.family, missing.needs) if missing else None)

    def _locate(self) -> None:
        self.session.editor.opener.take(dialogs.choose_model_files(self, "Choose the missing part"))


def suggested_settings(facts: ModelStatus) -> dict[str, Any]:
    """Those of a distilled model, where the present ones would spoil its pictures."""
    if facts.description and (preset := facts.description.preset):
        used = facts.description.request
        # Whoever has set few steps and a low CFG knows, and may differ in the rest.
        if (used.steps or 0) > 2 * preset.steps or (used.cfg or 0) > 2 * (preset.cfg or 100):
            return preset.settings
    return {}


class NotesSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._suggested: dict[str, Any] = {}
        self.demo = Label(demo.NOTICE, "caption", wrap=True)
        self.suggestion = Label(wrap=True)
        self.accept = Button("Use these settings", self._accept)
        self._offer = frame(
            column(self.suggestion, row(self.accept, None), margins=(10, 8, 10, 10)), "row"
        )
        self.texts = {name: Label(wrap=True) for name in WITHOUT_CONTROL}
        self.removers = {
            name: IconButton(
                "close", f"Do without {OPTIONS[name].label}", partial(self.draft.reset, name)
            )
            for name in WITHOUT_CONTROL
        }
        self._rows: dict[str, QFrame] = {}
        for name, text in self.texts.items():
            layout = row(text, self.removers[name], margins=(8, 4, 4, 4))
            layout.setStretch(0, 1)
            self._rows[name] = frame(layout, "row")
        self.setLayout(column(self._offer, *self._rows.values(), self.demo, spacing=6))
        self.follow()

    def display(self, request: Request, facts: ModelStatus) -> None:
        brought = rules.changed(request, WITHOUT_CONTROL)
        for name, its_row in self._rows.items():
            its_row.setVisible(name in brought)
        for name in brought:
            own = [name, *rules.changed(request, WITHOUT_CONTROL[name])]
            said, *details = (option_phrase(each, getattr(request, each)) for each in own)
            said = _SENTENCES.get(name) or capitalised(said)
            self.texts[name].setText(", ".join([said, *details]) + ".")
        self.demo.setVisible(request.model is None)
        self._display_suggestion(facts)
        show_if(self, bool(brought or self._suggested or request.model is None))

    def _display_suggestion(self, facts: ModelStatus) -> None:
        self._suggested = values = suggested_settings(facts)
        if values and facts.description and (preset := facts.description.preset):
            listed = ", ".join(option_phrase(*each) for each in values.items())
            self.suggestion.setText(f"By its name, this is {preset.title}. It wants {listed}.")
        self._offer.setVisible(bool(self._suggested))

    def _accept(self) -> None:
        self.draft.edit(**self._suggested)
