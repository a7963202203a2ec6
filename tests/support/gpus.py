"""Tunings that are made up: for GPUs that are not here, and to spare tests the checks."""

from calotype.gpu.attention_tiles import HalfAttention, portable_half_attention
from calotype.gpu.tiles import Tuning, speed_at
from calotype.gpu.tuning import assuming, candidates, plainest
from calotype.gpu.units import MatrixShape

GEFORCE = (MatrixShape("f16", 16, 16, 16, 32), MatrixShape("i8", 16, 16, 32, 32))


def pretend_tuning(rate, bandwidth, shapes=GEFORCE, workgroup_bytes=48 << 10):
    """The largest tiles, with 8-bit matmuls twice as fast as floats."""
    tiles = candidates(shapes, workgroup_bytes)
    speeds = speed_at(tiles.floats[0], rate), speed_at(tiles.eight_bit[0], 2 * rate)
    return Tuning(speeds, tiles.attention, bandwidth)


def untuned(device):
    """Neither checked nor timed."""
    return assuming(plainest(device))


def scoring_in_half(device):
    """As on a GPU where attention is faster with f16 scores."""
    return assuming(with_half_attention(device))


def with_half_attention(device):
    """The plainest tiles, with attention in f16 ranked first."""
    tiles = plainest(device)
    shape = next((shape for shape in device.shapes if shape.half_sums), None)
    for width in (40, 64):
        tile = HalfAttention(shape, width, 16, 16) if shape else portable_half_attention(width)[-1]
        tiles.attention[width].insert(0, tile)
    return tiles
