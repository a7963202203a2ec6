"""The settings that a document's file states for its whole picture, as exports of it do too."""

import math
from collections.abc import Mapping
from dataclasses import replace

from calotype import InputError, provenance
from calotype.provenance import Settings
from calotype_app.canvas.document import Layer, Snapshot, State

_NETWORKS = ("model", "parts", "loras", "upscaler")
_NO_PICTURES: dict[str, object] = {
    "strength": None,
    "controls": [],
    "references": [],
    "regions": [],
}
_LEAST_SHARE = 0.25  # of the canvas; a smaller layer does not describe it
_HIRES_ROUNDING = 64


def whole_picture(snapshot: Snapshot) -> Mapping[str, str]:
    """Its original's, or else those of the uppermost layer that was generated whole.

    No seed makes it again, and it has no size but the canvas's.
    """
    state = snapshot.state
    layers = (_of_layer(each, state) for each in reversed(state.layers))
    settings = _settings(snapshot.fields) or next(filter(None, layers), None)
    if settings is None or settings.request is None:
        return snapshot.fields
    slack = _HIRES_ROUNDING if settings.hires else 0
    pairs = zip(settings.size or (0, 0), state.frame.size, strict=True)
    fits = all(abs(side * (settings.hires or 1) - own) <= slack for side, own in pairs)
    record = {**settings.request, "seed": None} | ({} if fits else {"size": None})
    settings = replace(settings, seed=None, size=settings.size if fits else None, request=record)
    return {**snapshot.fields, **provenance.text_fields(settings)}


def _of_layer(layer: Layer, state: State) -> Settings | None:
    """Without its pictures, which were cut from the canvas."""
    bounds = layer.raster.bounds if layer.shows and layer.fields else None
    if bounds is None or math.prod(bounds.size) < _LEAST_SHARE * math.prod(state.frame.size):
        return None
    settings = _settings(layer.fields)
    record = (settings and settings.request) or {}
    files = record.get("files")
    if not (settings and isinstance(files, dict)) or files.get("mask") or record.get("upscale"):
        return None
    networks = {role: files[role] for role in _NETWORKS if role in files}
    return replace(settings, strength=None, request={**record, **_NO_PICTURES, "files": networks})


def _settings(fields: Mapping[str, str]) -> Settings | None:
    try:
        return provenance.settings_in_fields(fields)
    except InputError:  # which must not keep the document from being saved
        return None
