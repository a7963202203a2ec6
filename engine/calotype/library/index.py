"""What the library knows of each file, and of all that one scan found."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from calotype.adapters.lora import embedding_family, open_lora
from calotype.adapters.lora.files import trigger_words
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.shards import display_name, shards_of
from calotype.library.folders import Wanted
from calotype.library.hashes import declared_hash
from calotype.library.sidecars import Sidecar
from calotype.library.walk import MODEL_SUFFIXES, files_of
from calotype.models import FAMILIES, identify
from calotype.models.base import Role
from calotype.models.loading.identity import Identity, Kind

_KINDS: Mapping[Wanted, tuple[str, ...]] = {
    "model": ("checkpoint", "denoiser"),
    "part": ("vae", "text-encoder"),
    "control": ("controlnet", "ip-adapter"),
}


class UnusableLora(InputError):
    """A LoRA that no model here can take."""


@dataclass(frozen=True)
class Entry:
    path: Path  # a file, the first of several shards, or a diffusers folder
    name: str
    kind: Kind
    size: int
    family: str | None = None
    variant: str = ""
    parts: tuple[tuple[Role, int], ...] = ()  # the networks it holds, each with its width
    complete: bool = True  # False for a model that needs a part from another file
    summary: str = ""  # such as "SDXL checkpoint" or "SDXL LoHa, rank 32, 1052 layers"
    trigger_words: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # the trainer's name for it, and Civitai's
    declared_hash: str = ""  # a LoRA's, by its trainer
    # Only a scan fills in the rest.
    folder: str = ""  # as the user has filed it, such as "Pony/styles"
    title: str = ""
    version_id: str = ""
    preview: Path | None = None
    strength: float | None = None  # the preferred one
    lineage: str = ""  # such as "Pony"

    @property
    def made_for(self) -> str:
        """The family's title, or the lineage within it that a sidecar names."""
        return self.lineage or family_title(self.family)

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(role for role, _ in self.parts)

    def with_sidecar(self, sidecar: Sidecar) -> "Entry":
        titles = (sidecar.title, f"{sidecar.title} {sidecar.version}") if sidecar.title else ()
        lineage, family = sidecar.lineage(self.family), family_title(self.family)
        return replace(
            self,
            lineage=lineage,
            summary=self.summary.replace(family, lineage, 1) if lineage else self.summary,
            trigger_words=sidecar.trigger_words or self.trigger_words,
            aliases=tuple(dict.fromkeys([*self.aliases, *map(str.strip, titles)])),
            title=sidecar.title,
            version_id=sidecar.version_id,
            preview=sidecar.preview,
            strength=sidecar.strength,
        )

    def with_lora_metadata(self, metadata: Mapping[str, Any]) -> "Entry":
        alias = str(metadata.get("ss_output_name", ""))[:200]
        return replace(
            self,
            trigger_words=trigger_words(metadata),
            aliases=(alias,) if alias not in ("", "None") and alias.isprintable() else (),
            declared_hash=declared_hash(metadata),
        )


def examine(path: Path) -> Entry:
    """Reads headers only, and raises InputError for anything that Calotype cannot use."""
    if path.name == "model_index.json":
        path = path.parent
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    file = None if is_folder or path.suffix.lower() == ".onnx" else open_tensors(path)
    identity = identify(file or path)
    files = files_of(path) if is_folder else shards_of(path)
    common = path, display_name(path), identity.kind, sum(each.stat().st_size for each in files)
    if identity.kind == "lora":
        report = open_lora(file or path).report()
        if report.refusal:
            raise UnusableLora(report.refusal)
        entry = Entry(*common, report.family, summary=report.summary)
        return entry.with_lora_metadata(identity.metadata)
    if identity.kind == "embedding":
        family = embedding_family(file or open_tensors(path))
        return Entry(*common, family, summary=f"{family_title(family)} embedding".strip())
    return Entry(
        *common,
        identity.family,
        identity.variant,
        parts=tuple((role, part.width) for role, part in identity.parts.items()),
        complete=all(need.optional for need in identity.needs()),
        summary=_summary(identity),
    )


def family_title(family: str | None) -> str:
    return FAMILIES[family].title if family in FAMILIES else ""


def _summary(identity: Identity) -> str:
    family = family_title(identity.family)
    if "denoiser" in identity.parts:
        return " ".join(filter(None, (family, identity.variant, identity.kind)))
    what = " and ".join(part.title for part in identity.parts.values())
    if identity.tool:
        what = f"{family} {identity.tool.title.partition(' ')[2]}".strip()  # without its article
    return f"{what} ({identity.variant})" if identity.variant else what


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
