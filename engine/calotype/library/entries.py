"""What the library remembers of one file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from calotype.adapters.lora import embedding_family, open_lora
from calotype.adapters.lora.triggers import trigger_words
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.naming import display_name
from calotype.formats.shards import shards_of
from calotype.library.hashes import declared_hash
from calotype.library.sidecars import Sidecar
from calotype.library.walking import files_of
from calotype.models import FAMILIES, identify
from calotype.models.base import Role
from calotype.models.recognition.identity import Identity, Kind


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

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(role for role, _ in self.parts)

    def with_sidecar(self, sidecar: Sidecar) -> "Entry":
        titles = (sidecar.title, f"{sidecar.title} {sidecar.version}") if sidecar.title else ()
        return replace(
            self,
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
