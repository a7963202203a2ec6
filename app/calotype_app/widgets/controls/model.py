"""The model chooser, with the forecast and whatever stands in the model's way."""

from pathlib import Path

from calotype import Request, demo
from calotype.library import MissingPart, Offer, supplying
from calotype.reports import Forecast
from calotype_app import wording
from calotype_app.state.forecaster import Facts
from calotype_app.state.messages import explain, in_window_terms
from calotype_app.state.session import Session
from calotype_app.widgets import dialogs
from calotype_app.widgets.basics import Button, Label, column, row
from calotype_app.widgets.controls.section import Section
from calotype_app.widgets.fields import Choice
from calotype_app.widgets.memory import FitBadge

DEMO_LABEL = "Built-in demo"


class ModelSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._offer: Offer | None = None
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
        self.badge = FitBadge(session)
        self.note = Label(wrap=True)
        self.fetch = Button("", self._fetch, "primary")
        self.locate = Button("Choose the file…", self._locate)
        self.setLayout(
            column(
                row(Label("Model", "heading"), None, self.get_models),
                self.chooser,
                self.badge,
                self.note,
                row(self.fetch, self.locate),
                spacing=6,
            )
        )
        session.editor.library.listing.watch(lambda _: self._list_models())
        self.follow(session.editor.forecaster.forecast, session.editor.downloads.active)

    def display(self, request: Request, facts: Facts) -> None:
        if self.chooser.chosen() != request.model:
            self._list_models()
        forecast = self.session.editor.forecaster.forecast.value
        missing = facts.problem if isinstance(facts.problem, MissingPart) else None
        if missing:
            needs = " and ".join(need.description for need in missing.needs)
            self.note.say(f"This model also needs {needs}.", "warning")
        elif facts.problem:
            self.note.say(_shortened(explain(facts.problem), request), "danger")
        elif isinstance(forecast, str):
            self.note.say(_shortened(forecast, request), "danger")
        elif isinstance(forecast, Forecast) and forecast.verdict == "cannot-run":
            self.note.say(in_window_terms(forecast.advice), "danger")
        else:
            self.note.say(demo.NOTICE if request.model is None else "", "muted")
        self.badge.setVisible(not facts.problem and not isinstance(forecast, str))
        self._offer_parts(missing)

    def _list_models(self) -> None:
        chosen = self.draft.request.value.model
        options: dict[str | None, str] = {None: DEMO_LABEL}
        options.update(self.session.editor.library.listing.value.models.items())
        if chosen is not None:
            options.setdefault(str(chosen), Path(chosen).name)
        self.chooser.offer(options.items())
        self.chooser.display(chosen)

    def _offer_parts(self, missing: MissingPart | None) -> None:
        self._offer = offer = supplying(missing.family, missing.needs) if missing else None
        active = self.session.editor.downloads.active.value
        self.locate.setVisible(missing is not None)
        self.fetch.setVisible(offer is not None)
        self.fetch.setEnabled(active is None)
        if offer and active and active.offer == offer:
            self.fetch.setText(f"Downloading, {active.fraction:.0%}")
        elif offer:
            self.fetch.setText(f"Download {wording.file_size(offer.size)}")

    def _fetch(self) -> None:
        if self._offer:
            self.session.editor.downloads.start(self._offer)

    def _locate(self) -> None:
        self.session.editor.opener.take(dialogs.choose_model_files(self, "Choose the missing part"))


def _shortened(message: str, request: Request) -> str:
    """The pane is too narrow for whole paths."""
    for file in filter(None, (request.model, request.image, *request.parts, *request.references)):
        message = message.replace(str(file), Path(str(file)).name)
    return message
