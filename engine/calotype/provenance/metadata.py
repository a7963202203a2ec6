"""From a picture's text fields to its settings, and back."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from calotype.images.fields import read_fields
from calotype.provenance import a1111, comfyui
from calotype.provenance.settings import Resource, Settings, real, size, text, whole

_VERSION = 1


def text_fields(settings: Settings) -> dict[str, str]:
    """`parameters` for other tools, and `calotype`, from which any text comes back exactly."""
    given = {key: value for key, value in dataclasses.asdict(settings).items() if value is not None}
    own = json.dumps({"version": _VERSION, **given}, separators=(",", ":"))
    return {"parameters": a1111.write(settings), "calotype": own}


def read_settings(path: str | Path) -> Settings | None:
    """None if the picture has none. No pixels are decoded."""
    fields = read_fields(Path(path))
    own = _json(fields.get("calotype"))
    if isinstance(own, dict) and own.get("version") == _VERSION:
        return _from_own(own)
    return a1111.read(fields.get("parameters", "")) or comfyui.read(_json(fields.get("prompt")))


def _json(field: str | None) -> object:
    try:
        return json.loads(field or "null")
    except (ValueError, RecursionError):
        return None


def _from_own(data: dict[str, Any]) -> Settings:
    """Anyone can write this chunk, so each value is checked for its type."""

    def resource(entry: object) -> Resource | None:
        if not isinstance(entry, dict):
            return None
        name, digest = (text(entry.get(key)) or "" for key in ("name", "hash"))
        return Resource(name, digest, real(entry.get("strength")))

    def listed(key: str) -> list[Any]:
        return data[key] if isinstance(data.get(key), list) else []

    def mapping(key: str) -> dict[str, Any] | None:
        return data[key] if isinstance(data.get(key), dict) else None

    readers = {
        text: ("sampler", "schedule"),
        whole: ("steps", "seed", "clip_skip", "hires_steps"),
        real: ("cfg", "guidance", "strength", "hires", "hires_strength"),
        resource: ("model", "vae"),
    }
    values: dict[str, Any] = {
        key: reader(data.get(key)) for reader, keys in readers.items() for key in keys
    }
    for key in ("parts", "loras", "embeddings"):
        values[key] = tuple(filter(None, map(resource, listed(key))))
    others = mapping("others") or {}
    return Settings(
        prompt=text(data.get("prompt")) or "",
        negative=text(data.get("negative")) or "",
        rng=data["rng"] if data.get("rng") in ("cpu", "cuda") else None,
        size=size(*listed("size")) if len(listed("size")) == 2 else None,
        others={text(key) or "": text(value) or "" for key, value in others.items()},
        request=mapping("request"),
        **values,
    )
