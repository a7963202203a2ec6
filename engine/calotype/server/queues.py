"""How a client's job reaches an engine: the server's own, or the window's queue."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import calotype
from calotype.errors import CalotypeError, Cancelled
from calotype.events import Event, ImageEvent, NoticeEvent, PromptEvent, StepEvent
from calotype.request import Request
from calotype.request.picture_data import PictureData

_log = logging.getLogger(__name__)


class Ticket:
    """One job of one client. Every method may be called from any thread."""

    def __init__(self, request: Request, described: PictureData | None = None) -> None:
        self.request = request
        self.described = described  # a picture to write about, in place of drawing one
        self.caption = ""
        self.pictures: list[ImageEvent] = []
        self.notices: list[str] = []
        self.step: StepEvent | None = None  # the latest
        self.outcome: Future[BaseException | None] = Future()

    def events(self, engine: "calotype.Engine") -> Iterator[Event]:
        if self.described is None:
            return engine.generate(self.request)
        return engine.write_prompt(self.request, self.described)

    def take(self, event: Event) -> None:
        match event:
            case ImageEvent():
                self.pictures.append(event)
            case NoticeEvent() if event.text not in self.notices:
                self.notices.append(event.text)
            case StepEvent():
                self.step = event
            case PromptEvent(state="written"):
                self.caption = event.text

    def finish(self, error: BaseException | None = None) -> None:
        """Only the first call counts."""
        with suppress(InvalidStateError):
            self.outcome.set_result(error)

    def cancel(self) -> None:
        self.finish(Cancelled())

    def when_finished(self, action: Callable[[], None]) -> None:
        """By whichever thread finishes or cancels it, or at once if one has."""
        self.outcome.add_done_callback(lambda _: action())


class JobQueue(Protocol):
    def submit(self, ticket: Ticket) -> None:
        """Hands the ticket its job's events and then finishes it. A finished ticket's job stops."""


class EngineQueue:
    """Runs the jobs in turn, on a thread and an engine of its own."""

    def __init__(self) -> None:
        self._engine = calotype.Engine()
        self._worker = ThreadPoolExecutor(1, "jobs")
        self._running: Ticket | None = None
        self._switching = threading.Lock()

    def submit(self, ticket: Ticket) -> None:
        waiting = self._worker.submit(self._run, ticket)
        ticket.when_finished(lambda: self._stop(ticket, waiting))

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
        self._engine.close()

    def _run(self, ticket: Ticket) -> None:
        with self._switching:
            if ticket.outcome.done():
                return
            self._running, events = ticket, ticket.events(self._engine)
        failure = None
        try:
            for event in events:
                ticket.take(event)
        except BaseException as error:  # a Rust library's panic is no Exception
            failure = error
            if not isinstance(error, CalotypeError):
                _log.exception("A client's job failed")
        with self._switching:
            self._running = None
        ticket.finish(failure)

    def _stop(self, ticket: Ticket, waiting: Future[None]) -> None:
        waiting.cancel()
        with self._switching:
            if self._running is ticket:
                self._engine.stop()
