"""Measures the matmul tiles and the memory of an adapter, in about two seconds."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.program import Launch
from calotype.gpu.tiles import TIMED_DEPTH, TIMED_GROUPS, MatmulTile, Speed, Tuning, matmul_tiles
from calotype.graph import ops
from calotype.graph.planner import Planner
from calotype.graph.tensor import Graph, Tensor, weight

_LONG_ENOUGH = 0.004  # seconds, against a submission that costs tenths of a millisecond
_WARM_SECONDS = 1.2  # a GPU that has idled takes about this long to raise its clock
_ROUNDS = 2
_COLUMNS = 4096


def assuming(device: Device, tile: MatmulTile, seconds: float, bandwidth: float) -> Tuning:
    return Tuning(device.units, device.workgroup_bytes, (Speed(tile, (seconds,)),), bandwidth)


def untuned(device: Device) -> Tuning:
    """The smallest tile, which compiles soonest, at the pace of a software GPU."""
    tile = matmul_tiles(device.units, device.workgroup_bytes)[-1]
    operations = 2 * tile.rows * tile.columns * TIMED_DEPTH * TIMED_GROUPS[0]
    return assuming(device, tile, operations / 2e9, 5e8)


def tune(device: Device) -> Tuning:
    if device.adapter.kind == "software":
        return untuned(device)
    tiles = matmul_tiles(device.units, device.workgroup_bytes)
    speeds = _speeds(device, tiles)
    with _bound(device, tiles[0], _matrix(8192, _COLUMNS) + 1.0) as timer:
        groups = timer.launch.groups
        bandwidth = timer.launch.dispatch.traffic / min(map(timer.seconds, [groups] * _ROUNDS))
    return Tuning(device.units, device.workgroup_bytes, speeds, bandwidth)


def _speeds(device: Device, tiles: list[MatmulTile]) -> tuple[Speed, ...]:
    """The tiles take turns, so that a clock that is still rising favours none of them."""
    with ExitStack() as bound:
        timers = [bound.enter_context(_bound(device, tile, _product(tile))) for tile in tiles]
        warm = time.perf_counter() + _WARM_SECONDS
        curves = [list(_curve(timer)) for timer in timers]
        while time.perf_counter() < warm:
            timers[0].seconds(TIMED_GROUPS[len(curves[0]) - 1])
        for _ in range(_ROUNDS):
            for timer, curve in zip(timers, curves, strict=True):
                curve[:] = map(min, curve.copy(), map(timer.seconds, TIMED_GROUPS))
    # Fewer workgroups never take longer; a reading that says so is noise.
    steady = (tuple(min(curve[n:]) for n in range(len(curve))) for curve in curves)
    return tuple(map(Speed, tiles, steady))


def _curve(timer: "_Timer") -> Iterator[float]:
    for groups in TIMED_GROUPS:
        yield (seconds := timer.seconds(groups))
        if seconds > 4 * _LONG_ENOUGH:
            return


def _product(tile: MatmulTile) -> Tensor:
    rows = tile.rows * -(-TIMED_GROUPS[-1] * tile.columns // _COLUMNS)
    return ops.linear(_matrix(rows, TIMED_DEPTH), _matrix(_COLUMNS, TIMED_DEPTH))


def _matrix(rows: int, columns: int) -> Tensor:
    def values() -> NDArray[Any]:
        pattern = np.random.default_rng(0).standard_normal(65537).astype(np.float16) / 8
        return np.resize(pattern, (rows, columns))

    return weight(computed(("tuning", rows, columns), (rows, columns), values, F16))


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
        start = time.perf_counter()
        for _ in range(repeats):
            self._stream.dispatch(self.launch.pipeline, self.launch.bindings, groups, 0.0)
        self._stream.finish()
        return (time.perf_counter() - start) / repeats


@contextmanager
def _bound(device: Device, tile: MatmulTile, tensor: Tensor) -> Iterator[_Timer]:
    # Assumed to be so fast that no dispatch is cut and no sum is split.
    executor = GpuExecutor(device, assuming(device, tile, 1e-15, 1e15))
    graph = Graph("tuning", {"out": tensor.narrow(0, 0, 1)})
    with closing(executor), device.faults():
        executor.enter(Planner(executor.target).plan([graph], 1 << 30), (), lambda: False)
        yield _Timer(executor)
