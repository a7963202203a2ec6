"""The shapes that the heavy kernels can take, and which of them suits a problem."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from calotype.gpu.adapters import MatrixUnits


@dataclass(frozen=True)
class MatmulTile:
    """What a workgroup computes, and the block of it that one subgroup or thread does."""

    rows: int
    columns: int
    depth: int
    block_rows: int
    block_columns: int = 8

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns}×{self.depth}"

    def count(self, rows: int, columns: int) -> int:
        return -(-rows // self.rows) * -(-columns // self.columns)


@dataclass(frozen=True)
class AttentionTile:
    queries: int
    block_queries: int
    keys: int
    values: int  # columns of the output

    def __str__(self) -> str:
        return f"{self.queries}×{self.keys}"


#: Attention tiles are timed at these head widths. The last stands for all that are wider.
TIMED_WIDTHS = (64, 128)
#: Matmul tiles are timed at this depth, for these numbers of workgroups.
TIMED_DEPTH = 1024
TIMED_GROUPS = (32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 1024, 2048)


@dataclass(frozen=True)
class Speed:
    """A matmul tile as measured on one adapter."""

    tile: MatmulTile
    seconds: tuple[float, ...]  # for the first of TIMED_GROUPS; a slow GPU stops early

    def seconds_for(self, groups: int) -> float:
        """Time rises in steps, as each wave of workgroups fills the GPU."""
        last = len(self.seconds) - 1
        timed = min(bisect.bisect_left(TIMED_GROUPS, groups), last)
        in_proportion = groups > _WAVES_MATTER_UP_TO or groups > TIMED_GROUPS[last]
        return self.seconds[timed] * (groups / TIMED_GROUPS[timed] if in_proportion else 1)

    @property
    def rate(self) -> float:
        """Operations a second when the GPU is full."""
        groups = TIMED_GROUPS[len(self.seconds) - 1]
        return 2 * self.tile.rows * self.tile.columns * TIMED_DEPTH * groups / self.seconds[-1]


@dataclass(frozen=True, eq=False)
class Tuning:
    units: MatrixUnits | None  # None for the portable kernels
    workgroup_bytes: int
    speeds: tuple[Speed, ...]
    bandwidth: float  # bytes a second
    attention: Mapping[int, int] = field(default_factory=dict)  # the fastest candidate, by width

    @functools.cached_property
    def rate(self) -> float:
        return max(speed.rate for speed in self.speeds)


#: A LoRA's product is nearly all epilogue, which runs best in many small workgroups.
SHALLOW_TILE = MatmulTile(64, 64, 32, 32, 32)

_WAVES_MATTER_UP_TO = 640
_LAUNCH_SECONDS = 6e-6
_EPILOGUE_DEPTH = 256  # starting and finishing a tile costs about as much as this much depth
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_LEAST_DEPTH = 256  # of a part
_MOST_SUMS = 4 << 20  # a larger output fills any GPU by itself


def matmul_tiles(units: MatrixUnits | None, workgroup_bytes: int) -> list[MatmulTile]:
    """The candidates for an adapter, the largest first."""
    if units is None:
        return [MatmulTile(128, 64, 16, 8), MatmulTile(64, 64, 16, 4)]
    if units.size == 8:
        block = 32 if units.lanes >= 32 else 16
        return [MatmulTile(2 * block, 2 * block, block, block, block)]
    # A depth of 64 reads whole cache lines. 160 divides every width of the Stable Diffusion UNets.
    tiles = [
        MatmulTile(192, 128, 64, 48, 64),
        MatmulTile(128, 160, 64, 32, 80),
        MatmulTile(64, 128, 64, 32, 64),
    ]
    return [
        tile
        for tile in tiles
        if _matmul_bytes(tile) <= workgroup_bytes
        and tile.block_columns * 2 % units.lanes == 0  # a strip is whole octets a thread
    ]


def _matmul_bytes(tile: MatmulTile) -> int:
    """A slice of the operands, or later a strip of each subgroup's sums."""
    subgroups = tile.rows // tile.block_rows * (tile.columns // tile.block_columns)
    strips = subgroups * 16 * (tile.block_columns + 4) * 4
    return max((tile.rows + tile.columns) * (tile.depth + 8) * 2, strips)


@functools.lru_cache(maxsize=4096)
def choose_matmul(tuning: Tuning, rows: int, columns: int, depth: int) -> tuple[MatmulTile, int]:
    """The fastest tile, and into how many parts to split the sum so that the GPU is full."""

    if tuning.units and tuning.units.size == 16 and depth <= SHALLOW_TILE.depth:
        return SHALLOW_TILE, 1

    def seconds(choice: tuple[Speed, int]) -> float:
        speed, parts = choice
        timed = speed.seconds_for(speed.tile.count(rows, columns) * parts)
        share = (depth / parts + _EPILOGUE_DEPTH) / (TIMED_DEPTH + _EPILOGUE_DEPTH)
        adding = _LAUNCH_SECONDS + 2 * parts * rows * columns * 4 / tuning.bandwidth
        return timed * share + (adding if parts > 1 else 0)

    speed, parts = min(
        (
            (speed, parts)
            for speed in tuning.speeds
            for parts in _SPLITS
            if parts == 1
            or (depth >= parts * _LEAST_DEPTH and parts * rows * columns <= _MOST_SUMS)
        ),
        key=seconds,
    )
    return speed.tile, parts


def choose_attention(tuning: Tuning, width: int) -> AttentionTile:
    tiles = attention_tiles(tuning.units, tuning.workgroup_bytes, width)
    timed = next((each for each in TIMED_WIDTHS if width <= each), TIMED_WIDTHS[-1])
    return tiles[-1] if tuning.attention.get(timed, 1) else tiles[0]


@functools.cache
def attention_tiles(
    units: MatrixUnits | None, workgroup_bytes: int, width: int
) -> tuple[AttentionTile, ...]:
    """The candidates for an adapter: a large one, and a small one if that differs."""
    if units is None and width <= 64:
        return AttentionTile(128, 8, 64, 64), AttentionTile(64, 4, 64, 64)
    if units is None:
        return AttentionTile(64, 8, 128, 128), AttentionTile(64, 4, 64, 128)
    padded = -(-width // units.size) * units.size
    if units.lanes == 8:  # a software GPU, whose compiler is slow on large tiles
        return (AttentionTile(32, 8, 8, min(padded, 32)),)

    def first_that_fits(shapes: list[tuple[int, int, int]]) -> AttentionTile:
        tiles = [
            AttentionTile(queries, block, keys, min(padded, values))
            for values in (256, 128, 64)
            for queries, block, keys in shapes
            if keys * block >= 8 * units.lanes  # every thread has an octet of scores
        ]
        fitting = (tile for tile in tiles if attention_bytes(tile, padded) <= workgroup_bytes)
        return next(fitting, tiles[-1])

    # (queries, queries a subgroup, keys), fastest first.
    large = [(128, 16, 32), (64, 16, 32), (128, 16, 16), (64, 16, 16)]
    small = [(64, 16, 32), (64, 16, 16)]
    if units.size == 8:
        large, small = [(64, 8, 32), (32, 8, 32)], [(32, 8, 32)]
    elif padded <= 64:
        large.insert(0, (128, 32, 16))
    return tuple(dict.fromkeys(map(first_that_fits, (large, small))))


def attention_bytes(tile: AttentionTile, padded_width: int) -> int:
    keys_and_values = tile.keys * (2 * (padded_width + tile.values) + 32)
    return keys_and_values + tile.queries * (6 * tile.keys + 32) + 16
