"""Makes one picture and gets it onto a disk."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from calotype import Cancelled, Engine, Event, ImageEvent, InputError, Request, images
from calotype.images.fields import read_fields


@dataclass(frozen=True)
class Outcome:
    picture: ImageEvent
    path: Path | None  # None if no disk would take it
    error: InputError | None = None  # why it is not in the output folder


def make_picture(
    engine: Engine, request: Request, report: Callable[[Event], object], stop: threading.Event
) -> ImageEvent:
    for event in engine.generate(replace(request, count=1, previews=True)):
        if isinstance(event, ImageEvent):
            return event
        if stop.is_set():  # it came before the engine could hear it
            break
        report(event)
    raise Cancelled


def save_picture(picture: ImageEvent, folder: Path, refuge: Path) -> Outcome:
    """Into `folder`, or failing that into `refuge`, from where `bring_home` fetches it."""
    try:
        return Outcome(picture, picture.save(folder))
    except InputError as error:
        try:
            return Outcome(picture, picture.save(refuge), error)
        except InputError:
            return Outcome(picture, None, error)


def bring_home(refuge: Path, folder: Path) -> Path | None:
    """Move the rescued pictures into `folder`, and return the last one's new path."""
    moved = None
    for path in sorted(refuge.glob("*.png")):
        label = path.stem.partition("-")[2]
        pixels = images.load_image(path).pixels
        moved = images.save_numbered(pixels, folder, label, read_fields(path))
        path.unlink()
    return moved
