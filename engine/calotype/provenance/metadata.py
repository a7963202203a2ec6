"""From a picture's text fields to its settings, and back."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from calotype.errors import InputError
from calotype.images.fields import MAX_TEXT_BYTES, read_fields
from calotype.images.headers import opened
from calotype.provenance import a1111, comfyui, json_settings
from calotype.provenance.settings import Resource, Settings, parsed, real, size, text, whole
from calotype.system.files import expanded

_VERSION = 1
_ONLY_IN_OTHERS_PICTURES = ("options", "imitated_noise", "lost")
_FEWEST_PASTED_PAIRS = 3  # as in A1111: fewer are a prompt that happens to hold a colon


def text_fields(settings: Settings) -> dict[str, str]:
    """`parameters` for other tools, and `calotype`, from which any text comes back exactly."""
    given = {
        key: value
        for key, value in dataclasses.asdict(settings).items()
        if value is not None and key not in _ONLY_IN_OTHERS_PICTURES
    }
    own = json.dumps({"version": _VERSION, **given}, separators=(",", ":"))
    return {"parameters": a1111.write(settings), "calotype": own}


def read_settings(path: str | Path) -> Settings | None:
    """None if the picture has none. No pixels are decoded."""
    return settings_in_fields(read_fields(expanded(path)), partial(_size_of, expanded(path)))


def settings_in_fields(
    fields: Mapping[str, str], size_of: Callable[[], tuple[int, int] | None] = lambda: None
) -> Settings | None:
    own = parsed(fields.get("calotype"))
    if isinstance(own, dict) and own.get("version") == _VERSION:
        return _from_own(own)
    return _from_others(fields, size_of)


def _size_of(path: Path) -> tuple[int, int] | None:
    with suppress(InputError), opened(path) as picture:
        return picture.size
    return None


def settings_in_text(pasted: str) -> Settings | None:
    """None for an ordinary prompt, also one in JSON."""
    if len(pasted) > MAX_TEXT_BYTES:
        return None
    if isinstance(parsed(pasted), dict) or a1111.count_pairs(pasted) >= _FEWEST_PASTED_PAIRS:
        return _from_others({"parameters": text(pasted) or ""})
    return None


def _from_others(
    fields: Mapping[str, str], made: Callable[[], tuple[int, int] | None] = lambda: None
) -> Settings | None:
    """JPEG and WebP have one comment, which holds what a PNG would have in any of its fields."""
    parameters = fields.get("parameters", "")
    table = parsed(parameters)
    inside = table if isinstance(table, dict) else {}
    invokeais = fields.get("invokeai_metadata") or fields.get("sd-metadata")
    novelais = {"Comment": fields.get("comment"), "Source": fields.get("source")}
    if settings := (
        json_settings.read(parsed(invokeais), "invokeai")
        or json_settings.read(table)
        or json_settings.read(novelais)
    ):
        return settings
    graphs = map(parsed, (fields.get("prompt"), inside.get("prompt"), table))
    from_graph = next(filter(None, (comfyui.read(graph, made) for graph in graphs)), None)
    summary = (
        json_settings.read(parsed(inside.get("extraMetadata")), "civitai")
        or json_settings.read(parsed(fields.get("generation_data")))
        or (None if inside else a1111.read(parameters))
    )
    return _completed(from_graph, summary) if from_graph and summary else from_graph or summary


def _completed(graph: Settings, summary: Settings) -> Settings:
    """The graph is what ran. A saver's summary may be mere placeholders, but it also has hashes,
    and values that were computed at run time."""
    if (summary.steps, summary.seed) != (graph.steps or summary.steps, graph.seed or summary.seed):
        # TensorArt's graph has a private name for the model, and its summary no seed.
        is_private = summary.source == "other" and summary.model
        return dataclasses.replace(graph, model=summary.model) if is_private else graph
    gaps = ("prompt", "negative", "steps", "cfg", "seed", "size", "sampler", "schedule", "model")
    values = {key: getattr(summary, key) for key in gaps if getattr(graph, key) in (None, "")}
    if graph.model and summary.model and summary.model.name in graph.model.name:
        values["model"] = dataclasses.replace(graph.model, hash=summary.model.hash)
    return dataclasses.replace(graph, **values)


def _from_own(data: dict[str, Any]) -> Settings:
    """Anyone can write this chunk, so each value is checked for its type."""

    def resource(entry: object) -> Resource | None:
        if not isinstance(entry, dict):
            return None
        name, digest = (text(entry.get(key)) or "" for key in ("name", "hash"))
        strength, on_text = (real(entry.get(key)) for key in ("strength", "text_strength"))
        return Resource(name, digest, strength, text_strength=on_text)

    def listed(key: str) -> list[Any]:
        return data[key] if isinstance(data.get(key), list) else []

    def mapping(key: str) -> dict[str, Any] | None:
        return data[key] if isinstance(data.get(key), dict) else None

    readers = {
        text: ("sampler", "schedule"),
        whole: ("steps", "seed", "clip_skip", "hires_steps"),
        real: ("cfg", "guidance", "strength", "hires", "hires_strength"),
        resource: ("model", "vae", "upscaler"),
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
