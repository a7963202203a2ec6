"""The library as one scan found it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from calotype.formats.shards import SUFFIXES
from calotype.library.entries import Entry

Wanted = Literal["model", "part", "lora", "embedding"]

_KINDS: dict[Wanted, tuple[str, ...]] = {
    "model": ("checkpoint", "denoiser"),
    "part": ("vae", "text-encoder"),
    "lora": ("lora",),
    "embedding": ("embedding",),
}


@dataclass(frozen=True)
class Contents:
    entries: tuple[Entry, ...] = ()  # sorted by name
    problems: Mapping[Path, str] = field(default_factory=dict)  # why a file or folder is left out

    def of(self, wanted: Wanted | None) -> tuple[Entry, ...]:
        return tuple(e for e in self.entries if wanted is None or e.kind in _KINDS[wanted])

    def spare_parts(self) -> tuple[Path, ...]:
        """The `candidates` from which `open_model` pairs a denoiser with what it lacks."""
        return tuple(entry.path for entry in self.of("part"))

    def embeddings(self) -> dict[str, Path]:
        return {entry.name: entry.path for entry in self.of("embedding")}

    def named(self, name: str, wanted: Wanted | None = None) -> tuple[Entry, ...]:
        """Matches in any case, with or without a suffix and the folders that it is in.

        The name is only ever compared, never opened, so it may come from a stranger.
        """
        *folders, last = name.replace("\\", "/").casefold().split("/")
        stem = next((last.removesuffix(s) for s in SUFFIXES if last.endswith(s)), last)
        found = [e for e in self.of(wanted) if e.path.name.casefold() == last] or [
            e for e in self.of(wanted) if e.name.casefold() in (last, stem)
        ]
        tail = "/".join(["", *folders])
        placed = [e for e in found if e.path.parent.as_posix().casefold().endswith(tail)]
        return tuple(placed)
