"""Times candidate kernels at full size."""

import bisect
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from calotype.compiler.steps import Assemble, AssemblyPart, DType, Value
from calotype.gpu import checks, dispatches
from calotype.gpu.attention import attention
from calotype.gpu.attention_tiles import AttentionTile
from calotype.gpu.matmul_tiles import MatmulTile
from calotype.gpu.matmuls import tiled_matmul
from calotype.gpu.shaders import Dispatch
from calotype.gpu.tiles import TIMED_DEPTH, TIMED_WAVES, Speed
from calotype.gpu.trials import LONG_ENOUGH, Trial, Trials

_WARM_SECONDS = 1.0  # a GPU that has idled takes about this long to raise its clock
_WARMING_GROUPS = 128
_ROUNDS = 3
_SHALLOW_DEPTH = 256
_COLUMNS = 4096
_LARGEST_WAVE = 256
_SECOND_WAVE = 1.6  # times as long as one workgroup takes
_NOISE_BYTES, _OUT_BYTES = 40 << 20, 128 << 20
#: Heads, queries and keys by head width, like the layers that have such heads.
_ATTENTIONS = {40: (16, 4096, 2048), 64: (40, 1024, 1024), 128: (24, 4096, 2048)}
_WIDE_ATTENTION = 4, 4096, 1024


class Clock:
    """Every kernel reads the same noise and writes to the same buffer."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        pattern = np.random.default_rng(0).standard_normal(65537).astype(np.float16) / 8
        self._noise = trials.buffer(np.resize(pattern, _NOISE_BYTES // 2))
        self._out = trials.buffer(_OUT_BYTES)

    def speeds(self, tiles: Sequence[MatmulTile]) -> list[Speed]:
        """The tiles take turns, so that a change in the GPU's clock favours none of them."""
        trials = [self._matmul(tile, TIMED_DEPTH) for tile in tiles]
        warm = time.perf_counter() + _WARM_SECONDS
        while time.perf_counter() < warm:
            trials[0].seconds(_WARMING_GROUPS)
        wave = _wave(trials[0])
        first, second = ([list(_curve(trial, wave)) for trial in trials] for _ in range(2))
        curves = [list(map(min, *pair)) for pair in zip(first, second, strict=True)]
        return [self._speed(*each, wave) for each in zip(tiles, trials, curves, strict=True)]

    def _speed(self, tile: MatmulTile, deep: Trial, curve: list[float], wave: int) -> Speed:
        pair = [deep, self._matmul(tile, _SHALLOW_DEPTH)]
        long, short = _in_turns(pair, lambda trial: wave * len(curve))
        a_number = max(long - short, long / 4) / (TIMED_DEPTH - _SHALLOW_DEPTH)
        curve[-1] = min(curve[-1], long)
        # Fewer workgroups never take longer; a reading that says so is noise.
        deeper = 9 / 8 if tile.patch else 1  # see `_matmul`
        steady = tuple(min(curve[n:]) / deeper for n in range(len(curve)))
        return Speed(tile, wave, steady, max(long / a_number - TIMED_DEPTH, 0.0))

    def ranked(
        self, tiles: Sequence[AttentionTile], width: int, rate: float
    ) -> tuple[AttentionTile, ...]:
        """Each does the same heads: as many as a GPU of that rate can in a few milliseconds."""
        heads, *rows = _ATTENTIONS.get(width, _WIDE_ATTENTION)
        queries, keys = (Value(count, heads * width, DType.F16) for count in rows)
        step = checks.plain_attention(queries, keys, keys, width)
        timed = min(max(int(LONG_ENOUGH * rate / step.operations * heads), 1), heads)
        trials = [self._trial(attention(step, tile)) for tile in tiles]
        seconds = _in_turns(trials, lambda trial: trial.dispatch.groups // heads * timed)
        return tuple(tiles[number] for number in np.argsort(seconds))

    def bandwidth(self) -> float:
        source = Value(_NOISE_BYTES // 2 // _COLUMNS, _COLUMNS, DType.F16)
        step = Assemble(source.resized(source.rows), [AssemblyPart(source.whole())])
        (copy,) = dispatches.assemble(step)
        (seconds,) = _in_turns([self._trial(copy)], lambda trial: copy.groups)
        return copy.traffic / seconds

    def _matmul(self, tile: MatmulTile, depth: int) -> Trial:
        """A patch has nine taps, each of an eighth of the depth."""
        rows = tile.rows * -(-TIMED_WAVES * _LARGEST_WAVE * tile.columns // _COLUMNS)
        dtype = DType.I8 if tile.eight_bit else DType.F16
        channels, taps, width = (
            (depth // 8, 9, tile.shape.rows) if tile.shape and tile.patch else (depth, 1, 0)
        )
        x, w = Value(rows, channels, dtype), Value(_COLUMNS, taps * channels, dtype)
        step = checks.biased_matmul(x, w, Value(1, _COLUMNS, DType.F16), width)
        return self._trial(tiled_matmul(step, tile))

    def _trial(self, dispatch: Dispatch) -> Trial:
        read = {view.value: self._noise for view in dispatch.operands.values() if view}
        return Trial(self._trials, dispatch.specialised(), self._out, read)


def _wave(trial: Trial) -> int:
    """The most workgroups that take hardly longer than one. WebGPU does not tell."""
    limit = _SECOND_WAVE * min(trial.seconds(1), trial.seconds(1))

    def is_too_many(groups: int) -> bool:
        return trial.seconds(groups) > limit and trial.seconds(groups) > limit

    return 1 + bisect.bisect(range(2, _LARGEST_WAVE + 1), False, key=is_too_many)


def _curve(trial: Trial, wave: int) -> Iterator[float]:
    for waves in range(1, TIMED_WAVES + 1):
        yield (seconds := trial.seconds(waves * wave))
        if seconds > 4 * LONG_ENOUGH:
            return


def _in_turns(trials: Sequence[Trial], groups: Callable[[Trial], int]) -> list[float]:
    """The best time of each."""
    rounds = [[trial.seconds(groups(trial)) for trial in trials] for _ in range(_ROUNDS)]
    return list(map(min, zip(*rounds, strict=True)))
