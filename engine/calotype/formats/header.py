"""What every container format says about its contents, and about how each layer is quantised."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from calotype.formats import limits
from calotype.formats.disk import DiskFile
from calotype.formats.encodings import Encoding
from calotype.formats.limits import Unusable, damaged, quoted, within
from calotype.formats.tensors import StoredTensor

#: Such as {"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": 256}.
Scheme = Mapping[str, Any]
MARKER = "comfy_quant"
_MARKER_BYTES = 4096
_WHAT = "its quantisation table"
_PREFIX = "model.diffusion_model."

#: Types of counters, markers and schedules. No kernel reads them, so they are shown as F32.
BOOKKEEPING = {
    name: Encoding(name, 1, np.dtype(dtype).itemsize, np.dtype(dtype))
    for name, dtype in {
        "F64": "<f8",
        "BOOL": "u1",
        "F8_E8M0": "u1",  # only ever mxfp8's scales
        **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
        **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    }.items()
}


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


@dataclass
class Header:
    tensors: dict[str, StoredTensor]
    metadata: dict[str, Any]
    size: int = 0  # in bytes
    schemes: dict[str, Scheme] = field(default_factory=dict)  # by layer


def unsupported(quantisation: str) -> Unusable:
    return Unusable(
        f"uses {quantisation}, which Calotype cannot run. "
        "Get this model as fp16, bf16, int8, fp8, or a GGUF such as Q8_0, Q4_K or Q4_0."
    )


def cut_off_header(missing: int) -> Unusable:
    return Unusable(
        f"is cut off inside its header: at least {missing:,} bytes are missing. "
        "Finish the download, or download it again."
    )


def check_extents(source: DiskFile, tensors: dict[str, StoredTensor]) -> None:
    """Every tensor has bytes of its own, so a small file cannot pose as a huge model."""
    extents = sorted((t.offset, t.offset + t.nbytes, name) for name, t in tensors.items() if t.size)
    for (_, end, first), (start, _, second) in pairwise(extents):
        if start < end:
            raise damaged(f"tensors {quoted(first)} and {quoted(second)} overlap")
    if extents:
        source.require(extents[-1][1])
