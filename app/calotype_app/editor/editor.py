"""All the state behind the next job: its settings, its files, its forecast, and Generate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from calotype import InputError, Request, demo, provenance
from calotype.explore import has_wildcards
from calotype_app.canvas.viewer import Viewer
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.inputs import InputFiles
from calotype_app.core.messages import Action, Messages
from calotype_app.core.services import Services
from calotype_app.core.worker import SerialWorker
from calotype_app.editor.batches import Batches, Sheets
from calotype_app.editor.controls import ControlChooser
from calotype_app.editor.draft import Draft
from calotype_app.editor.forecaster import Forecaster
from calotype_app.editor.opener import FileOpener
from calotype_app.editor.presets import History, Presets
from calotype_app.editor.prompt_writer import PromptWriter
from calotype_app.editor.styles import Styles
from calotype_app.models.downloads import Downloads
from calotype_app.models.library import Library, ModelPreviews
from calotype_app.queue.jobs import JobNotes, Queue
from calotype_app.queue.runner import Runner

BLANK_SIDE = 1024  # of a new canvas, while no model says
SAMPLE_PROMPT = "a lighthouse on a cliff at dawn, sea mist, 35 mm photograph"


class Editor:
    def __init__(
        self, services: Services, queue: Queue, runner: Runner, viewer: Viewer, bench: Workbench
    ) -> None:
        self._messages, self._page = services.messages, services.page
        self._queue, self._runner, self._viewer = queue, runner, viewer
        messages, settings, new_worker = services.messages, services.settings, services.new_worker
        self.advanced_open = settings.remembered("advanced_open", False, bool, bool)
        self.sampling_open = settings.remembered("sampling_open", False, bool, bool)
        self.memory_open = settings.remembered("memory_open", False, bool, bool)
        self.draft = draft = Draft(settings, messages)
        self.inputs = inputs = InputFiles(new_worker("inputs"), services.writer)
        #: While a document is open, this makes its jobs out of the ordinary ones.
        self.on_canvas: Callable[[list[Request]], object] | None = None
        self.library = Library(new_worker("scanner"), messages)
        self.downloads = Downloads(services, self.library, self.begin_with)
        self.writer = PromptWriter(services, draft, self.downloads, inputs)
        self.previews = ModelPreviews(new_worker("previews"))
        self.presets, self.history = Presets(services, draft), History(services)
        self.styles = Styles(services, draft)
        self.forecaster = Forecaster(services.engine, draft, new_worker("planner"), inputs.wait)
        self.controls = ControlChooser(services, draft, self.forecaster, inputs)
        sheets = Sheets(services, queue, runner, viewer)
        self.batches = Batches(services, draft, self.forecaster, sheets, runner, self.enqueue)
        self.opener = FileOpener(
            services,
            draft,
            self.library,
            inputs,
            viewer,
            self.controls,
            self.batches,
            self.styles,
            bench,
        )
        self.library.scanning.changed.connect(self.forecaster.mind_files)
        self.library.scanning.changed.connect(self.previews.forget_all)
        self.forecaster.facts.watch(
            lambda facts: None if facts.problem else messages.withdraw(self)
        )
        draft.request.watch(lambda request: inputs.previews.follow(request.picture_paths()))
        inputs.previews.rewritten.connect(lambda _: self.forecaster.refresh())
        bench.blank_size = self._next_size
        viewer.view.watch(lambda view: draft.note_seed(view.seed if view else None))

    @property
    def busy(self) -> bool:
        return self.forecaster.pending or self.batches.pending

    def start(self) -> None:
        self.downloads.offer_unfinished()
        self.forecaster.refresh()
        request = self.draft.request.value
        self.library.start([*filter(None, [request.model]), *request.parts])

    def close(self) -> None:
        self.forecaster.stop()
        self.writer.stop()
        self.downloads.stop()
        self.library.stop()

    def generate(
        self, *, anew: bool = False, send: Callable[[list[Request]], object] | None = None
    ) -> None:
        """`anew` draws a seed even if one is locked. `send` stands in for `enqueue`."""
        self._messages.clear()
        facts, request = self.forecaster.facts.value, self.forecaster.request()
        if facts.problem and facts.model == request.model and not self.forecaster.pending:
            get_models = Action("Get models", lambda: self._page.set("models"))
            self._messages.fail(facts.problem, get_models, topic=self)
            self.forecaster.refresh()  # in case its drive has just been plugged in
            return
        if offer := facts.lacking(request):
            self.downloads.offer(offer, f"These settings need {offer.title} first.")
            return
        self.history.note(request.prompt)
        request = self.draft.seeded(replace(request, seed=None) if anew else request)
        if self.draft.wildcards.value and has_wildcards(request):
            self.batches.expand(request, send or self.enqueue)
        elif request.mask and not (
            request.only_masked is False or request.extend or self.on_canvas
        ):
            self.enqueue([request], [{"before": str(request.image)}])
        else:
            (send or self.enqueue)([request])

    def enqueue(self, requests: list[Request], notes: Iterable[JobNotes] = ()) -> None:
        """Their pictures take the canvas: as candidates, unless `notes` give them another use."""
        self._runner.repeat_notices()
        if self.on_canvas and not notes:
            self.on_canvas(requests)
        else:
            self._viewer.follow()
            self._queue.add(requests, notes)

    def _next_size(self) -> tuple[int, int]:
        model = self.forecaster.facts.value.description
        side = model.defaults.size if model else BLANK_SIDE
        return self.draft.request.value.size or (side, side)

    def begin_with(self, model: str | None) -> None:
        """Leave the models page with this model chosen, and a prompt that suits it."""
        self.opener.choose_model(model)
        if self.draft.request.value.prompt in ("", SAMPLE_PROMPT, *demo.EXAMPLE_PROMPTS):
            self.draft.edit(prompt=SAMPLE_PROMPT if model else demo.EXAMPLE_PROMPTS[0])
        self._page.set("studio")


class Reuse:
    def __init__(self, editor: Editor, worker: SerialWorker, messages: Messages) -> None:
        self._editor, self._worker, self._messages = editor, worker, messages

    def take(self, picture: Path, options: tuple[str, ...], label: str) -> None:
        self._worker.submit(lambda: _values(picture, options), lambda v: self._apply(v, label))

    def _apply(self, values: dict[str, Any], label: str) -> None:
        draft = self._editor.draft
        before, undo = draft.request.value, draft.snapshot()
        if "model" in values:
            self._editor.opener.choose_model(values.pop("model"))
        draft.edit(**values)
        for lora in values.get("loras", ()):
            draft.switch_lora(lora.file, on=True)
        if draft.request.value != before:
            self._messages.offer_undo(f"Reused: {label}.", undo)


def _values(picture: Path, options: tuple[str, ...]) -> dict[str, Any]:
    restored = provenance.restore(picture)
    values = {name: getattr(restored.request, name) for name in options}
    chief = options[0]
    if values[chief] in (None, ()) and restored.notice:  # it is not to be had here
        raise InputError(restored.notice)
    return values
