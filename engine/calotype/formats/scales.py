"""Turns what a file stores into what networks read: fp8 scales attached, bookkeeping as F32."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from calotype.formats.encodings import ENCODINGS
from calotype.formats.header import unsupported
from calotype.formats.limits import quoted
from calotype.formats.tensors import StoredTensor, computed

_KNOWN = {"float8_e4m3fn", "float8_e5m2"}
_WEIGHT_SCALES = {"scale_weight", "weight_scale"}
# Markers, and scales for fp8 activations, which Calotype does not use.
_UNUSED = {"scaled_fp8", "comfy_quant", "scale_input", "input_scale"}
_TELLTALES = {
    "weight_scale_2": "nvfp4",
    "weight_scale_inv": "block-scaled fp8",
    "bitsandbytes__nf4": "bitsandbytes nf4",
    "bitsandbytes__fp4": "bitsandbytes fp4",
    "SCB": "bitsandbytes int8",
    "qweight": "SVDQuant, AWQ or GPTQ int4",
    "encoded_exponent": "DFloat11",
    "_data": "quanto",
}


def attach_scales(
    stored: Mapping[str, StoredTensor], declared: Collection[str] = ()
) -> dict[str, StoredTensor]:
    """Every tensor that comes back has one of the `ENCODINGS`."""
    _refuse_other_quantisations(stored, declared)
    tensors = {
        name: tensor if tensor.encoding.name in ENCODINGS else _as_f32(tensor)
        for name, tensor in stored.items()
    }
    for name in stored:
        leaf = name.rpartition(".")[2]
        weight = name.removesuffix(leaf) + "weight"
        if leaf in _UNUSED:
            del tensors[name]
        elif leaf in _WEIGHT_SCALES and weight in tensors:
            scale = tensors.pop(name)
            if scale.size != 1:
                raise unsupported("fp8 quantisation with a scale for each row or block")
            tensors[weight] = replace(tensors[weight], scale=scale)
    return tensors


def _refuse_other_quantisations(
    stored: Mapping[str, StoredTensor], declared: Collection[str]
) -> None:
    if unknown := set(declared) - _KNOWN:
        raise unsupported(f"{quoted(min(unknown))} quantisation")
    if telltales := {name.rpartition(".")[2] for name in stored} & _TELLTALES.keys():
        raise unsupported(f"{_TELLTALES[min(telltales)]} quantisation")
    for name, tensor in stored.items():
        if tensor.encoding.name in ("I8", "U8") and name.endswith("weight"):
            raise unsupported("int8 or packed 4-bit quantisation")


def _as_f32(tensor: StoredTensor) -> StoredTensor:
    return computed((tensor.source.identity, tensor.offset), tensor.shape, tensor.array)
