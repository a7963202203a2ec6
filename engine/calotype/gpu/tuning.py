"""Checks every candidate tile on a GPU, and times those that pass."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from calotype.compiler.steps import Assemble, DType, Matmul, Part, Value
from calotype.errors import DeviceError
from calotype.gpu import checks, dispatches
from calotype.gpu.attention_tiles import (
    AttentionTile,
    MatrixAttention,
    PortableAttention,
    matrix_attention,
    portable_attention,
)
from calotype.gpu.device import Device
from calotype.gpu.matmul_tiles import PORTABLE, PORTABLE_EIGHT_BIT, MatmulTile, matrix_tiles
from calotype.gpu.shaders import Dispatch
from calotype.gpu.tiles import TIMED_DEPTH, TIMED_GROUPS, TIMED_WIDTHS, Speed, Tuning
from calotype.gpu.trials import LONG_ENOUGH, Trial, Trials
from calotype.gpu.units import MatrixShape

_Tile = TypeVar("_Tile", MatmulTile, AttentionTile)

_WARM_SECONDS = 1.2  # a GPU that has idled takes about this long to raise its clock
_ROUNDS = 3
_SHALLOW_DEPTH = 256
_WORTH_KEEPING = 0.4  # of the best rate: a slower tile wins no problem by its shape
_COLUMNS, _QUERIES, _KEYS = 4096, 4096, 1024
_NOISE_BYTES, _OUT_BYTES = 40 << 20, 128 << 20
_SOFTWARE_RATE, _SOFTWARE_BANDWIDTH = 2e9, 5e8


@dataclass(frozen=True)
class Candidates:
    """In each list the tiles on matrix units come first, and the largest of them first."""

    floats: list[MatmulTile]
    eight_bit: list[MatmulTile]
    attention: dict[int, list[AttentionTile]]


def candidates(shapes: Sequence[MatrixShape], workgroup_bytes: int) -> Candidates:
    """Beside matrix units one portable tile competes: the portable path is tuned by itself."""
    floats = [shape for shape in shapes if shape.operands != "i8"]
    products = [tile for shape in shapes for tile in matrix_tiles(shape, workgroup_bytes)]

    def with_portable(on_matrices: Sequence[_Tile], portable: Sequence[_Tile]) -> list[_Tile]:
        return [*on_matrices, portable[1]] if on_matrices else list(portable)

    def attention(width: int) -> list[AttentionTile]:
        tiles: list[AttentionTile] = [
            tile for shape in floats for tile in matrix_attention(shape, workgroup_bytes, width)
        ]
        return with_portable(tiles, portable_attention(width))

    return Candidates(
        with_portable([tile for tile in products if not tile.eight_bit], PORTABLE),
        with_portable([tile for tile in products if tile.eight_bit], PORTABLE_EIGHT_BIT),
        {width: attention(width) for width in TIMED_WIDTHS},
    )


def _plainest(device: Device) -> Candidates:
    """One small tile for each op. Software GPUs take long to compile a large one."""
    shapes = {shape.operands == "i8": shape for shape in device.shapes}

    def product(eight_bit: bool) -> MatmulTile:
        tiles = (
            matrix_tiles(shapes[eight_bit], device.workgroup_bytes) if eight_bit in shapes else []
        )
        return tiles[-1] if tiles else (PORTABLE_EIGHT_BIT if eight_bit else PORTABLE)[1]

    def attention(width: int) -> list[AttentionTile]:
        portable = portable_attention(width)[1]
        if shape := shapes.get(False):
            tile = MatrixAttention(shape, width, 32, shape.rows, shape.depth, 32, team=1)
            if tile.can_be_built and tile.workgroup_bytes <= device.workgroup_bytes:
                return [tile, portable]
        return [portable]

    return Candidates([product(False)], [product(True)], {n: attention(n) for n in TIMED_WIDTHS})


def assuming(tiles: Candidates, truncates: bool = False) -> Tuning:
    """At the pace of a software GPU, with 8-bit products twice as fast."""

    def speed(tile: MatmulTile) -> Speed:
        operations = 2 * tile.rows * tile.columns * TIMED_DEPTH * TIMED_GROUPS[0]
        return Speed(tile, (operations / _SOFTWARE_RATE / (1 + tile.eight_bit),))

    speeds = tuple(map(speed, tiles.floats + tiles.eight_bit))
    attention = {width: tuple(some) for width, some in tiles.attention.items()}
    return Tuning(speeds, attention, _SOFTWARE_BANDWIDTH, truncates)


def untuned(device: Device) -> Tuning:
    """Neither checked nor timed."""
    return assuming(_plainest(device))


def encoded(tuning: Tuning) -> dict[str, Any]:
    return asdict(tuning)


def decoded(stored: Mapping[str, Any]) -> Tuning:
    """Raises ValueError for anything that `encoded` did not make."""
    return TypeAdapter(Tuning).validate_python(stored)


class Tuner:
    """Its kernels start compiling at once, so that other work can go on before `measure`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # Software GPUs serve only tests, where timings would make one run differ from the next.
        self._timing = device.adapter.kind != "software"
        everything = candidates(device.shapes, device.workgroup_bytes)
        self._tiles = tiles = everything if self._timing else _plainest(device)
        self._products = {t: checks.product_check(t) for t in tiles.floats + tiles.eight_bit}
        self._attentions = {
            (width, tile): checks.attention_check(tile, width if self._timing else 32)
            for width, some in tiles.attention.items()
            for tile in (some if self._timing else some[:1])
        }
        self._packing, self._rounding = checks.packing_check(), checks.rounding_check()
        with device.faults():
            for check in *self._products.values(), *self._attentions.values():
                device.request(check.dispatch)
            device.request(self._packing.dispatch)
            device.request(self._rounding.dispatch)

    def measure(self) -> Tuning:
        """Raises DeviceError if no candidate for some op gives the right results."""
        with self._device.faults(), closing(Trials(self._device)) as trials:
            passed = self._passed(trials)
            truncates = not self._packing.passes(trials)
            if not self._timing:
                return assuming(passed, truncates)
            clock = _Clock(trials)
            speeds = clock.speeds(passed.floats + passed.eight_bit)
            rate = max(speed.rate for speed in speeds if not speed.tile.eight_bit)
            attention = {n: clock.ranked(some, n, rate) for n, some in passed.attention.items()}
            return Tuning(_worth_keeping(speeds), attention, clock.bandwidth(), truncates)

    def _passed(self, trials: Trials) -> Candidates:
        wrong = {
            key
            for key, check in (*self._products.items(), *self._attentions.items())
            if not check.passes(trials)
        }
        floats = [tile for tile in self._tiles.floats if tile not in wrong]
        eight_bit = [tile for tile in self._tiles.eight_bit if tile not in wrong]
        attention = {
            width: [tile for tile in some if (width, tile) not in wrong]
            for width, some in self._tiles.attention.items()
        }
        if not floats:
            raise DeviceError("their matrix products are wrong.")
        any_width = any(isinstance(t, PortableAttention) for t in attention[TIMED_WIDTHS[-1]])
        if not (all(attention.values()) and any_width):
            raise DeviceError("their attention is wrong.")
        return Candidates(floats, eight_bit if self._rounding.passes(trials) else [], attention)


def _worth_keeping(speeds: Sequence[Speed]) -> tuple[Speed, ...]:
    def best(eight_bit: bool) -> float:
        return max(speed.rate for speed in speeds if speed.tile.eight_bit == eight_bit)

    return tuple(each for each in speeds if each.rate >= _WORTH_KEEPING * best(each.tile.eight_bit))


class _Clock:
    """Times kernels at full size. They all read the same noise and write to the same buffer."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        pattern = np.random.default_rng(0).standard_normal(65537).astype(np.float16) / 8
        self._noise = trials.buffer(np.resize(pattern, _NOISE_BYTES // 2))
        self._out = trials.buffer(_OUT_BYTES)

    def speeds(self, tiles: Sequence[MatmulTile]) -> list[Speed]:
        """The tiles take turns, so that a clock that is still rising favours none of them."""
        trials = [self._product(tile, TIMED_DEPTH) for tile in tiles]
        warm = time.perf_counter() + _WARM_SECONDS
        curves = [list(_curve(trial)) for trial in trials]
        while time.perf_counter() < warm:
            trials[0].seconds(TIMED_GROUPS[len(curves[0]) - 1])
        for trial, curve in zip(trials, curves, strict=True):
            curve[:] = map(min, curve.copy(), map(trial.seconds, TIMED_GROUPS))
        return [self._speed(*each) for each in zip(tiles, trials, curves, strict=True)]

    def _speed(self, tile: MatmulTile, deep: Trial, curve: list[float]) -> Speed:
        pair, groups = [deep, self._product(tile, _SHALLOW_DEPTH)], TIMED_GROUPS[len(curve) - 1]
        long, short = _in_turns(pair, lambda trial: groups)
        a_number = max(long - short, long / 4) / (TIMED_DEPTH - _SHALLOW_DEPTH)
        curve[-1] = min(curve[-1], long)
        # Fewer workgroups never take longer; a reading that says so is noise.
        steady = tuple(min(curve[n:]) for n in range(len(curve)))
        return Speed(tile, steady, max(long / a_number - TIMED_DEPTH, 0.0))

    def ranked(
        self, tiles: Sequence[AttentionTile], width: int, rate: float
    ) -> tuple[AttentionTile, ...]:
        """Each does the same heads: as many as a GPU of that rate can in a few milliseconds."""
        queries, keys = (Value(rows, _COLUMNS, DType.F16) for rows in (_QUERIES, _KEYS))
        step = checks.plain_attention(queries.resized(_QUERIES), queries, keys, keys, width)
        all_heads = _COLUMNS // width
        heads = min(max(int(LONG_ENOUGH * rate / step.operations * all_heads), 1), all_heads)
        trials = [self._trial(dispatches.attention(step, tile)) for tile in tiles]
        seconds = _in_turns(trials, lambda trial: trial.dispatch.groups // all_heads * heads)
        return tuple(tiles[number] for number in np.argsort(seconds))

    def bandwidth(self) -> float:
        source = Value(_NOISE_BYTES // 2 // _COLUMNS, _COLUMNS, DType.F16)
        (copy,) = dispatches.assemble(
            Assemble(Value(source.rows, _COLUMNS), [Part(source.whole())])
        )
        (seconds,) = _in_turns([self._trial(copy)], lambda trial: copy.groups)
        return copy.traffic / seconds

    def _product(self, tile: MatmulTile, depth: int) -> Trial:
        rows = tile.rows * -(-TIMED_GROUPS[-1] * tile.columns // _COLUMNS)
        dtype = DType.I8 if tile.eight_bit else DType.F16
        x, w = (Value(count, depth, dtype).whole() for count in (rows, _COLUMNS))
        return self._trial(dispatches.product(Matmul(Value(rows, _COLUMNS, DType.F16), x, w), tile))

    def _trial(self, dispatch: Dispatch) -> Trial:
        read = {view.value: self._noise for view in dispatch.operands.values() if view}
        return Trial(self._trials, dispatch, self._out, read)


def _curve(trial: Trial) -> Iterator[float]:
    for groups in TIMED_GROUPS:
        yield (seconds := trial.seconds(groups))
        if seconds > 4 * LONG_ENOUGH:
            return


def _in_turns(trials: Sequence[Trial], groups: Callable[[Trial], int]) -> list[float]:
    """The best time of each."""
    rounds = [[trial.seconds(groups(trial)) for trial in trials] for _ in range(_ROUNDS)]
    return list(map(min, zip(*rounds, strict=True)))
