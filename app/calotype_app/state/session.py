"""All of the window's state, wired together and kept on disk."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import QTimer

from calotype import Engine, Request, demo, locations
from calotype_app.state.downloads import Downloads
from calotype_app.state.draft import Draft
from calotype_app.state.gallery import Gallery
from calotype_app.state.intake import Intake
from calotype_app.state.library import Library
from calotype_app.state.memory import Memory
from calotype_app.state.messages import Messages, Remedy
from calotype_app.state.observable import Observable
from calotype_app.state.outlook import Outlook
from calotype_app.state.picture_files import PictureFiles
from calotype_app.state.preferences import Preferences
from calotype_app.state.queue import Queue
from calotype_app.state.runner import Folders, Runner
from calotype_app.state.store import Store
from calotype_app.state.viewer import Viewer
from calotype_app.worker.diagnostics import diagnostics
from calotype_app.worker.lane import Lane

SAVE_DELAY_MS = 500
CLOSING_SECONDS = 10
SAMPLE_PROMPT = "a lighthouse on a cliff at dawn, sea mist, 35 mm photograph"

Page = Literal["studio", "models"]


class Session:
    """Making one reads two small files. All other work waits for `start`, after the first paint."""

    def __init__(self) -> None:
        self.messages = messages = Messages()
        self._lanes: list[Lane] = []
        self._engine_lane, self._writer = self._lane("engine"), self._lane("writer")
        self._monitor, reader = self._lane("monitor"), self._lane("reader")
        self._engine = engine = Engine()

        self._settings_store = Store(locations.config_folder() / "window.json")
        self._queue_store = Store(locations.data_folder() / "queue.json")
        self._failing: set[Store] = set()
        saved = self._settings_store.load(_parse_settings)
        preferences, request, muted = saved or (Preferences(), Request(prompt=""), [])
        self.preferences = Observable(preferences)
        self.draft = draft = Draft(request, muted, messages)
        self.queue = self._queue_store.load(Queue.from_dict) or Queue()
        returning = preferences.welcomed or self._settings_store.lost or self.queue.jobs.value
        self.page = Observable[Page]("studio" if returning else "models")
        self.output = Observable(Path(preferences.output_folder or locations.output_folder()))

        inputs, refuge = (locations.data_folder() / name for name in ("inputs", "unsaved"))
        self.viewer = viewer = Viewer(draft, inputs, reader, self._writer, messages)
        self.gallery = Gallery(self.output, self._lane("index"), self._lane("thumbnails"), messages)
        self.picture_files = PictureFiles(self.gallery, viewer, reader, messages)
        self.library = Library(self._lane("scanner"), messages)
        self.downloads = Downloads(self.library, self._lane("downloads"), messages)
        self.intake = Intake(draft, self.library, viewer, self._lane("intake"), messages)
        self.outlook = Outlook(engine, draft, self._lane("planner"), self._writer.flush)
        self.memory = Memory(engine, draft, self._monitor, self._engine_lane)
        self.runner = Runner(
            engine, self.queue, Folders(self.output, refuge), self._engine_lane, viewer, messages
        )
        self._save_delay = QTimer(singleShot=True, interval=SAVE_DELAY_MS)
        self._connect()

    @property
    def busy(self) -> bool:
        """Whether anything but the memory gauge is still at work in the background."""
        lanes = (lane for lane in self._lanes if lane is not self._monitor)
        return self.outlook.pending or any(lane.busy for lane in lanes)

    def start(self) -> None:
        self.outlook.refresh()
        self.memory.start()
        self.gallery.refresh()
        request = self.draft.request.value
        self.library.start([*filter(None, [request.model]), *request.parts])
        if waiting := len(self.queue.waiting()):
            jobs = "A job was" if waiting == 1 else f"{waiting} jobs were"
            self.messages.tell(f"{jobs} unfinished when Calotype last closed.", Remedy.RESUME_QUEUE)
        for store, what in ((self._settings_store, "settings"), (self._queue_store, "queue")):
            if store.lost:
                self.messages.complain(
                    f"The saved {what} could not be read, and the file was put aside as "
                    f"{store.path}.unreadable. Your pictures are not affected."
                )

    def generate(self) -> None:
        self.messages.clear()
        facts, request = self.outlook.facts.value, self.outlook.request()
        if facts.problem and facts.model == request.model and not self.outlook.pending:
            self.messages.fail(facts.problem, Remedy.GET_MODELS)
            self.outlook.refresh()  # in case its drive has just been plugged in
            return
        self.viewer.follow()
        self.queue.add(self.draft.seeded(request))
        if self.queue.paused.value:
            self.messages.tell("The job is waiting: the queue is paused.", Remedy.RESUME_QUEUE)

    def begin_with(self, model: str | None) -> None:
        """Leave the models page with this model chosen, and a prompt that suits it."""
        self.intake.choose_model(model)
        if self.draft.request.value.prompt in ("", SAMPLE_PROMPT, *demo.EXAMPLE_PROMPTS):
            self.draft.edit(prompt=SAMPLE_PROMPT if model else demo.EXAMPLE_PROMPTS[0])
        self.page.set("studio")

    def toggle_pause(self) -> None:
        self.queue.paused.set(not self.queue.paused.value)

    def choose_output(self, folder: Path) -> None:
        self.preferences.update(output_folder=str(folder))
        self.output.set(folder)
        self.messages.withdraw(Remedy.CHOOSE_OUTPUT)
        self.runner.output_chosen()

    def apply(self, remedy: Remedy) -> None:
        """The remedies that need no dialog."""
        failed = self.runner.last_failed()
        match remedy:
            case Remedy.GET_MODELS:
                self.page.set("models")
            case Remedy.RESUME_QUEUE:
                self.queue.paused.set(False)
            case Remedy.RESUME_DOWNLOAD:
                self.downloads.resume()
            case Remedy.UNDO_RESTORE:
                self.intake.undo_restore()
            case Remedy.SAVE_AGAIN:
                self._save_all()
            case Remedy.RETRY if failed:
                self.runner.retry(failed)
            case Remedy.RETRY_ON_CPU if failed:
                self.runner.retry(failed, device="cpu")
            case Remedy.EDIT_JOB if failed:
                self.draft.restore(failed.request)
                self.queue.remove(failed.id)

    def diagnose(self, deliver: Callable[[str], object]) -> None:
        error, request = self.messages.error.value, self.draft.request.value
        details = error.details or error.text if error else ""
        self._monitor.submit(lambda: diagnostics(self._engine, request, details), deliver)

    def close(self) -> None:
        """A running job is abandoned and stays in the queue for next time."""
        if self._writer.closed:
            return
        self.runner.shut_down(CLOSING_SECONDS)
        self.downloads.cancel()
        self.library.stop()
        self._save_all()
        self._writer.flush(CLOSING_SECONDS)
        for lane in self._lanes:
            lane.close()
        for lane in self._lanes:
            lane.join(1)

    def _lane(self, name: str) -> Lane:
        self._lanes.append(Lane(name, self.messages.fail))
        return self._lanes[-1]

    def _connect(self) -> None:
        self._save_delay.timeout.connect(self._save_settings)
        for source in (self.preferences, self.draft.request, self.draft.muted):
            source.on_change(lambda _: self._save_delay.start())
        self.queue.jobs.on_change(lambda _: self._save_queue())
        self.runner.follow_queue()  # after the saving, so that a job is on record before it runs
        self.queue.paused.on_change(lambda _: self.messages.withdraw(Remedy.RESUME_QUEUE))
        self.page.on_change(lambda _: self.preferences.update(welcomed=True))
        for arrival in (self.runner.finished, self.runner.rescued):
            arrival.on_change(lambda _: self.gallery.refresh())
        self.library.scanning.on_change(lambda _: self.outlook.refresh())  # parts may have come
        self.memory.use.on_change(lambda use: self.outlook.mind_other_programs(use.other_programs))
        self.gallery.names.on_change(self._show_newest)

    def _show_newest(self, names: tuple[str, ...]) -> None:
        if names and self.viewer.untouched:
            self.viewer.open(self.gallery.path(names[0]))

    def _save_all(self) -> None:
        self._failing.clear()
        self._save_queue()
        self._save_settings()

    def _save_settings(self) -> None:
        self._save_delay.stop()
        data = {
            "preferences": asdict(self.preferences.value),
            "request": self.draft.request.value.to_dict(),
            "muted_loras": sorted(self.draft.muted.value),
        }
        self._save(self._settings_store, lambda: data)

    def _save_queue(self) -> None:
        jobs = self.queue.jobs.value
        self._save(self._queue_store, lambda: Queue.record(jobs))

    def _save(self, store: Store, data: Callable[[], Mapping[str, object]]) -> None:
        def failed(error: Exception) -> None:
            # Said once, and never over another error: an unsaved picture matters more.
            if store not in self._failing and self.messages.error.value is None:
                self._failing.add(store)
                self.messages.fail(error, Remedy.SAVE_AGAIN)

        self._writer.submit(
            lambda: store.save(data()), lambda _: self._failing.discard(store), failed, key=store
        )


def _parse_settings(data: Mapping[str, Any]) -> tuple[Preferences, Request, list[str]]:
    muted = [str(file) for file in data["muted_loras"]]
    return Preferences.from_dict(data["preferences"]), Request.from_dict(data["request"]), muted
