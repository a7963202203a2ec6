"""The user's model folders, scanned in the background and worked out into what the window lists."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from PySide6.QtGui import QImage

from calotype import InputError, demo, library
from calotype.library import (
    Contents,
    Download,
    Entry,
    Sidecar,
    Wanted,
    read_sidecar,
    starter_sets,
)
from calotype_app.core import pictures
from calotype_app.core.messages import Messages
from calotype_app.core.watched import Watched
from calotype_app.core.worker import SerialWorker

DEMO_TITLE = "Built-in demo"
KEPT_PREVIEWS = 200


@dataclass(frozen=True)
class Starter:
    offer: Download
    size: int  # of the files that the user does not have
    begun: bool
    model: str | None  # the file to choose, once it is all there


@dataclass(frozen=True)
class Card:
    """A file in the browser."""

    entry: Entry
    title: str
    words: str  # all that a search looks through
    is_built_in: bool = False


@dataclass(frozen=True, eq=False)
class Listing:
    folders: tuple[Path, ...] = ()
    download_folder: Path | None = None
    entries: Mapping[str, Entry] = field(default_factory=dict)
    models: Mapping[str, str] = field(default_factory=dict)  # labels, by file
    vaes: Mapping[str, str] = field(default_factory=dict)
    upscalers: Mapping[str, str] = field(default_factory=dict)
    controls: Mapping[str, str] = field(default_factory=dict)
    loras: tuple[Entry, ...] = ()
    cards: Mapping[Wanted, tuple[Card, ...]] = field(default_factory=dict)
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
        upscalers=_labels(contents.of("upscaler")),
        controls=_labels(contents.of("control")),
        loras=contents.of("lora"),
        cards=_cards(contents),
        problems=tuple(scanned.problems.values()),
        starters=_starters(scanned),
    )


def examine(file: Path) -> Entry | None:
    """None for a folder of models, as opposed to a folder that is one model."""
    markers = ("model_index.json", "config.json", "adapter_config.json")
    if file.is_dir() and not any((file / name).exists() for name in markers):
        return None
    entry = library.examine(file)
    return entry.with_sidecar(library.read_sidecar(entry.path))


def _cards(contents: Contents) -> dict[Wanted, tuple[Card, ...]]:
    def card(entry: Entry) -> Card:
        texts = (entry.name, entry.folder, entry.summary, *entry.aliases, *entry.trigger_words)
        return Card(entry, entry.title or entry.name, " ".join(texts).casefold())

    def built_in(path: Path, kind: Any, title: str) -> Card:
        entry = Entry(path, path.stem, kind, 0, summary="Built in")
        return Card(entry, title, title.casefold(), is_built_in=True)

    own: dict[Wanted, list[Card]] = {
        "model": [built_in(demo.model_path(), "checkpoint", DEMO_TITLE)],
        "lora": [built_in(path, "lora", path.stem) for path in demo.lora_paths()],
        "embedding": [],
    }
    paths = {each.entry.path for cards in own.values() for each in cards}
    return {
        kind: (*(card(each) for each in contents.of(kind) if each.path not in paths), *cards)
        for kind, cards in own.items()
    }


def _labels(entries: Sequence[Entry]) -> dict[str, str]:
    uses = Counter(entry.name for entry in entries)
    labels = {}
    for entry in entries:
        name = entry.name
        if uses[name] > 1:
            name = f"{entry.path.parent.name}/{entry.path.name}"
        labels[str(entry.path)] = " · ".join(filter(None, (name, entry.made_for)))
    return labels


def _starters(scanned: Contents) -> tuple[Starter, ...]:
    """Each offered file is sought among all that it is given, and a model counts only by name."""
    names = {Path(file.saved_as).name for offer in starter_sets() for file in offer.files}
    models = (entry for entry in scanned.of("model") if entry.path.name in names)
    candidates = Contents((*models, *scanned.of("part")))
    return tuple(_starter(offer, candidates) for offer in starter_sets())


def _starter(offer: Download, contents: Contents) -> Starter:
    model = offer.model(contents)
    size = sum(file.size for file in offer.lacking(contents))
    return Starter(offer, size, offer.begun, str(model) if model else None)


class Library:
    def __init__(self, worker: SerialWorker, messages: Messages) -> None:
        self.listing = Watched(empty_listing())
        self.scanning = Watched(False)
        self._worker, self._messages = worker, messages
        self._others: dict[str, Entry] = {}
        self._superseded = threading.Event()

    def start(self, files_in_use: Iterable[str | Path]) -> None:
        def examine() -> None:
            for file in files_in_use:
                with suppress(InputError):  # the chooser says what is wrong with it
                    self._others[str(file)] = library.examine(Path(file))

        self._change(examine)

    def add_folder(self, folder: Path) -> None:
        self._change(lambda: library.add_folder(folder))

    def remove_folder(self, folder: Path) -> None:
        self._change(lambda: library.remove_folder(folder))

    def download_to(self, folder: Path) -> None:
        self._change(lambda: library.set_download_folder(folder))

    def note(self, entry: Entry) -> None:
        """List a file that may lie outside the model folders."""
        if self.entry(entry.path) is None:
            self._others[str(entry.path)] = entry
            self._worker.submit(lambda: self._list(library.known()), self.listing.set)

    def entry(self, file: object) -> Entry | None:
        return self.listing.value.entries.get(str(file)) or self._others.get(str(file))

    def scan(self) -> None:
        self._change(lambda: None)

    def stop(self) -> None:
        self._superseded.set()

    def _change(self, change: Callable[[], object]) -> None:
        self.stop()
        self._superseded = superseded = threading.Event()

        def show(contents: Contents) -> None:
            self._worker.post(self.listing.set, self._list(contents))

        self.scanning.set(True)
        self._worker.submit(change)
        self._worker.submit(
            lambda: self._list(library.scan(superseded.is_set, show)),
            self._scanned,
            self._failed,
            key="scan",
        )

    def _list(self, contents: Contents) -> Listing:
        return make_listing(contents, list(self._others.values()))

    def _scanned(self, listing: Listing) -> None:
        self.listing.set(listing)
        self.scanning.set(False)

    def _failed(self, error: BaseException) -> None:
        self.scanning.set(False)
        self._messages.fail(error)


class ModelPreviews(pictures.LazyImages):
    def __init__(self, worker: SerialWorker) -> None:
        super().__init__(worker, LRUCache(KEPT_PREVIEWS))

    def get(self, file: Path, side: int) -> QImage | None:
        return self._get((file, side), lambda: pictures.thumbnail(file, side))

    def forget_all(self) -> None:
        self._kept.clear()

    def read_notes(self, model: Path, done: Callable[[Path, Sidecar], object]) -> None:
        self._worker.submit(lambda: read_sidecar(model), lambda s: done(model, s), key="notes")

    def drop_notes(self) -> None:
        self._worker.forget("notes")
