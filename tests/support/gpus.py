"""GPUs that are not here, as far as planning needs them."""

from calotype.gpu.tiles import TIMED_DEPTH, TIMED_GROUPS, Speed, Tuning
from calotype.gpu.tuning import candidates
from calotype.gpu.units import MatrixShape

GEFORCE = (MatrixShape("f16", 16, 16, 16, 32), MatrixShape("i8", 16, 16, 32, 32))


def pretend_tuning(rate, bandwidth, shapes=GEFORCE, workgroup_bytes=48 << 10):
    """The largest tiles, with 8-bit products twice as fast as floats."""
    tiles = candidates(shapes, workgroup_bytes)

    def speed(tile):
        operations = 2 * tile.rows * tile.columns * TIMED_DEPTH * TIMED_GROUPS[0]
        return Speed(tile, (operations / rate / (1 + tile.eight_bit),))

    return Tuning((speed(tiles.floats[0]), speed(tiles.eight_bit[0])), tiles.attention, bandwidth)
