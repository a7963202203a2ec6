"""The library as one scan found it."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from calotype.library.entries import Entry
from calotype.library.layouts import Wanted
from calotype.library.walking import MODEL_SUFFIXES

_KINDS: Mapping[Wanted, tuple[str, ...]] = {
    "model": ("checkpoint", "denoiser"),
    "part": ("vae", "text-encoder"),
    "control": ("controlnet", "ip-adapter"),
}


def kinds_of(wanted: Wanted) -> tuple[str, ...]:
    return _KINDS.get(wanted, (wanted,))


@dataclass(frozen=True)
class Contents:
    entries: tuple[Entry, ...] = ()  # sorted by name
    problems: Mapping[Path, str] = field(default_factory=dict)  # why a file or folder is left out

    def of(self, wanted: Wanted | None) -> tuple[Entry, ...]:
        kinds = wanted and kinds_of(wanted)
        return tuple(entry for entry in self.entries if not kinds or entry.kind in kinds)

    def spare_parts(self) -> tuple[Path, ...]:
        """The `candidates` from which `open_model` pairs a denoiser with what it lacks."""
        return tuple(entry.path for entry in self.of("part"))

    def named(self, name: str, wanted: Wanted | None = None) -> tuple[Entry, ...]:
        """By the file's name or else an alias: in any case, with or without suffix and folders.

        The name is only ever compared, never opened, so it may come from a stranger.
        """
        *folders, last = _folded(name.replace("\\", "/")).split("/")
        tail = "/".join(["", *filter(None, folders)])
        entries = self.of(wanted)
        if folders:
            entries = tuple(e for e in entries if _folded(e.path.parent.as_posix()).endswith(tail))
        matches = (tuple(filter(fits, entries)) for fits in _readings(last))
        return next(filter(None, matches), ())

    def resembling(self, name: str, wanted: Wanted | None) -> tuple[Entry, ...]:
        """With the same letters and digits, as "Dream Shaper 8" has with dreamshaper_8."""
        letters = _letters(_stem(_folded(name)))
        return tuple(
            entry
            for entry in self.of(wanted)
            if letters and letters in map(_letters, (entry.name, *entry.aliases))
        )


def _readings(name: str) -> Iterator[Callable[[Entry], bool]]:
    stem = _stem(name)
    yield lambda entry: _folded(entry.path.name) == name
    yield lambda entry: _stem(_folded(entry.name)) == stem
    yield lambda entry: any(_folded(alias) in (name, stem) for alias in entry.aliases)


def _stem(name: str) -> str:
    return next((name.removesuffix(end) for end in MODEL_SUFFIXES if name.endswith(end)), name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", _folded(name))


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards type them as one."""
    return unicodedata.normalize("NFC", name).casefold()
