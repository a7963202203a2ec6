"""A background thread that does one piece of work at a time and answers on the window's thread."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from PySide6.QtCore import QCoreApplication, QObject, Qt, Signal

T = TypeVar("T")


@dataclass(eq=False)
class _Task:
    work: Callable[[], Any]
    done: Callable[[Any], object] | None
    failed: Callable[[BaseException], object]
    key: Hashable | None


class SerialWorker(QObject):
    """Work runs in the order given, on a thread that lives only while there is some.

    `failed` hears of errors that a task does not handle.
    """

    _posted = Signal(object)

    def __init__(self, name: str, failed: Callable[[BaseException], object]) -> None:
        super().__init__()
        self.closed = False
        self._failed = failed
        self._waiting: deque[_Task] = deque()
        self._running: _Task | None = None
        self._newest: dict[Hashable, _Task] = {}
        self._unanswered = 0
        self._changed = threading.Condition()
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)
        self._name, self._has_thread = name, False

    @property
    def busy(self) -> bool:
        return self._unanswered > 0

    def submit(
        self,
        work: Callable[[], T],
        done: Callable[[T], object] | None = None,
        failed: Callable[[BaseException], object] | None = None,
        *,
        key: Hashable | None = None,
    ) -> None:
        """A task replaces the earlier one with the same `key`, whose answer is then dropped."""
        task = _Task(work, done, failed or self._failed, key)
        with self._changed:
            if key is not None:
                if (outdated := self._newest.get(key)) and outdated in self._waiting:
                    self._waiting.remove(outdated)
                    self._unanswered -= 1
                self._newest[key] = task
            self._waiting.append(task)
            self._unanswered += 1
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def after(self, callback: Callable[[], object]) -> None:
        """Call `callback` once the work given so far has been answered, however it ends."""
        self.submit(lambda: None, lambda _: callback())

    def forget(self, key: Hashable) -> None:
        """Drop the answer of the task with this key."""
        self._newest.pop(key, None)

    def post(self, callback: Callable[..., object], *arguments: object) -> None:
        """From running work: call `callback` on the window's thread."""
        self._posted.emit(lambda: callback(*arguments))

    def flush(self, timeout: float | None = None) -> None:
        """Block until all the work given so far has run."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._running), timeout)

    def finish(self, timeout: float) -> None:
        """Wait for the work and hand over its answers, without returning to the event loop."""
        self.flush(timeout)
        QCoreApplication.sendPostedEvents(self)

    def close(self) -> None:
        """Drop the waiting work and all answers."""
        with self._changed:
            self.closed = True
            self._waiting.clear()
            self._changed.notify_all()

    def _call(self, callback: Callable[[], object]) -> None:
        if not self.closed:
            callback()

    def _serve(self) -> None:
        while task := self._next():
            try:
                self.post(self._answer, task, task.done, task.work())
            except BaseException as error:  # a Rust library's panic is no Exception
                self.post(self._answer, task, task.failed, error)

    def _next(self) -> _Task | None:
        with self._changed:
            if self.closed:
                self._waiting.clear()
            self._running = self._waiting.popleft() if self._waiting else None
            self._has_thread = self._running is not None
            self._changed.notify_all()
            return self._running

    def _answer(
        self, task: _Task, callback: Callable[[Any], object] | None, result: object
    ) -> None:
        self._unanswered -= 1
        if task.key is not None:
            if self._newest.get(task.key) is not task:
                return
            del self._newest[task.key]
        if callback:
            callback(result)
