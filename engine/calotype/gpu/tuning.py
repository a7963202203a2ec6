"""Times the candidate tiles and the memory of an adapter, in about two seconds."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.planner import Planner
from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.program import Launch
from calotype.gpu.tiles import (
    TIMED_DEPTH,
    TIMED_GROUPS,
    TIMED_WIDTHS,
    MatmulTile,
    Speed,
    Tuning,
    attention_tiles,
    matmul_tiles,
)
from calotype.graph import ops
from calotype.graph.tensor import Graph, Tensor, weight

_LONG_ENOUGH = 0.004  # seconds, against a submission that costs tenths of a millisecond
_WARM_SECONDS = 1.2  # a GPU that has idled takes about this long to raise its clock
_ROUNDS = 2
_COLUMNS = 4096
_HEADS, _QUERIES, _KEYS = 32, 4096, 1024


def assuming(device: Device, tile: MatmulTile, seconds: float, bandwidth: float) -> Tuning:
    return Tuning(device.units, device.workgroup_bytes, (Speed(tile, (seconds,)),), bandwidth)


def untuned(device: Device) -> Tuning:
    """The smallest tiles, which compile soonest, at the pace of a software GPU."""
    tile = matmul_tiles(device.units, device.workgroup_bytes)[-1]
    operations = 2 * tile.rows * tile.columns * TIMED_DEPTH * TIMED_GROUPS[0]
    return assuming(device, tile, operations / 2e9, 5e8)


class Tuner:
    """Its kernels start compiling at once, so that other work can go on before `measure`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        tiles = matmul_tiles(device.units, device.workgroup_bytes)
        # Assumed to be so fast that no dispatch is cut and no sum is split.
        fast = [assuming(device, tile, 1e-15, 1e15) for tile in tiles]
        self._products = {
            tile: _Trial(device, tuning, _product(tile))
            for tile, tuning in zip(tiles, fast, strict=True)
        }
        self._copy = _Trial(device, fast[0], _matrix(8192, _COLUMNS) + 1.0)
        self._attentions = {
            width: [
                _Trial(device, replace(fast[0], attention={width: number}), _attention(width))
                for number in range(len(candidates))
            ]
            for width in TIMED_WIDTHS
            if len(candidates := attention_tiles(device.units, device.workgroup_bytes, width)) > 1
        }

    def measure(self) -> Tuning:
        tuning = replace(untuned(self._device), speeds=self._speeds())
        with self._copy.bound() as copy:
            seconds = min(copy.seconds(copy.launch.groups) for _ in range(_ROUNDS))
        winners = {width: _fastest(some, tuning.rate) for width, some in self._attentions.items()}
        return replace(tuning, bandwidth=copy.launch.dispatch.traffic / seconds, attention=winners)

    def _speeds(self) -> tuple[Speed, ...]:
        """The tiles take turns, so that a clock that is still rising favours none of them."""
        with ExitStack() as bound:
            timers = [bound.enter_context(trial.bound()) for trial in self._products.values()]
            warm = time.perf_counter() + _WARM_SECONDS
            curves = [list(_curve(timer)) for timer in timers]
            while time.perf_counter() < warm:
                timers[0].seconds(TIMED_GROUPS[len(curves[0]) - 1])
            for _ in range(_ROUNDS):
                for timer, curve in zip(timers, curves, strict=True):
                    curve[:] = map(min, curve.copy(), map(timer.seconds, TIMED_GROUPS))
        # Fewer workgroups never take longer; a reading that says so is noise.
        steady = (tuple(min(curve[n:]) for n in range(len(curve))) for curve in curves)
        return tuple(map(Speed, self._products, steady))


def _curve(timer: "_Timer") -> Iterator[float]:
    for groups in TIMED_GROUPS:
        yield (seconds := timer.seconds(groups))
        if seconds > 4 * _LONG_ENOUGH:
            return


def _fastest(trials: list["_Trial"], rate: float) -> int:
    """Each does the same whole heads: as many as a GPU of that rate can in a few milliseconds."""
    with ExitStack() as bound:
        timers = [bound.enter_context(trial.bound()) for trial in trials]
        a_head = timers[0].launch.dispatch.operations / _HEADS / rate
        heads = min(max(int(_LONG_ENOUGH / a_head), 1), _HEADS)
        rounds = [
            [timer.seconds(timer.launch.groups // _HEADS * heads) for timer in timers]
            for _ in range(_ROUNDS + 1)
        ]
    return int(np.min(rounds, axis=0).argmin())


def _product(tile: MatmulTile) -> Tensor:
    rows = tile.rows * -(-TIMED_GROUPS[-1] * tile.columns // _COLUMNS)
    return ops.linear(_matrix(rows, TIMED_DEPTH), _matrix(_COLUMNS, TIMED_DEPTH))


def _attention(width: int) -> Tensor:
    columns = _HEADS * width
    queries, keys = (_matrix(n, columns).reshape(1, n, columns) for n in (_QUERIES, _KEYS))
    return ops.attention(queries, keys, keys, _HEADS).reshape(_QUERIES, columns)


def _matrix(rows: int, columns: int) -> Tensor:
    def values() -> NDArray[Any]:
        pattern = np.random.default_rng(0).standard_normal(65537).astype(np.float16) / 8
        return np.resize(pattern, (rows, columns))

    return weight(computed(("tuning", rows, columns), (rows, columns), values, F16))


class _Trial:
    """The first launch of what computes a tensor."""

    def __init__(self, device: Device, tuning: Tuning, tensor: Tensor) -> None:
        self._executor = GpuExecutor(device, tuning)
        graph = Graph("tuning", {"out": tensor.narrow(0, 0, 1)})
        self._plan = Planner(self._executor.target).plan([graph], 1 << 30)
        first, *_ = self._executor.launches(self._plan.layouts[0].schedule).values()
        with device.faults():
            device.request(first[0].dispatch)

    @contextmanager
    def bound(self) -> Iterator["_Timer"]:
        with closing(self._executor), self._executor.device.faults():
            self._executor.enter(self._plan, (), lambda: False)
            yield _Timer(self._executor)


class _Timer:
    """Times the first launch of an executor's only program."""

    def __init__(self, executor: GpuExecutor) -> None:
        (program,) = executor.programs.values()
        program.write_parameters()
        self.launch = next(each for each in program.commands if isinstance(each, Launch))
        self._stream = executor.stream

    def seconds(self, groups: int) -> float:
        once = self._repeated(groups, 1)
        repeats = min(int(_LONG_ENOUGH / once), 100)
        return min(once, self._repeated(groups, repeats)) if repeats > 1 else once

    def _repeated(self, groups: int, repeats: int) -> float:
        """Recorded before the clock starts: Python takes as long as a small launch does."""
        recording = self._stream.encoder().begin_compute_pass()
        recording.set_pipeline(self.launch.pipeline)
        recording.set_bind_group(0, self.launch.bindings)
        for _ in range(repeats):
            recording.dispatch_workgroups(groups)
        recording.end()
        start = time.perf_counter()
        self._stream.finish()
        return (time.perf_counter() - start) / repeats
