"""The library, worked out into what the controls list."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from calotype import library
from calotype.library import Contents, Entry, Offer, family_title, starter_sets


@dataclass(frozen=True)
class Starter:
    offer: Offer
    size: int  # of the files that the user does not have
    begun: bool
    model: str | None  # the file to choose, once it is all there


@dataclass(frozen=True, eq=False)
class Listing:
    folders: tuple[Path, ...] = ()
    download_folder: Path | None = None
    entries: Mapping[str, Entry] = field(default_factory=dict)
    models: Mapping[str, str] = field(default_factory=dict)  # labels, by file
    vaes: Mapping[str, str] = field(default_factory=dict)
    loras: tuple[Entry, ...] = ()
    problems: tuple[str, ...] = ()  # why files were left out
    starters: tuple[Starter, ...] = ()


def empty_listing() -> Listing:
    """What is known before any folder has been read."""
    return Listing(starters=tuple(Starter(each, each.size, False, None) for each in starter_sets()))


def make_listing(scanned: Contents, others: Iterable[Entry]) -> Listing:
    """`others` are files outside the model folders, which the user has dropped or opened."""
    entries = {str(entry.path): entry for entry in (*others, *scanned.entries)}
    contents = Contents(tuple(entries.values()))
    return Listing(
        folders=library.folders(),
        download_folder=library.download_folder(),
        entries=entries,
        models=_labels(contents.of("model")),
        vaes=_labels([entry for entry in contents.of("part") if "vae" in entry.roles]),
        loras=contents.of("lora"),
        problems=tuple(scanned.problems.values()),
        starters=tuple(_starter(offer, scanned) for offer in starter_sets()),
    )


def examine(file: Path) -> Entry | None:
    """None for a folder of models, as opposed to a folder that is one model."""
    markers = ("model_index.json", "config.json", "adapter_config.json")
    if file.is_dir() and not any((file / name).exists() for name in markers):
        return None
    return library.examine(file)


def _labels(entries: Sequence[Entry]) -> dict[str, str]:
    uses = Counter(entry.name for entry in entries)
    labels = {}
    for entry in entries:
        name = entry.name
        if uses[name] > 1:
            name = f"{entry.path.parent.name}/{entry.path.name}"
        labels[str(entry.path)] = " · ".join(filter(None, (name, family_title(entry.family))))
    return labels


def _starter(offer: Offer, contents: Contents) -> Starter:
    model = offer.model(contents)
    size = sum(file.size for file in offer.lacking(contents))
    return Starter(offer, size, offer.begun, str(model) if model else None)
