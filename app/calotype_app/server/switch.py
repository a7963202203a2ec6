"""The switch that lets other programs make pictures. Their jobs join the window's queue."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from calotype import Event, ImageEvent, InputError, Request
from calotype.request import rules
from calotype.request.request import seeded
from calotype.server import DEFAULT_PORT, LOOPBACK, Server, Ticket
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.draft import Draft
from calotype_app.queue.jobs import Queue, QueuedJob
from calotype_app.queue.runner import Runner

#: What a client gets from the controls, where it says nothing else.
_LENT = ["model", *rules.reset_by("model"), "precision", *rules.in_scope("machine")]


@dataclass(frozen=True)
class ServerOptions:
    on: bool = False
    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    key: str = ""


class Serving(QObject):
    _submitted = Signal(object)  # a Ticket, from the server's thread
    _abandoned = Signal(object)

    def __init__(self, services: Services, draft: Draft, queue: Queue, runner: Runner) -> None:
        super().__init__()
        self.options = services.settings.plain("server", ServerOptions())
        self.url = Watched("")  # while it listens
        self.problem = Watched[BaseException | None](None)  # why it does not
        self._draft, self._queue, self._runner = draft, queue, runner
        self._messages, self._worker = services.messages, services.new_worker("server switch")
        self._engine, self._engine_worker = services.engine, services.engine_worker
        self._server: Server | None = None  # only the worker touches it
        self._tickets: dict[int, Ticket] = {}  # by the id of the job
        self._submitted.connect(self._add)
        self._abandoned.connect(self._remove)
        self.options.changed.connect(self.start)
        runner.heard.connect(self._pass_on)
        runner.failed.connect(self._fail)
        queue.jobs.changed.connect(self._cancel_removed)

    def submit(self, ticket: Ticket) -> None:
        self._submitted.emit(ticket)

    def start(self) -> None:
        def restart() -> str:
            self._stop()
            if options.on:
                self._server = Server(
                    self, self._usual, host=options.host, port=options.port, key=options.key or None
                )
            return self._server.url if self._server else ""

        options = self.options.value
        self._worker.submit(restart, self._started, self._refused)

    def close(self) -> None:
        self._worker.submit(self._stop)
        self._worker.flush(5)

    def _stop(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _usual(self) -> Request:
        return Request(**rules.values_of(self._draft.request.value, _LENT))

    def _started(self, url: str) -> None:
        self.url.set(url)
        self.problem.set(None)
        self._messages.withdraw(self)

    def _refused(self, error: BaseException) -> None:
        self.url.set("")
        self.problem.set(error)
        self._messages.fail(error, topic=self)

    def _add(self, ticket: Ticket) -> None:
        if ticket.outcome.done():
            return
        if ticket.described is not None:  # it takes its turn between two pictures, as Describe does
            self._engine_worker.submit(lambda: self._describe(ticket), ticket.finish, ticket.finish)
            return
        title = f"For a program: {ticket.request.prompt}"
        for job in self._queue.add([seeded(ticket.request)], [{"title": title}], lasting=False):
            self._tickets[job.id] = ticket
            ticket.when_finished(lambda: self._abandoned.emit(ticket))
            return
        ticket.finish(InputError("The window's queue is full. Try again later."))

    def _describe(self, ticket: Ticket) -> None:
        for event in ticket.events(self._engine):
            if ticket.outcome.done():  # its client has hung up
                return
            ticket.take(event)

    def _remove(self, ticket: Ticket) -> None:
        """Its client has hung up, unless it is no longer listed because it ended here."""
        for job_id in [job_id for job_id, each in self._tickets.items() if each is ticket]:
            del self._tickets[job_id]
            self._runner.cancel([job_id])

    def _pass_on(self, job: QueuedJob, event: Event) -> None:
        if ticket := self._tickets.get(job.id):
            ticket.take(event)
            if isinstance(event, ImageEvent) and len(ticket.pictures) == ticket.request.count:
                self._tickets.pop(job.id).finish()

    def _fail(self, job: QueuedJob, error: BaseException) -> None:
        if ticket := self._tickets.pop(job.id, None):
            ticket.finish(error)
            self._queue.remove([job.id])

    def _cancel_removed(self) -> None:
        for job_id in [each for each in self._tickets if self._queue.find(each) is None]:
            self._tickets.pop(job_id).cancel()
