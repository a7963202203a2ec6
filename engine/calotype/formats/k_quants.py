"""Quantisers for GGUF's K types, which the gguf package can only read.

A block of 256 values is split into groups. Each group has a small integer scale, and in the
offset types an integer minimum, in units that the block stores as f16. We fit each group by least
squares from several starting points, round those fits, and choose the levels last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from calotype.system.arrays import Bytes, Floats

_STRETCHES = (0.0, -0.6, -0.3, 0.3, 0.6, 0.9)  # levels gained or lost across a group's range


def _ratio(top: Any, bottom: Floats) -> Floats:
    ratio = np.zeros_like(bottom)
    np.divide(top, bottom, out=ratio, where=np.abs(bottom) > 1e-30)
    return ratio


def _dot(a: Floats, b: Floats) -> Floats:
    products: Floats = np.einsum("...i,...i->...", a, b)[..., None]
    return products


def _levels(values: Floats, step: Floats, low: int, high: int) -> Floats:
    levels = values * _ratio(1, step)
    return np.clip(np.rint(levels, out=levels), low, high, out=levels)


def _extreme(values: Floats, axis: int) -> Floats:
    """The value of greatest magnitude, with its sign."""
    return np.take_along_axis(values, np.abs(values).argmax(axis, keepdims=True), axis)


def _in_units(values: Floats, low: int, high: int) -> tuple[Floats, Floats]:
    """One f16 unit for each block, and its groups' values as whole numbers of that unit."""
    unit = (_extreme(values, 1) / (low or high)).astype(np.float16).astype(np.float32)
    return unit, _levels(values, unit, low, high)


def _fit_centred(groups: Floats, half: int, scale_half: int) -> tuple[Bytes, Floats, Bytes]:
    """value = unit × scale × (level - half). Returns the unit's bytes, scales and levels."""
    extreme = _extreme(groups, 2)
    best_step, best_gain = np.zeros_like(extreme), np.zeros_like(extreme)
    for stretch in _STRETCHES:
        levels = _levels(groups, extreme / -(half + stretch), -half, half - 1)
        overlap = _dot(groups, levels)
        step = _ratio(overlap, _dot(levels, levels))
        best_step = np.where(step * overlap > best_gain, step, best_step)
        best_gain = np.maximum(step * overlap, best_gain)
    unit, scales = _in_units(best_step, -scale_half, scale_half - 1)
    levels = _levels(groups, unit * scales, -half, half - 1) + half
    return _f16(unit), scales[..., 0], levels.astype(np.uint8)


def _fit_offset(groups: Floats, top: int, scale_top: int) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """value = unit × scale × level - unit2 × minimum. Returns units, scales, minima, levels."""
    width = groups.shape[2]
    low = np.minimum(groups.min(2, keepdims=True), 0)
    raised, ones = groups - low, np.ones_like(groups)
    span, total = raised.max(2, keepdims=True), _dot(groups, ones)
    best_step, best_low, best_gain = span / top, low, np.zeros_like(low)
    for stretch in _STRETCHES:
        levels = _levels(raised, span / (top + stretch), 0, top)
        level_sum, squares, overlap = _dot(levels, ones), _dot(levels, levels), _dot(levels, groups)
        step = _ratio(width * overlap - level_sum * total, width * squares - level_sum**2)
        floor = np.minimum((total - step * level_sum) / width, 0)
        step = _ratio(overlap - floor * level_sum, squares)
        gain = step * (overlap - floor * level_sum) + floor * (2 * total - width * floor)
        best_step = np.where(gain > best_gain, step, best_step)
        best_low = np.where(gain > best_gain, floor, best_low)
        best_gain = np.maximum(gain, best_gain)
    unit, scales = _in_units(best_step, 0, scale_top)
    other_unit, minima = _in_units(-best_low, 0, scale_top)
    levels = _levels(groups + other_unit * minima, unit * scales, 0, top)
    units = np.hstack([_f16(unit), _f16(other_unit)])
    return units, _bytes(scales[..., 0]), _bytes(minima[..., 0]), _bytes(levels)


def _f16(unit: Floats) -> Bytes:
    return unit.reshape(-1, 1).astype(np.float16).view(np.uint8)


def _bytes(whole_numbers: Floats) -> Bytes:
    return whole_numbers.astype(np.int8).view(np.uint8)


def _pack(fields: Bytes, bits: int, run: int, above: int = 0) -> Bytes:
    """Packs `bits` of each field, from bit `above` up. `run` bytes fill their low bits first."""
    runs = (fields >> above & (1 << bits) - 1).reshape(len(fields), -1, 8 // bits, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    packed: Bytes = np.bitwise_or.reduce(runs << shifts, axis=2)
    return packed.reshape(len(fields), -1)


def _six_bit_pairs(scales: Bytes, minima: Bytes) -> Bytes:
    first = [field[:, :4] | field[:, 4:] >> 4 << 6 for field in (scales, minima)]
    return np.hstack([*first, scales[:, 4:] & 15 | minima[:, 4:] << 4]).astype(np.uint8)


def _q2_k(blocks: Floats) -> Bytes:
    units, scales, minima, levels = _fit_offset(blocks.reshape(-1, 16, 16), 3, 15)
    return np.hstack([_pack(np.hstack([scales, minima]), 4, 16), _pack(levels, 2, 32), units])


def _q3_k(blocks: Floats) -> Bytes:
    unit, signed_scales, levels = _fit_centred(blocks.reshape(-1, 16, 16), 4, 32)
    scales = _bytes(signed_scales + 32)
    packed_scales = [_pack(scales, 4, 8), _pack(scales, 2, 4, above=4)]
    return np.hstack([_pack(levels, 1, 32, above=2), _pack(levels, 2, 32), *packed_scales, unit])


def _q4_k(blocks: Floats) -> Bytes:
    units, scales, minima, levels = _fit_offset(blocks.reshape(-1, 8, 32), 15, 63)
    return np.hstack([units, _six_bit_pairs(scales, minima), _pack(levels, 4, 32)])


def _q5_k(blocks: Floats) -> Bytes:
    units, scales, minima, levels = _fit_offset(blocks.reshape(-1, 8, 32), 31, 63)
    packed_levels = [_pack(levels, 1, 32, above=4), _pack(levels, 4, 32)]
    return np.hstack([units, _six_bit_pairs(scales, minima), *packed_levels])


def _q6_k(blocks: Floats) -> Bytes:
    unit, scales, levels = _fit_centred(blocks.reshape(-1, 16, 16), 32, 128)
    return np.hstack([_pack(levels, 4, 64), _pack(levels, 2, 32, above=4), _bytes(scales), unit])


K_QUANTISERS: dict[str, Callable[[Floats], Bytes]] = {
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
}
