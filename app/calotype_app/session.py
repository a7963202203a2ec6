"""All of the window's state, wired together."""

from collections.abc import Callable
from pathlib import Path

from calotype_app.canvas.candidates import Candidates
from calotype_app.canvas.live import Live
from calotype_app.canvas.objects import Objects
from calotype_app.canvas.viewer import Viewer
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.diagnostics import diagnostics
from calotype_app.core.services import Services
from calotype_app.core.settings import Preferences
from calotype_app.editor.editor import Editor, Reuse
from calotype_app.gallery.export import Exporter
from calotype_app.gallery.follow_ups import Finishing
from calotype_app.gallery.gallery import Gallery, Thumbnails
from calotype_app.gallery.index import SearchResult
from calotype_app.gallery.picture_files import PictureFiles
from calotype_app.queue.failures import Failures, Recovery
from calotype_app.queue.job_inputs import InputTracker
from calotype_app.queue.jobs import Queue
from calotype_app.queue.memory import MemoryMonitor
from calotype_app.queue.output import Output
from calotype_app.queue.runner import Runner
from calotype_app.server.switch import Serving

CLOSING_SECONDS = 10


class Session:
    """Making one reads one small file. All other work waits for `start`, after the first paint."""

    def __init__(self) -> None:
        self._services = services = Services()
        self.messages = messages = services.messages
        self.page = services.page
        self.preferences = services.settings.plain("preferences", Preferences())
        if not self.preferences.value.welcomed and not services.settings.were_lost:
            self.page.set("models")
        self._monitor, self._saver = services.new_worker("monitor"), services.new_worker("saver")
        reader = services.new_worker("reader")

        self.output = Output(self.preferences, self._saver, messages)
        self.viewer = viewer = Viewer(reader, messages)
        self.queue = Queue(services.writer, messages)
        self.runner = Runner(services, self.queue, self.output, viewer)
        self.bench = Workbench(services, viewer, self.queue, self.output)
        self.editor = Editor(services, self.queue, self.runner, viewer, self.bench)
        self.candidates = Candidates(services, self.bench, self.editor, self.queue, self.runner)
        self.live = Live(services, self.bench, self.editor, self.runner, self.candidates.soft_edge)
        self.objects = Objects(services, self.bench, self.editor, self.runner, viewer)
        self.draft = self.editor.draft
        self.memory = MemoryMonitor(services, self.draft, self._monitor)
        self.gallery = Gallery(services, self.output)
        self.thumbnails = Thumbnails(self.gallery, services.new_worker("thumbnails"))
        self.picture_files = PictureFiles(self.gallery, viewer, messages)
        self.input_finder = services.new_worker("input finder")  # which may search whole folders
        self.reuse = Reuse(self.editor, reader, messages)
        self.finishing = Finishing(services, self.editor, self.queue, self.runner, viewer)
        self.exporter = Exporter(services, self.runner, self.finishing)
        self.recovery = Recovery(services, self.queue, self.runner)
        self.serving = Serving(services, self.draft, self.queue, self.runner)
        watcher = services.new_worker("file watcher")
        self._failures = Failures(self.runner, self.queue, self.draft, watcher, messages)
        self._tracker = InputTracker(services, self.queue, self.draft, watcher)
        self._connect()

    @property
    def busy(self) -> bool:
        """Whether anything but the memory gauge is still at work in the background."""
        workers = (each for each in self._services.workers if each is not self._monitor)
        return self.editor.busy or self.bench.pending or any(worker.busy for worker in workers)

    def start(self) -> None:
        self.recovery.start()
        self.editor.start()
        self._tracker.follow_draft()
        self.memory.start()
        self.gallery.refresh()
        self.output.recover()
        self.bench.start()
        self.serving.start()

    def diagnose(self, deliver: Callable[[str], object]) -> None:
        error, request = self.messages.error.value, self.draft.request.value
        details = error.details if error else ""
        self._monitor.submit(lambda: diagnostics(self._services.engine, request, details), deliver)

    def close(self) -> None:
        """A running job is abandoned and stays in the queue for next time."""
        services = self._services
        if services.writer.closed:
            return
        self.editor.close()
        self.objects.stop()
        self.live.switch(on=False)
        self.serving.close()
        self.runner.shut_down(CLOSING_SECONDS)
        self.candidates.close(CLOSING_SECONDS)
        self.bench.close(CLOSING_SECONDS)
        self._saver.finish(CLOSING_SECONDS)
        self.exporter.close()
        self.recovery.close()
        self.gallery.close()
        services.settings.save()
        services.writer.flush(CLOSING_SECONDS)
        for worker in services.workers:
            worker.close()
        for worker in services.workers:
            worker.flush(1)

    def _connect(self) -> None:
        self.page.changed.connect(lambda: self.preferences.update(welcomed=True))
        self.runner.saved.connect(lambda _, path: self.gallery.add(path))
        self.bench.saved.connect(self._list_document)
        self.output.recovered.connect(self._show_recovered)
        self.memory.use.watch(lambda use: self.editor.forecaster.mind_memory(use.other_programs))
        self.gallery.found.watch(self._show_newest)
        for source in (self.viewer.view, self.gallery.found):
            source.changed.connect(lambda: self.gallery.uncover(self.viewer.path))
        self.preferences.watch(lambda each: self.gallery.filter.update(stacks=each.stacks))
        self.gallery.filter.watch(lambda each: self.queue.board.set(each.board or ""))
        self.gallery.found.changed.connect(self._tracker.follow_draft)

    def _list_document(self, file: Path) -> None:
        if file.parent != self.output.unsaved:
            self.gallery.refresh()

    def _show_recovered(self, path: Path) -> None:
        self.gallery.refresh()
        if self.viewer.path and self.viewer.path.parent == self.output.unsaved:
            self.viewer.open(path)

    def _show_newest(self, found: SearchResult) -> None:
        if found.pictures and self.viewer.untouched:
            self.viewer.open(self.gallery.path(found.pictures[0]))
