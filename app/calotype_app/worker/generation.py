"""Makes one picture and gets it onto a disk."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import calotype
from calotype import Cancelled, Event, ImageEvent, InputError, Request, images


@dataclass(frozen=True)
class Saved:
    path: Path | None  # None if no disk would take it
    error: BaseException | None = None  # why it is not in the output folder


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
    try:
        return Saved(picture.save(folder))
    except InputError as error:
        try:
            return Saved(picture.save(unsaved), error)
        except InputError:
            return Saved(None, error)


def recover_unsaved(unsaved: Path, folder: Path) -> Path | None:
    """Move the pictures in `unsaved` into `folder`, and return the last one's new path."""
    moved = None
    for path in sorted(unsaved.glob("*.png")):
        label, fields = path.stem.partition("-")[2], images.read_fields(path)
        # A folder that is read-only keeps its pictures, which must not be copied every time.
        if not _holds(folder, label, fields):
            pixels = images.load_image(path, keep_alpha=True).pixels
            moved = images.save_numbered(pixels, folder, label, fields)
        with suppress(OSError):
            path.unlink()
    return moved


def _holds(folder: Path, label: str, fields: dict[str, str]) -> bool:
    """The same settings and seed make the same picture."""
    return any(images.read_fields(each) == fields for each in folder.rglob(f"*-{label}.png"))
