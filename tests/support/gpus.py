"""GPUs that are not here, as far as planning needs them."""

from calotype.gpu.tiles import Tuning, speed_at
from calotype.gpu.tuning import candidates
from calotype.gpu.units import MatrixShape

GEFORCE = (MatrixShape("f16", 16, 16, 16, 32), MatrixShape("i8", 16, 16, 32, 32))


def pretend_tuning(rate, bandwidth, shapes=GEFORCE, workgroup_bytes=48 << 10):
    """The largest tiles, with 8-bit products twice as fast as floats."""
    tiles = candidates(shapes, workgroup_bytes)
    speeds = speed_at(tiles.floats[0], rate), speed_at(tiles.eight_bit[0], 2 * rate)
    return Tuning(speeds, tiles.attention, bandwidth)
