"""Measures the matmul tiles and the memory of an adapter, in a fraction of a second each."""

import time
from dataclasses import replace

import numpy as np

from calotype.formats.encodings import F16
from calotype.formats.tensors import computed
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.program import Launch
from calotype.gpu.tiles import MatmulTile, Speed, Tuning, matmul_tiles
from calotype.graph import ops
from calotype.graph.planner import Planner
from calotype.graph.tensor import Graph, Tensor, concat, weight

_DEPTH = 1024
_LONG_ENOUGH = 0.003  # seconds, against a timer and a submission that cost tenths of a millisecond
_BUDGET = 1 << 30


def untuned(device: Device) -> Tuning:
    """Cautious figures, for work that is too small to care."""
    tile = matmul_tiles(device.units, device.workgroup_bytes)[0]
    return Tuning(device.units, device.workgroup_bytes, (Speed(tile, 1e10, 4),), 1e9)


def tune(device: Device) -> Tuning:
    tiles = matmul_tiles(device.units, device.workgroup_bytes)
    if device.adapter.kind == "software":
        # Too slow to measure and never chosen for speed; the smallest tile compiles soonest.
        return replace(untuned(device), speeds=(Speed(tiles[-1], 1e10, 4),))
    speeds = tuple(_speed(device, tile) for tile in tiles)
    source = _matrix(4096, 4096)
    with _Timer(device, tiles[0], concat([source, source], 0)) as timer:
        launch = timer.launches[0]
        bandwidth = launch.dispatch.traffic / timer.seconds(launch, launch.groups)
    return Tuning(device.units, device.workgroup_bytes, speeds, bandwidth)


def _speed(device: Device, tile: MatmulTile) -> Speed:
    with _Timer(device, tile, ops.linear(_matrix(4096, _DEPTH), _matrix(4096, _DEPTH))) as timer:
        launch = timer.launches[0]
        alone = timer.seconds(launch, 1)
        # A slow GPU gets no more workgroups than it could finish one by one in a watchdog's time.
        groups = min(launch.groups, max(int(0.5 / alone), 1))
        each = timer.seconds(launch, groups) / groups
    # A workgroup on a full GPU takes about half as long again as it does alone.
    concurrent = max(round(1.5 * alone / each), 1)
    return Speed(tile, 2 * tile.rows * tile.columns * _DEPTH / each, concurrent)


def _matrix(rows: int, columns: int) -> Tensor:
    def values() -> np.ndarray:
        pattern = np.random.default_rng(0).standard_normal(65537).astype(np.float16) / 8
        return np.resize(pattern, (rows, columns))

    return weight(computed(("tuning", rows, columns), (rows, columns), values, F16))


class _Timer:
    """Binds a graph without running it, so that single launches can be timed."""

    def __init__(self, device: Device, tile: MatmulTile, tensor: Tensor) -> None:
        only = Tuning(device.units, device.workgroup_bytes, (Speed(tile, 1e18, 1),), 1e15)
        self._executor = GpuExecutor(device, only)
        self._graph = Graph("tuning", {"out": tensor.narrow(0, 0, 1)})

    def __enter__(self) -> "_Timer":
        plan = Planner(self._executor.target).plan([self._graph], _BUDGET)
        self._executor.enter(plan, (), lambda: False)
        (program,) = self._executor.programs.values()
        program.write_parameters()
        self.launches = [command for command in program.commands if isinstance(command, Launch)]
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.close()

    def seconds(self, launch: Launch, groups: int) -> float:
        stream = self._executor.stream

        def timed(repeats: int) -> float:
            start = time.perf_counter()
            for _ in range(repeats):
                stream.dispatch(launch.pipeline, launch.bindings, groups, 0.0)
            stream.finish()
            return (time.perf_counter() - start) / repeats

        with self._executor.device.faults():
            timed(1)
            repeats = min(max(int(4 * _LONG_ENOUGH / timed(1)), 1), 200)
            return min(timed(repeats) for _ in range(3))
