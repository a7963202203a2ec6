"""All the state behind the next job: its settings, its files, its forecast, and Generate."""

from calotype import Request, demo
from calotype_app.state.downloads import Downloads
from calotype_app.state.draft import Draft
from calotype_app.state.forecaster import Forecaster
from calotype_app.state.inputs import Inputs
from calotype_app.state.library import Library
from calotype_app.state.masking import Masking
from calotype_app.state.messages import Action
from calotype_app.state.opener import FileOpener
from calotype_app.state.queue import Queue
from calotype_app.state.runner import Runner
from calotype_app.state.services import Services
from calotype_app.state.viewer import Viewer

SAMPLE_PROMPT = "a lighthouse on a cliff at dawn, sea mist, 35 mm photograph"


class Editor:
    def __init__(self, services: Services, queue: Queue, runner: Runner, viewer: Viewer) -> None:
        self._messages, self._page = services.messages, services.page
        self._queue, self._runner, self._viewer = queue, runner, viewer
        messages, settings, new_worker = services.messages, services.settings, services.new_worker
        self.advanced_open = settings.remembered("advanced_open", False, bool, bool)
        self.draft = draft = Draft(settings, messages)
        self.inputs = inputs = Inputs(new_worker("inputs"), services.writer)
        self.masking = Masking(draft, inputs)
        self.library = Library(new_worker("scanner"), messages)
        self.downloads = Downloads(self.library, new_worker("downloads"), messages)
        self.opener = FileOpener(
            draft, self.library, inputs, viewer, new_worker("opener"), messages
        )
        self.forecaster = Forecaster(services.engine, draft, new_worker("planner"), inputs.wait)
        self.library.scanning.changed.connect(self.forecaster.refresh)  # parts may have come
        self.forecaster.facts.watch(
            lambda facts: None if facts.problem else messages.withdraw(self)
        )
        viewer.browsed.connect(self.masking.leave)
        viewer.view.watch(lambda view: draft.note_seed(view.seed if view else None))

    @property
    def busy(self) -> bool:
        return self.forecaster.pending

    def start(self) -> None:
        self.forecaster.refresh()
        request = self.draft.request.value
        self.library.start([*filter(None, [request.model]), *request.parts])

    def close(self) -> None:
        self.forecaster.stop()
        self.downloads.cancel()
        self.library.stop()

    def generate(self) -> None:
        self._messages.clear()
        facts, request = self.forecaster.facts.value, self.forecaster.request()
        if facts.problem and facts.model == request.model and not self.forecaster.pending:
            get_models = Action("Get models", lambda: self._page.set("models"))
            self._messages.fail(facts.problem, get_models, topic=self)
            self.forecaster.refresh()  # in case its drive has just been plugged in
            return
        self.enqueue([self.draft.seeded(request)])

    def enqueue(self, requests: list[Request]) -> None:
        """Their pictures take the canvas."""
        self.masking.hand_over()
        self._viewer.follow()
        self._runner.repeat_notices()
        self._queue.add(requests)

    def begin_with(self, model: str | None) -> None:
        """Leave the models page with this model chosen, and a prompt that suits it."""
        self.opener.choose_model(model)
        if self.draft.request.value.prompt in ("", SAMPLE_PROMPT, *demo.EXAMPLE_PROMPTS):
            self.draft.edit(prompt=SAMPLE_PROMPT if model else demo.EXAMPLE_PROMPTS[0])
        self._page.set("studio")
