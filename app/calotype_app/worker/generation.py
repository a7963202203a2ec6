"""Makes one picture and gets it onto a disk."""

import filecmp
import glob
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import calotype
from calotype import Cancelled, Event, ImageEvent, InputError, Request, images


@dataclass(frozen=True)
class Saved:
    path: Path | None  # None if no disk would take it
    error: BaseException | None = None  # why it is not in the output folder
    notices: Sequence[str] = ()  # of what a PNG could not hold


def make_picture(
    engine: "calotype.Engine",
    request: Request,
    report: Callable[[Event], object],
    stop: threading.Event,
) -> ImageEvent:
    for event in engine.generate(replace(request, count=1, previews=True)):
        if isinstance(event, ImageEvent):
            return event
        if stop.is_set():  # it came before the engine could hear it
            break
        report(event)
    raise Cancelled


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
    moved = None
    for path in sorted(unsaved.glob("*.png")):
        with suppress(OSError):  # one that cannot be read or removed stays where it is
            if folder.exists() and folder.samefile(unsaved):
                return None
            target = images.Numbered(folder, path.stem.partition("-")[2])
            # A folder that is read-only keeps its pictures, which must not be copied every time.
            if not _holds_copy(target, path):
                moved = images.place(path.read_bytes(), target)
            path.unlink()
    return moved


def _holds_copy(target: "images.Numbered", path: Path) -> bool:
    namesakes = target.folder.rglob(f"*-{glob.escape(target.label)}.png")
    return any(
        not each.samefile(path) and filecmp.cmp(each, path, shallow=False) for each in namesakes
    )
