"""What was done to make a picture, and the stacks in which descendants lie under their original."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from calotype.provenance import Settings

T = TypeVar("T")
UPSCALED, VARIED = "Upscaled", "Varied"
RETOUCHES = (UPSCALED, "Extended", "Repainted", "Faces")  # most of which is the original


def deed_of(settings: Settings) -> str:
    """In a word, for a badge. A picture made from its prompt alone has none."""
    record, has_start = settings.request or {}, bool(settings.files("image"))
    deeds = {
        UPSCALED: record.get("upscale"),
        "Extended": record.get("extend"),
        "Repainted": settings.files("mask"),
        "Faces": has_start and record.get("fix_faces") and record.get("strength") == 0,
        VARIED: record.get("variation"),
        "Redrawn": has_start,
        "Edited": settings.files("references"),
        "Seamless": record.get("seamless"),
        "Hires": settings.hires,
    }
    return next(filter(deeds.get, deeds), "")


def parent_of(settings: Settings) -> str:
    """A picture's content, or a document's id, since its content changes."""
    entry = next(iter(settings.files("image") or settings.files("references")), {})
    return str(entry.get("document") or entry.get("content") or "")


def stacks_of(pictures: Sequence[T], parents: Mapping[T, T]) -> dict[T, list[T]]:
    """The descendants of each original, in the order of `pictures`, which alone are counted."""
    listed, roots = set(pictures) if parents else set(), dict[T, T]()
    stacks: dict[T, list[T]] = {}
    for picture in filter(parents.__contains__, pictures):
        line, root = {picture}, picture
        while root not in roots and (up := parents.get(root)) in listed and up not in line:
            assert up is not None
            line.add(root := up)
        root = roots.get(root, root)
        roots |= dict.fromkeys(line, root)
        if root != picture:
            stacks.setdefault(root, []).append(picture)
    return stacks


def stacked(pictures: Sequence[T], stacks: Mapping[T, list[T]], opened: Collection[T]) -> list[T]:
    """Each stack stands where its newest picture would."""
    covers = {each: root for root, members in stacks.items() for each in members}
    rows: list[T] = []
    for root in dict.fromkeys(covers.get(each, each) for each in pictures):
        rows.append(root)
        if root in opened:
            rows += stacks.get(root, ())
    return rows
