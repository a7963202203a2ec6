"""What the library remembers of one file."""

import os
from dataclasses import dataclass
from pathlib import Path

from calotype.adapters.lora import embedding_family, open_lora
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.naming import display_name
from calotype.formats.shards import shards_of
from calotype.library.walking import files_of
from calotype.models import FAMILIES, identify
from calotype.models.base import ROLE_TITLES, Role
from calotype.models.recognition.identity import Identity, Kind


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

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(role for role, _ in self.parts)


def examine(path: Path) -> Entry:
    """Reads headers only, and raises InputError for anything that Calotype cannot use."""
    if path.name == "model_index.json":
        path = path.parent
    file = None if os.path.isdir(path) else open_tensors(path)  # noqa: PTH112 (never raises)
    identity = identify(file or path)
    files = files_of(path) if file is None else shards_of(path)
    common = path, display_name(path), identity.kind, sum(each.stat().st_size for each in files)
    if identity.kind == "lora":
        report = open_lora(file or path).report()
        if report.refusal:
            raise InputError(report.refusal)
        return Entry(
            *common, report.family, summary=report.summary, trigger_words=report.trigger_words
        )
    if identity.kind == "embedding":
        family = embedding_family(file or open_tensors(path))
        return Entry(*common, family, summary=f"{_title(family)} embedding".strip())
    return Entry(
        *common,
        identity.family,
        identity.variant,
        parts=tuple((role, part.width) for role, part in identity.parts.items()),
        complete=all(need.optional for need in identity.needs()),
        summary=_summary(identity),
    )


def _title(family: str | None) -> str:
    return FAMILIES[family].title if family in FAMILIES else ""


def _summary(identity: Identity) -> str:
    if "denoiser" in identity.parts:
        return " ".join(filter(None, (_title(identity.family), identity.variant, identity.kind)))
    what = " and ".join(ROLE_TITLES[role] for role in identity.parts)
    return f"{what} ({identity.variant})" if identity.variant else what
