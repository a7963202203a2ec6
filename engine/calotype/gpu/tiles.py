"""What tuning has learned about a GPU, and the tile that it makes the fastest for a problem."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from calotype.gpu.attention_tiles import AttentionTile, HalfAttention, PortableAttention
from calotype.gpu.matmul_tiles import MOST_THREADS, Grids, MatmulTile

#: Attention is timed at these head widths. Wider heads get the last one's portable tile.
TIMED_WIDTHS = (40, 64, 128, 512)
#: Matmul tiles are timed at this depth, for one to this many waves of workgroups.
TIMED_DEPTH, TIMED_WAVES = 1024, 8

LAUNCH_SECONDS = 6e-6
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_WORTH_ROUNDING = 1.05
_NEARLY_FULL = 0.8  # of a wave; with fewer of the largest attention tiles, smaller ones win
_LEAST_DEPTH = 256  # of a part
_MOST_SUMS = 4 << 20  # a larger output fills any GPU by itself


@dataclass(frozen=True)
class Speed:
    """A matmul tile as measured on one adapter."""

    tile: MatmulTile
    wave: int  # workgroups that run together; time rises in steps of this many
    seconds: tuple[float, ...]  # for one wave, two waves and so on; a slow GPU stops early
    overhead: float = 256.0  # starting and finishing the tile costs as much as this much depth

    def seconds_for(self, groups: int, depth: float) -> float:
        waves = -(-groups // self.wave)
        timed = min(waves, len(self.seconds))
        staged = -(-depth // self.tile.depth) * self.tile.depth
        share = (staged + self.overhead) / (TIMED_DEPTH + self.overhead)
        return self.seconds[timed - 1] * waves / timed * share

    @property
    def knows_waves(self) -> bool:
        return len(self.seconds) > 1

    @property
    def rate(self) -> float:
        """Operations a second when the GPU is full."""
        groups = self.wave * len(self.seconds)
        return 2 * self.tile.rows * self.tile.columns * TIMED_DEPTH * groups / self.seconds[-1]


def speed_at(tile: MatmulTile, rate: float) -> Speed:
    """For a GPU that is not timed."""
    return Speed(tile, 32, (2 * tile.rows * tile.columns * TIMED_DEPTH * 32 / rate,))


@dataclass(frozen=True, eq=False)
class Tuning:
    """Only tiles that gave the right results on the device are in it."""

    speeds: tuple[Speed, ...]
    attention: Mapping[int, tuple[AttentionTile, ...]]  # by timed width, the fastest first
    bandwidth: float  # bytes a second
    truncates: bool = False  # in packing f16, where others round
    specialises: bool = False  # compiles a kernel for each epilogue, which software is too slow for
    patches: tuple[Speed, ...] = ()  # of the tiles that only serve convolutions

    @functools.cached_property
    def rate(self) -> float:
        """Of the fastest matmul with f32 sums."""
        return max(s.rate for s in self.speeds if not (s.tile.eight_bit or s.tile.half))

    @property
    def best_float_rate(self) -> float:
        """With f16 sums too."""
        return max(s.rate for s in self.speeds if not s.tile.eight_bit)

    @functools.cached_property
    def fewest_lanes(self) -> int:
        """That a portable kernel could be pinned to, or 0."""
        tiles = (tile for some in self.attention.values() for tile in some)
        return min(
            (t.lanes for t in tiles if isinstance(t, PortableAttention) and t.lanes), default=0
        )

    @property
    def half_sums_pay(self) -> bool:
        return self.best_float_rate > _WORTH_ROUNDING * self.rate

    @property
    def half_scores_pay(self) -> bool:
        return any(ranked[0].half for ranked in self.attention.values())

    @functools.cached_property
    def uses_matrices(self) -> bool:
        return any(speed.tile.shape for speed in self.speeds)

    def prefers_matrices(self, eight_bit: bool) -> bool:
        speeds = [speed for speed in self.speeds if speed.tile.eight_bit == eight_bit]
        return max(speeds, key=lambda speed: speed.rate).tile.shape is not None

    def eight_bit_pays(self, rows: int, columns: int, depth: int) -> bool:
        """Rounding reads and writes x once more. For the weight it takes the place of decoding."""
        if not any(speed.tile.eight_bit for speed in self.speeds):
            return False
        rounding = LAUNCH_SECONDS + 3 * rows * depth / self.bandwidth
        in_floats = choose_matmul(self, rows, columns, depth, half=self.half_sums_pay)
        in_eight_bits = choose_matmul(self, rows, columns, depth, eight_bit=True)
        return in_eight_bits.seconds + rounding < in_floats.seconds


class TileChoice(NamedTuple):
    tile: MatmulTile
    parts: int  # into which the sum is split, so that the GPU is full
    seconds: float


@functools.lru_cache(maxsize=4096)
def choose_matmul(
    tuning: Tuning,
    rows: int,
    columns: int,
    depth: int,
    *,
    eight_bit: bool = False,
    gated: bool = False,
    half: bool = False,
    grids: Grids | None = None,
) -> TileChoice:
    """With `half`, the tiles that sum in f16 compete too, and with `grids` the patches."""

    def choice(speed: Speed, parts: int) -> TileChoice:
        seconds = speed.seconds_for(speed.tile.count(rows, columns, grids) * parts, depth / parts)
        adding = LAUNCH_SECONDS + 2 * parts * rows * columns * 4 / tuning.bandwidth
        return TileChoice(speed.tile, parts, seconds + (adding if parts > 1 else 0))

    splits = [
        parts
        for parts in _SPLITS
        if parts == 1 or (depth >= parts * _LEAST_DEPTH and parts * rows * columns <= _MOST_SUMS)
    ]
    speeds = [speed for speed in tuning.speeds if speed.tile.eight_bit == eight_bit]
    speeds = [speed for speed in speeds if half or not speed.tile.half]
    if gated:
        speeds, splits = [speed for speed in speeds if speed.tile.shape], [1]
    choices = [choice(speed, parts) for speed in speeds for parts in splits]
    for speed in tuning.patches:
        slices, rest = divmod(grids.channels if grids else 0, speed.tile.depth)
        choices += [choice(speed, parts) for parts in splits if parts <= slices and not rest]
    return min(choices, key=lambda each: each.seconds)


@functools.lru_cache(maxsize=256)
def choose_attention(tuning: Tuning, width: int, half_queries: int = 0) -> AttentionTile:
    """`half_queries` counts one item's queries in all heads, if their scores may be f16.

    A batch does not count, so that a picture rounds as it does alone.
    """
    timed = next((each for each in TIMED_WIDTHS if width <= each), TIMED_WIDTHS[-1])

    def suits(tile: AttentionTile) -> bool:
        if not tile.half:
            return width <= timed or isinstance(tile, PortableAttention)
        is_largest = isinstance(tile, HalfAttention) and tile.threads == MOST_THREADS
        groups = _NEARLY_FULL * tuning.speeds[0].wave if is_largest else 0
        return half_queries > groups * tile.queries

    return next(tile.for_width(width) for tile in tuning.attention[timed] if suits(tile))
