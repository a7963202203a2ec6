"""Making one picture and getting it into the output folder, or else into a safe place."""

import filecmp
import glob
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal

import calotype
from calotype import Cancelled, Event, ImageEvent, InputError, Request, images
from calotype.images.openraster import SUFFIX
from calotype.system.files import output_folder, unsaved_folder
from calotype_app.core import moves
from calotype_app.core.messages import Action, Messages
from calotype_app.core.settings import Preferences
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker


@dataclass(frozen=True)
class Saved:
    path: Path | None  # None if no disk would take it
    error: BaseException | None = None  # why it is not in the output folder
    notices: Sequence[str] = ()  # of what a PNG could not hold


def make_pictures(
    engine: "calotype.Engine",
    request: Request,
    report: Callable[[Event], object],
    stop: threading.Event,
) -> list[ImageEvent]:
    """The request's first picture, and those that are denoised with it."""
    pictures: list[ImageEvent] = []
    with suppress(Cancelled):  # which loses none that is done
        for event in engine.first_batch(replace(request, previews=True)):
            if isinstance(event, ImageEvent):
                pictures.append(event)
            elif stop.is_set():  # it came before the engine could hear it
                break
            else:
                report(event)
    if not pictures:
        raise Cancelled
    return pictures


def save_picture(picture: ImageEvent, folder: Path, unsaved: Path) -> Saved:
    """Into `folder`, or failing that into `unsaved`."""

    def save(into: Path, error: InputError | None = None) -> Saved:
        target = images.Numbered(into, picture.label)
        written = images.save_picture(picture.photo, target, picture.metadata)
        return Saved(written.path, error, written.notices)

    try:
        return save(folder)
    except InputError as error:
        try:
            return save(unsaved, error)
        except InputError:
            return Saved(None, error)


def recover_unsaved(unsaved: Path, folder: Path) -> Path | None:
    """Move the pictures in `unsaved` into `folder`, and return the last one's new path."""
    with suppress(OSError):
        if folder.samefile(unsaved):
            return None
    moved = None
    for path in sorted(unsaved.glob("*.png")):
        with suppress(OSError):  # one that cannot be read or removed stays where it is
            target = images.Numbered(folder, path.stem.partition("-")[2])
            # A folder that is read-only keeps its pictures, which must not be copied every time.
            if not _holds_copy(target, path):
                moved = images.place(path.read_bytes(), target)
            path.unlink()
    for path in sorted(unsaved.glob(f"*{SUFFIX}")):
        with suppress(OSError):
            moved = (moves.move(path, folder / path.name) or (path, moved))[1]
    return moved


def _holds_copy(target: "images.Numbered", path: Path) -> bool:
    namesakes = target.folder.rglob(f"*-{glob.escape(target.label)}.png")
    return any(
        not each.samefile(path) and filecmp.cmp(each, path, shallow=False) for each in namesakes
    )


class Output(QObject):
    choice_wanted = Signal()  # the user asks for the dialog
    chosen = Signal()
    recovered = Signal(object)  # the new path of the last picture that came out of `unsaved`

    def __init__(
        self, preferences: Watched[Preferences], worker: SerialWorker, messages: Messages
    ) -> None:
        super().__init__()
        self.folder = Watched(Path(preferences.value.output_folder or output_folder()))
        self.unsaved = unsaved_folder()
        self._preferences, self._worker, self._messages = preferences, worker, messages

    def choose(self, folder: Path) -> None:
        self._preferences.update(output_folder=str(folder))
        self.folder.set(folder)
        self._messages.withdraw(self)
        self.recover()
        self.chosen.emit()

    def board(self, name: str) -> Path:
        """One that has been renamed or removed since is not made again."""
        within = self.folder.value / name
        return within if os.path.isdir(within) else self.folder.value  # noqa: PTH112

    def complain(self, error: BaseException, sequel: str = "") -> None:
        action = Action("Choose a folder…", self.choice_wanted.emit)
        self._messages.fail(error, action, sequel, topic=self)

    def save(self, picture: ImageEvent, done: Callable[[Saved], object], board: str = "") -> None:
        def answer(saved: Saved) -> None:
            if saved.error:
                safe = f"in {self.unsaved}" if saved.path else "while Calotype stays open"
                self.complain(saved.error, f"The picture is safe {safe}, and the queue is paused.")
            else:
                self._messages.withdraw(self)
                self.recover()
            for notice in saved.notices:
                self._messages.tell_also(notice)
            done(saved)

        self._worker.submit(
            lambda: save_picture(picture, self.board(board), self.unsaved),
            answer,
            lambda error: answer(Saved(None, error)),
        )

    def recover(self) -> None:
        def move() -> Path | None:
            with suppress(InputError):  # they stay safe where they are
                return recover_unsaved(self.unsaved, self.folder.value)
            return None

        self._worker.submit(move, lambda moved: self.recovered.emit(moved) if moved else None)
