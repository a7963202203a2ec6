"""What a file says about how each of its layers is quantised, in ComfyUI's words."""

from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

from calotype.formats import limits
from calotype.formats.limits import within
from calotype.formats.tensors import StoredTensor

#: Such as {"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": 256}.
Scheme = Mapping[str, Any]

MARKER = "comfy_quant"
_MARKER_BYTES = 4096
_WHAT = "its quantisation table"
_PREFIX = "model.diffusion_model."


def from_metadata(metadata: Mapping[str, str]) -> dict[str, Scheme]:
    text = metadata.get("_quantization_metadata") or "{}"
    table = limits.json_object(text.encode(errors="replace"), _WHAT).get("layers")
    if not isinstance(table, dict):
        return {}
    return {layer: _scheme(entry) for layer, entry in table.items()}


def from_markers(file: BinaryIO, tensors: Mapping[str, StoredTensor]) -> dict[str, Scheme]:
    """Each layer may have a tensor of JSON, which some programs pad with NULs."""
    schemes, parsed = {}, dict[bytes, Scheme]()
    for name, tensor in tensors.items():
        layer, _, leaf = name.rpartition(".")
        if leaf == MARKER and tensor.size:
            within(tensor.nbytes, _MARKER_BYTES, "bytes describing one layer")
            file.seek(tensor.offset)
            if (text := file.read(tensor.nbytes).rstrip(b"\0")) not in parsed:
                within(len(parsed) + 1, 256, "kinds of quantised layer")
                parsed[text] = _scheme(limits.json_object(text, _WHAT))
            schemes[layer] = parsed[text]
    return schemes


def for_layers(schemes: Mapping[str, Scheme], layers: Collection[str]) -> dict[str, Scheme]:
    """Tools add or strip the denoiser's prefix in the tensors' names, and leave the table alone."""
    found = {}
    for layer in layers:
        spellings = layer, layer.removeprefix(_PREFIX), _PREFIX + layer
        if scheme := next(filter(None, map(schemes.get, spellings)), None):
            found[layer] = scheme
    return found


def _scheme(entry: object) -> Scheme:
    if not isinstance(entry, dict):
        return {"format": entry}
    options = entry.get("params")
    return (options if isinstance(options, dict) else {}) | entry
