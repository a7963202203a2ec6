"""The model chooser, with the forecast and whatever stands in the model's way."""

from collections.abc import Callable
from pathlib import Path

from calotype import Request
from calotype.events import Forecast
from calotype.library import MissingPart, supplying
from calotype_app.state.messages import explain, in_window_terms
from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import Button, IconButton, Label, column, open_below, row
from calotype_app.widgets.controls.download_offer import DownloadOffer
from calotype_app.widgets.controls.presets import PresetMenu
from calotype_app.widgets.controls.section import Section, without_folders
from calotype_app.widgets.fields import Choice
from calotype_app.widgets.memory import FitBadge
from calotype_app.worker.facts import Facts
from calotype_app.worker.listing import DEMO_TITLE


class ModelSection(Section):
    def __init__(self, session: Session, browse: Callable[[], object]) -> None:
        super().__init__(session)
        self.chooser = Choice(
            "Model",
            "The models in your folders. You can also drop one.",
            session.editor.opener.choose_model,
        )
        self.get_models = Button(
            "Get models…",
            lambda: session.page.set("models"),
            "link",
            "Download a model, or show Calotype where yours are",
        )
        self.browse = IconButton(
            "cells", "Browse the models", browse, "Browse the models (Ctrl+Shift+K)"
        )
        self.preset_menu = PresetMenu(session.editor.presets, self)
        self.presets = Button("Presets", self._show_presets, "link", "Save settings under a name")
        self.badge = FitBadge(session)
        self.note = Label(wrap=True)
        self.download = DownloadOffer(session.editor.downloads, "primary")
        self.locate = Button("I have the file…", self._locate)
        self.setLayout(
            column(
                row(Label("Model", "heading"), None, self.presets, self.get_models, spacing=12),
                row(self.chooser, self.browse, spacing=4),
                self.badge,
                self.note,
                self.download,
                row(self.locate, None),
                spacing=6,
            )
        )
        session.editor.library.listing.watch(lambda _: self._list_models())
        self.follow(session.editor.forecaster.forecast)

    def display(self, request: Request, facts: Facts) -> None:
        if self.chooser.chosen() != request.model:
            self._list_models()
        forecast = self.session.editor.forecaster.forecast.value
        missing = facts.problem if isinstance(facts.problem, MissingPart) else None
        if missing:
            needs = " and ".join(need.description for need in missing.needs)
            self.note.say(f"This model also needs {needs}.", "warning")
        elif facts.problem:
            self.note.say(without_folders(explain(facts.problem), request), "danger")
        elif isinstance(forecast, str):
            self.note.say(without_folders(forecast, request), "danger")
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

    def _show_presets(self) -> None:
        open_below(self.preset_menu, self.presets)

    def _locate(self) -> None:
        self.session.editor.opener.take(dialogs.choose_model_files(self, "Choose the missing part"))
