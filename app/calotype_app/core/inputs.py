"""The picture files that jobs start from, among them those that are pasted or painted."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from PySide6.QtGui import QImage

from calotype.system.files import data_folder
from calotype_app.core import pictures
from calotype_app.core.moves import once_free
from calotype_app.core.worker import SerialWorker

T = TypeVar("T")


class InputFiles:
    def __init__(self, reader: SerialWorker, writer: SerialWorker) -> None:
        self._reader, self._writer = reader, writer

    def keep(self, image: QImage, purpose: str) -> Path:
        """Each version gets a file of its own, since a queued job may still need the last."""
        path = data_folder() / "inputs" / f"{purpose}-{uuid.uuid4().hex[:12]}.png"
        self._writer.submit(lambda: pictures.write(image, path))
        return path

    def discard(self, path: Path) -> None:
        self._writer.submit(lambda: once_free(path, lambda: path.unlink(missing_ok=True)))

    def wait(self) -> None:
        """From another thread: block until everything that was kept is on disk."""
        self._writer.flush()

    def read(
        self,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[BaseException], object] | None = None,
    ) -> None:
        def once_written() -> T:
            self.wait()
            return work()

        self._reader.submit(once_written, done, failed)

    def thumbnail(
        self, path: Path, side: int, done: Callable[[QImage, tuple[int, int]], object]
    ) -> None:
        """`done` also hears the true size. The forecast says what is wrong with a file."""
        self.read(lambda: pictures.reduced(path, side), lambda x: done(*x), lambda _: None)
