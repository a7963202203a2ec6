"""Measures the matmul tiles and the memory of an adapter, in about a second."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
_ROUNDS = 3  # the first also brings the GPU's clock up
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
    speeds = tuple(_speed(device, tile) for tile in tiles)
    with _bound(device, tiles[0], _matrix(8192, _COLUMNS) + 1.0) as timer:
        groups = timer.launch.groups
        bandwidth = timer.launch.dispatch.traffic / min(map(timer.seconds, [groups] * _ROUNDS))
    return Tuning(device.units, device.workgroup_bytes, speeds, bandwidth)


def _speed(device: Device, tile: MatmulTile) -> Speed:
    rows = tile.rows * -(-TIMED_GROUPS[-1] * tile.columns // _COLUMNS)
    product = ops.linear(_matrix(rows, TIMED_DEPTH), _matrix(_COLUMNS, TIMED_DEPTH))
    with _bound(device, tile, product) as timer:
        seconds: list[float] = []
        for groups in TIMED_GROUPS:
            seconds.append(timer.seconds(groups))
            if seconds[-1] > 4 * _LONG_ENOUGH:
                break
        for _ in range(1, _ROUNDS):
            seconds = list(map(min, seconds, map(timer.seconds, TIMED_GROUPS)))
    # Fewer workgroups never take longer; a reading that says so is noise.
    return Speed(tile, tuple(min(seconds[number:]) for number in range(len(seconds))))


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
