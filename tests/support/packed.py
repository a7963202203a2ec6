"""Weights in ComfyUI's and ModelOpt's packed forms, with the values that each stands for.

They are built value by value from the formats' definitions, and share no code with the readers.
"""

import json
from functools import reduce
from typing import NamedTuple

import ml_dtypes
import numpy as np

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
_FOUR = np.array([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]]) / 2
_FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_LEVELS = np.float32(np.sinh(np.linspace(-1.5, 1.6, 16)) / np.sinh(1.6))


class Packed(NamedTuple):
    tensors: dict  # by the last part of their names
    scheme: dict | None
    values: np.ndarray

    def named(self, layer):
        tensors = dict(self.tensors)
        if self.scheme:
            tensors["comfy_quant"] = np.frombuffer(json.dumps(self.scheme).encode(), np.uint8)
        return {f"{layer}.{leaf}": tensor for leaf, tensor in tensors.items()}


def _turned(w, group):
    if not group:
        return w
    matrix = reduce(np.kron, [_FOUR] * {16: 2, 64: 3, 256: 4}[group])
    return (w.reshape(-1, group) @ matrix).reshape(w.shape)


def _largest(w, group=None):
    return np.float32(np.abs(w.reshape(len(w), -1, group or w.shape[1])).max(-1))


def _nearest(values, levels):
    return np.abs(values[..., None] - levels).argmin(-1)


def _nibbles(codes, high_first=False):
    even, odd = codes[:, ::2].astype(int) & 15, codes[:, 1::2].astype(int) & 15
    return np.uint8(even << 4 | odd if high_first else odd << 4 | even)


def _tiled(scales):
    rows, columns = -(-len(scales) // 128) * 128, -(-scales.shape[1] // 4) * 4
    r, c = np.indices(scales.shape)
    places = 512 * (r // 128 * columns // 4 + c // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + c % 4
    flat = np.zeros(rows * columns, scales.dtype)
    flat[places] = scales
    return flat.reshape(rows, columns)


def int8(w, group=0, one_scale=False):
    turned = _turned(w, group)
    scale = _largest(turned).max() / np.float32(127) if one_scale else _largest(turned) / 127
    codes = np.rint(turned / scale).astype(np.int8)
    scheme = {"format": "int8_tensorwise"}
    scheme |= {"convrot": True, "convrot_groupsize": group} if group else {}
    return Packed({"weight": codes, "weight_scale": scale}, scheme, _turned(codes * scale, group))


def fp8_rows(w, dtype=E4M3):
    scale = _largest(w) / 448
    codes = (w / scale).astype(dtype)
    return Packed({"weight": codes, "weight_scale": scale[:, 0]}, None, np.float32(codes) * scale)


def nvfp4(w, comfy=True):
    whole = _largest(w).max() / np.float32(6 * 448)
    scales = (_largest(w, 16) / 6 / whole).astype(E4M3)
    steps = np.float32(scales).repeat(16, 1) * whole
    codes = _nearest(w / np.maximum(steps, 1e-30), _FP4)
    tensors = {"weight": _nibbles(codes, comfy), "weight_scale_2": whole, "input_scale": whole}
    tensors["weight_scale"] = _tiled(scales) if comfy else scales
    return Packed(tensors, {"format": "nvfp4"} if comfy else None, _FP4[codes] * steps)


def mxfp8(w):
    exponents = np.ceil(np.log2(_largest(w, 32) / 448))
    steps = (2.0**exponents).repeat(32, 1)
    codes = (w / steps).astype(E4M3)
    tensors = {"weight": codes, "weight_scale": _tiled(np.uint8(exponents + 127))}
    return Packed(tensors, {"format": "mxfp8"}, np.float32(codes) * steps)


def w4a4(w, group=256):
    turned = _turned(w, group)
    scale = _largest(turned) / 7
    codes = np.rint(turned / scale)
    tensors = {"weight": _nibbles(codes).view(np.int8), "weight_scale": scale[:, 0]}
    scheme = {"format": "convrot_w4a4", "convrot_groupsize": group}
    return Packed(tensors, scheme, _turned(codes * scale, group))


def w4a8(w, group=256, codebook=True):
    turned, levels = _turned(w, group), _LEVELS if codebook else np.arange(-8, 8, dtype="f4")
    scale = _largest(turned) / 127
    relative = (_largest(turned, 16) / scale / levels[-1]).astype(E4M3)
    steps = np.float32(relative).repeat(16, 1)
    codes = _nearest(turned / scale / np.maximum(steps, 1e-30), levels)
    tensors = {"weight": _nibbles(codes).view(np.int8), "weight_s_rel": relative}
    tensors |= {"weight_s_channel": scale[:, 0]} | ({"weight_codebook": levels} if codebook else {})
    values = np.rint(levels[codes] * steps).clip(-127, 127) * scale
    scheme = {"format": "asym_w4a8_int8", "params": {"convrot_groupsize": group}}
    return Packed(tensors, scheme, _turned(values, group))
