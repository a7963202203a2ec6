"""From a picture's settings back to a request: ours exactly, and others' as near as can be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from calotype.errors import InputError, Message
from calotype.library import Wanted, find, hashes
from calotype.provenance import known_files
from calotype.provenance.metadata import read_settings
from calotype.provenance.settings import Resource, Settings
from calotype.request import MAX_LORAS, MAX_PARTS, MAX_SEED, OPTIONS, Request, upgraded

_KINDS: Mapping[str, Wanted] = {"model": "model", "parts": "part", "loras": "lora"}
_NOUNS = {
    "model": "model",
    "parts": "model part",
    "loras": "LoRA",
    "image": "start picture",
    "mask": "mask",
    "references": "reference picture",
}


@dataclass(frozen=True)
class Restored:
    request: Request
    notices: tuple[str, ...]  # what could not be carried over


def restore(path: str | Path) -> Restored:
    """Names in the picture are only looked up among files that the user has chosen before."""
    settings = read_settings(path)
    if settings is None:
        raise InputError(f"{path} holds no generation settings. It can still be a start picture.")
    draft = _Draft()
    try:
        record = upgraded(settings.request or {})
    except InputError:
        draft.from_other_program(settings)
    else:
        draft.from_record(record, settings)
    return Restored(draft.request, tuple(draft.notices))


class _Draft:
    """Takes one setting at a time, so that an unusable one costs only itself."""

    def __init__(self) -> None:
        self.request = Request(prompt="")
        self.notices: list[str] = []

    def from_record(self, record: Mapping[str, Any], settings: Settings) -> None:
        resources = (settings.model, settings.vae, *settings.loras)
        digests = {resource.name: resource.hash for resource in resources if resource}
        files = record["files"] if isinstance(record.get("files"), dict) else {}
        found = {
            field: [self._recorded(field, entry, digests) for entry in _listed(files.get(field))]
            for field in _NOUNS
        }
        for field in ("model", "image"):
            self._set(field, next(iter(found[field]), None))
        self._set("parts", list(filter(None, found["parts"])) if self.request.model else None)
        self._set("references", list(filter(None, found["references"])))
        loras = zip_longest(found["loras"], _listed(record.get("lora_strengths")))
        self._set("loras", [(file, strength) for file, strength in loras if file])

        skipped = {
            "version",
            *_NOUNS,
            *(each.name for each in OPTIONS.values() if not each.of_picture),
        }
        if self.request.image:
            self._set("mask", next(iter(found["mask"]), None))
        else:
            skipped.add("strength")
        for field in self.request.to_dict():
            if field not in skipped:
                self._set(field, record.get(field))

    def from_other_program(self, settings: Settings) -> None:
        same = ("prompt", "negative", "steps", "cfg", "guidance", "rng", "size", "hires")
        for field in (*same, "hires_strength"):
            self._set(field, getattr(settings, field))
        steps, strength = settings.hires_steps or self.request.steps, self.request.hires_strength
        if self.request.hires and steps and strength > 0.01:
            # A1111 counts the steps that the second pass runs; we count them before its strength.
            self._set("hires_steps", math.ceil(steps / strength))
        self._set_named("sampler", settings.sampler)
        self._set_named("schedule", settings.schedule or "normal")  # A1111 names any other
        if settings.seed is not None and 0 <= settings.seed <= MAX_SEED:
            self._set("seed", settings.seed)
        # 1 means "as trained", which for SDXL is the next-to-last layer.
        self._set("clip_skip", settings.clip_skip if (settings.clip_skip or 0) > 1 else None)

        self._set("model", settings.model and self._find("model", settings.model))
        if self.request.model:
            parts = [*filter(None, [settings.vae]), *settings.parts][:MAX_PARTS]
            self._set("parts", dict.fromkeys(filter(None, (self._find("parts", p) for p in parts))))
        untagged = [lora for lora in settings.loras if lora.strength is not None]
        loras = [(self._find("loras", each), each.strength) for each in _listed(untagged)]
        self._set("loras", [(file, strength) for file, strength in loras if file])
        if settings.strength is not None and settings.strength < 1:
            self.notices.append("It was made from a start picture, which it does not hold.")

    def _set_named(self, field: str, name: Any) -> None:
        try:
            # ComfyUI's variants differ only in where they draw noise, or in a constant.
            plain = name and name.removesuffix("_gpu").removesuffix("_bh2")
            self.request = replace(self.request, **{field: plain})
        except InputError:
            self.notices.append(f"There is no {field} {name!r:.60}, so the model's own is used.")

    def _set(self, field: str, value: Any) -> None:
        try:
            if value is not None:
                self.request = replace(self.request, **{field: value})
        except InputError as error:
            self.notices.append(Message("Left out: ", error.message))

    def _recorded(self, field: str, entry: object, digests: Mapping[str, str]) -> Path | None:
        name, key = (str(entry.get(k)) if isinstance(entry, dict) else "" for k in ("name", "key"))
        digest = digests.get(name) or digests.get(name.rpartition(".")[0], "")
        return known_files.recall(key) or self._find(field, Resource(name, digest))

    def _find(self, field: str, resource: Resource) -> Path | None:
        name, digest = resource.name, resource.hash.lower()
        found = find(name, _KINDS[field], digest) if field in _KINDS else None
        path = found.path if found else None
        subject = f"The {_NOUNS[field]} {name or digest!r:.120}"
        if path is None:
            self.notices.append(f"{subject} was not found, or has changed.")
        elif (own := hashes.remembered(path)) and not any(each.startswith(digest) for each in own):
            self.notices.append(f"{subject} may be another version than yours: its hash differs.")
        return path


def _listed(value: object) -> list[Any]:
    return value[:MAX_LORAS] if isinstance(value, list) else []
