"""Turns what a file stores into what networks read: scales attached, bookkeeping as F32."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calotype.formats import header, rotation
from calotype.formats.encodings import ENCODINGS
from calotype.formats.header import Scheme, unsupported
from calotype.formats.limits import Unusable, damaged, quoted
from calotype.formats.planes import TILE_COLUMNS, TILE_ROWS, Planes, joined
from calotype.formats.rows import Codes, row_encoding
from calotype.formats.tensors import StoredTensor, computed

# Markers, and scales for quantised activations, which Calotype finds for itself.
_UNUSED = {"scaled_fp8", header.MARKER, "scale_input", "input_scale"}
_SCALES = {
    "scale_weight", "weight_scale", "weight_scale_2", "weight_s_rel", "weight_s_channel",
    "weight_codebook",
}  # fmt: skip
_TELLTALES = {
    "weight_scale_inv": "block-scaled fp8",
    "pre_quant_scale": "AWQ",
    "weight_correction": "zero-point W4A8",
    "bitsandbytes__nf4": "bitsandbytes nf4",
    "bitsandbytes__fp4": "bitsandbytes fp4",
    "SCB": "bitsandbytes int8",
    "qweight": "SVDQuant, AWQ or GPTQ int4",
    "encoded_exponent": "DFloat11",
    "_data": "quanto",
}
_BYTES = ("I8", "U8")
_FP8: dict[str, Codes] = {"F8_E4M3": "F8_E4M3", "F8_E5M2": "F8_E5M2"}
_UNIFORM_LEVELS = computed("levels from -8 to 7", (16,), lambda: np.arange(-8, 8, dtype="f4"))


def attach_scales(
    stored: Mapping[str, StoredTensor],
    declared: Mapping[str, Scheme],
    metadata: Mapping[str, Any],
) -> dict[str, StoredTensor]:
    """`declared` has the scheme of each layer that states one. Kernels read all that comes back."""
    _refuse_other_quantisations(stored, declared)
    weights = {name.removesuffix(".weight"): name for name in stored if _leaf(name) == "weight"}
    described = header.for_layers(declared, weights)
    undescribed: dict[str, Any] = {}
    if any(_leaf(name) == "scaled_fp8" and t.size == 2 for name, t in stored.items()):
        undescribed["full_precision_matrix_mult"] = True
    if metadata.get("quantization") == "nvfp4":
        undescribed["modelopt"] = True

    tensors = {name: tensor for name, tensor in stored.items() if _leaf(name) not in _UNUSED}
    for layer, name in weights.items():
        start = name.removesuffix("weight")
        scales = {leaf: tensors.pop(start + leaf) for leaf in _SCALES if start + leaf in tensors}
        if described and layer not in described and stored[name].encoding.name in _BYTES:
            raise damaged(f"it does not say how layer {quoted(layer)} is quantised")
        tensors[name] = _Layer(
            layer, stored[name], scales, described.get(layer, undescribed)
        ).read()
    return {name: _readable(tensor) for name, tensor in tensors.items()}


@dataclass(frozen=True)
class _Layer:
    name: str
    weight: StoredTensor
    scales: Mapping[str, StoredTensor]  # by the last part of their names
    scheme: Scheme

    def read(self) -> StoredTensor:
        # Tools that turn a layer back into floats may leave its scheme in the table.
        if not self.scales and self.weight.encoding.name not in _BYTES:
            return self.weight
        tensor = _READERS[self.scheme.get("format") or self._evident_format()](self)
        asks = self.scheme.get("full_precision_matrix_mult") is True
        return replace(tensor, full_precision=asks)

    def _evident_format(self) -> str:
        if "weight_scale_2" in self.scales:
            if self.scheme.get("modelopt"):
                return "nvfp4"
            raise Unusable(
                "uses nvfp4 without saying in which of its two layouts. "
                "Get this model as ComfyUI's nvfp4, or as int8, fp8 or GGUF."
            )
        if self.weight.encoding.name == "I8" and self.scales.keys() == {"weight_scale"}:
            return "int8_tensorwise"
        if self.weight.encoding.name in _BYTES:
            raise unsupported("an unnamed 8-bit or 4-bit quantisation")
        return "float8_e4m3fn"

    def fp8(self) -> StoredTensor:
        leaf = "scale_weight" if "scale_weight" in self.scales else "weight_scale"
        self._require(leaf in self.scales and self.weight.encoding.name not in _BYTES)
        if self.scales[leaf].size == 1:
            return replace(self.weight, scale=_readable(self.scales[leaf]))
        rows, width = self._size(*_FP8)
        if self.scales[leaf].shape not in ((rows,), (rows,) + (1,) * (len(self.weight.shape) - 1)):
            raise unsupported("fp8 quantisation with a scale for each block")
        encoding = row_encoding(_FP8[self.weight.encoding.name], width)
        return joined(Planes(self.weight, self._row_scales(leaf)), encoding)

    def int8(self) -> StoredTensor:
        _, width = self._size("I8")
        group = self._rotation(width) if self.scheme.get("convrot") else 0
        planes = Planes(self.weight, self._row_scales("weight_scale"))
        return joined(planes, row_encoding("I8", width, rotation=group))

    def w4a4(self) -> StoredTensor:
        width = 2 * self._size(*_BYTES)[1]
        planes = Planes(self.weight, self._row_scales("weight_scale"))
        return joined(planes, row_encoding("I4", width, rotation=self._rotation(width)))

    def w4a8(self) -> StoredTensor:
        rows, packed = self._size(*_BYTES)
        width, groups = 2 * packed, self.scales.get("weight_s_rel")
        if self.scheme.get("group_size", 16) != 16 or (groups and groups.nbytes != groups.size):
            raise unsupported("W4A8 with other than one fp8 scale for every 16 weights")
        if groups and groups.size * 16 != rows * width:
            raise unsupported("the 3-, 5- or 6-bit form of W4A8")
        encoding = row_encoding("CODEBOOK4", width, rotation=self._rotation(width))
        codebook = self.scales.get("weight_codebook", _UNIFORM_LEVELS)
        self._require(codebook.shape == (16,))
        groups = self._group_scales("weight_s_rel", width, 16, tiled=False)
        planes = Planes(self.weight, self._row_scales("weight_s_channel"), groups, False, codebook)
        return joined(planes, encoding)

    def nvfp4(self) -> StoredTensor:
        width, comfy = 2 * self._size(*_BYTES)[1], "format" in self.scheme
        groups = self._group_scales("weight_scale", width, 16, tiled=comfy)
        planes = Planes(self.weight, self._row_scales("weight_scale_2"), groups, tiled=comfy)
        return joined(planes, row_encoding("NVFP4", width, high_nibble_first=comfy))

    def mxfp8(self) -> StoredTensor:
        _, width = self._size("F8_E4M3")
        groups = self._group_scales("weight_scale", width, 32, tiled=True)
        return joined(Planes(self.weight, None, groups, tiled=True), row_encoding("MXFP8", width))

    def _size(self, *types: str) -> tuple[int, int]:
        """Rows, and bytes in each."""
        shape = self.weight.shape
        self._require(self.weight.encoding.name in types and bool(shape and self.weight.size))
        return shape[0], math.prod(shape[1:])

    def _rotation(self, width: int) -> int:
        group = self.scheme.get("convrot_groupsize", 256)
        if type(group) is not int or group not in rotation.GROUPS:
            raise unsupported("ConvRot in groups of other than 16, 64 or 256")
        self._require(len(self.weight.shape) == 2 and width % group == 0)
        return group

    def _row_scales(self, leaf: str) -> StoredTensor:
        self._require(leaf in self.scales)
        scales = self.scales[leaf]
        self._require(scales.size == 1 or scales.size == scales.shape[0] == self.weight.shape[0])
        return scales

    def _group_scales(self, leaf: str, width: int, group: int, *, tiled: bool) -> StoredTensor:
        self._require(leaf in self.scales and len(self.weight.shape) == 2 and width % group == 0)
        rows, columns = self.weight.shape[0], width // group
        if tiled:
            rows, columns = rows + -rows % TILE_ROWS, columns + -columns % TILE_COLUMNS
        self._require(self.scales[leaf].size == self.scales[leaf].nbytes == rows * columns)
        return self.scales[leaf]

    def _require(self, condition: bool) -> None:
        if not condition:
            raise damaged(f"the weight and the scales of layer {quoted(self.name)} do not agree")


_READERS: dict[str, Callable[[_Layer], StoredTensor]] = {
    "float8_e4m3fn": _Layer.fp8,
    "float8_e5m2": _Layer.fp8,
    "int8_tensorwise": _Layer.int8,
    "convrot_w4a4": _Layer.w4a4,
    "asym_w4a8_int8": _Layer.w4a8,
    "nvfp4": _Layer.nvfp4,
    "mxfp8": _Layer.mxfp8,
}


def _refuse_other_quantisations(
    stored: Mapping[str, StoredTensor], declared: Mapping[str, Scheme]
) -> None:
    for scheme in declared.values():
        name = scheme.get("format")
        if name is not None and not (isinstance(name, str) and name in _READERS):
            raise unsupported(f"{quoted(name)} quantisation")
    if telltales := set(map(_leaf, stored)) & _TELLTALES.keys():
        raise unsupported(f"{_TELLTALES[min(telltales)]} quantisation")
    for name, tensor in stored.items():
        if tensor.encoding.name in _BYTES and name.endswith("_weight"):
            raise unsupported("an unnamed 8-bit or 4-bit quantisation")


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _readable(tensor: StoredTensor) -> StoredTensor:
    if tensor.encoding.by_rows or tensor.encoding.name in ENCODINGS:
        return tensor
    return computed((tensor.identity, tensor.encoding), tensor.shape, tensor.array)
