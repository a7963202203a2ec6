"""The shapes that the heavy kernels can take, and which of them suits a problem."""

import functools
import math
from dataclasses import dataclass

from calotype.gpu.adapters import MatrixUnits


@dataclass(frozen=True)
class MatmulTile:
    """What a workgroup computes, and the block of it that one subgroup or thread does."""

    rows: int
    columns: int
    depth: int
    block_rows: int
    block_columns: int = 8
    stages: int = 1  # slices of the operands in workgroup memory at a time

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


@dataclass(frozen=True)
class Speed:
    """A matmul tile as measured on one adapter."""

    tile: MatmulTile
    rate: float  # operations a second when the GPU is full
    concurrent: int  # workgroups that fill it


@dataclass(frozen=True)
class Tuning:
    units: MatrixUnits | None  # None for the portable kernels
    workgroup_bytes: int
    speeds: tuple[Speed, ...]
    bandwidth: float  # bytes a second

    @property
    def rate(self) -> float:
        return max(speed.rate for speed in self.speeds)


_LAUNCH_SECONDS = 5e-6
_EPILOGUE_DEPTH = 128  # starting and finishing a tile costs about as much as this much depth
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_LEAST_DEPTH_OF_A_PART = 256


def matmul_tiles(units: MatrixUnits | None, workgroup_bytes: int) -> list[MatmulTile]:
    """The candidates for an adapter, the most generally useful first."""
    if units is None:
        return [MatmulTile(128, 128, 16, 8), MatmulTile(64, 64, 16, 4)]
    if units.size == 8:
        block = 32 if units.lanes >= 32 else 16
        return [MatmulTile(2 * block, 2 * block, 32, block, block)]
    stages = 2 if workgroup_bytes >= 48 << 10 else 1
    return [
        MatmulTile(128, 128, 32, 64, 64, stages),
        MatmulTile(128, 64, 32, 64, 32, stages),
        MatmulTile(64, 64, 32, 32, 32, stages),
    ]


@functools.lru_cache(maxsize=4096)
def choose_matmul(tuning: Tuning, rows: int, columns: int, depth: int) -> tuple[MatmulTile, int]:
    """The fastest tile, and into how many parts to split the sum so that the GPU is full."""

    def seconds(choice: tuple[Speed, int]) -> float:
        speed, parts = choice
        tile = speed.tile
        waves = tile.count(rows, columns) * parts / speed.concurrent
        # Half-empty processors run their workgroups faster, though not twice as fast.
        waves = math.floor(waves) + (0 if waves % 1 == 0 else 0.65 if waves % 1 <= 0.5 else 1)
        wave = 2 * tile.rows * tile.columns * (depth / parts + _EPILOGUE_DEPTH) * speed.concurrent
        adding = _LAUNCH_SECONDS + 2 * parts * rows * columns * 4 / tuning.bandwidth
        return waves * wave / speed.rate + (adding if parts > 1 else 0)

    speed, parts = min(
        (
            (speed, parts)
            for speed in tuning.speeds
            for parts in _SPLITS
            if parts == 1 or depth // parts >= _LEAST_DEPTH_OF_A_PART
        ),
        key=seconds,
    )
    return speed.tile, parts


def choose_attention(tuning: Tuning, width: int) -> AttentionTile:
    units = tuning.units
    if units is None:
        return AttentionTile(64, 4, 64, 64 if width <= 64 else 128)
    padded = -(-width // units.size) * units.size
    values = padded if padded <= 160 else 128
    if units.size == 8:
        shapes = [(8, 32), (8, 16), (8, 8)]
    elif padded <= 80:
        shapes = [(16, 64), (16, 32)]
    else:
        shapes = [(32, 32)] * (padded <= 128) + [(16, 32), (16, 16)]
    tiles = [
        AttentionTile(4 * block, block, keys, values)
        for block, keys in shapes
        if keys * block >= 8 * units.lanes  # every thread has an octet of scores
    ]
    fitting = (tile for tile in tiles if attention_bytes(tile, padded) <= tuning.workgroup_bytes)
    return next(fitting, tiles[-1])


def attention_bytes(tile: AttentionTile, padded_width: int) -> int:
    keys_and_values = tile.keys * (2 * (padded_width + tile.values) + 32)
    return keys_and_values + tile.queries * (6 * tile.keys + 32) + 16
