"""Runs the graphs of planned jobs on one device, whatever goes wrong on the way."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import psutil

from calotype.compiler.executor import Arrays, DeviceLost, Executor, OutOfMemory, Stop
from calotype.compiler.layout import MemoryLayout
from calotype.compiler.planner import StagePlan
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError, InputError, Message, Remedy
from calotype.events import DeviceInfo, Forecast, KernelTime, MemoryEvent, MemoryUse
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.pixels import PixelBytes
from calotype.gpu.profiler import timed_launches
from calotype.graph.tensor import Graph, Op
from calotype.images.pixels import to_bytes
from calotype.runtime import job, records
from calotype.runtime.devices import Kernels, OpenDevice, open_device
from calotype.runtime.job import JobPlan, ShortcutLost, Stage
from calotype.runtime.job_planner import JobPlanner
from calotype.runtime.paths import GpuPath
from calotype.system.arrays import Bytes, Floats, Shape
from calotype.system.tasks import cancellable

Result = TypeVar("Result")

_ATTEMPTS = 12
_MOST_RESETS = 3  # in a row, before the path is given up
_SHRINK = 0.8  # of what a plan took, after one of its allocations failed
_LEAST_HEADROOM, _HEADROOM_SHARE = 384 << 20, 0.04
_BUDGET_GRAIN = 128 << 20  # free memory drifts, and plans should not follow it

_log = logging.getLogger(__name__)


class Runtime:
    """One thread drives it; `usage` and `plan` may be called from any."""

    def __init__(
        self,
        device: Literal["auto", "cpu", "gpu"] | int = "auto",
        kernels: Kernels = "auto",
        memory: int | None = None,
        max_buffer: int | None = None,
    ) -> None:
        self._choice = device, kernels, max_buffer
        self._memory = memory
        self._device: OpenDevice = open_device(*self._choice)
        self._cpu = CpuExecutor()
        self._planner = JobPlanner(self._executor, self._cpu)
        self._ceiling = math.inf  # learned from failed allocations
        self._job: JobPlan | None = None
        self._entered: dict[bool, StagePlan] = {}  # by whether it is placed on the CPU
        self._selected = ""
        self._stop: Stop = lambda: False
        self._shapes: WeakKeyDictionary[Graph, dict[str, Shape]] = WeakKeyDictionary()
        self.stage_peaks: dict[str, int] = {}
        self.entries = 0  # into stages; each loses what a graph had cached on the device
        self.incidents: list[str] = []  # for whoever runs the job to take and tell

    @property
    def _executor(self) -> Executor:
        return self._device.executor

    @property
    def info(self) -> DeviceInfo:
        return self._device.info

    @property
    def path(self) -> str:
        return self._device.path

    @property
    def notices(self) -> list[str]:
        return self._device.notices

    @property
    def peak_bytes(self) -> int:
        return max(self.stage_peaks.values(), default=0)

    def usage(self) -> MemoryUse:
        ledger = self._executor.ledger
        total = self.info.total_bytes
        return MemoryUse(
            weights=ledger.held["weights"],
            working=ledger.held["working"],
            staging=ledger.held["staging"],
            other_programs=max(total - self._device.free_bytes() - ledger.total, 0),
            device_total=total,
            ram=psutil.Process().memory_info().rss,
        )

    def memory_event(self, forecast: Forecast) -> MemoryEvent:
        return MemoryEvent(self.usage(), forecast, self.peak_bytes, dict(self.stage_peaks))

    def plan(self, stages: Sequence[Stage], *, visiting: bool = False) -> JobPlan:
        """A `visiting` job evicts no more of the last one's weights than it must."""
        return self._planner.plan(stages, self._budget(), visiting=visiting)

    def begin(self, plan: JobPlan, cancelled: Stop = lambda: False) -> None:
        if plan.forecast.verdict == "cannot-run":
            raise InputError(plan.forecast.advice)
        self._adopt(plan)
        self._stop, self._selected, self.stage_peaks = cancelled, "", {}
        self._executor.start_job()
        self._cpu.start_job()

    def select(self, stage_name: str) -> None:
        """Says which stage is meant, where a graph stands in several."""
        self._selected = stage_name

    def holds(self, graph: Graph) -> bool:
        """Whether the job is planned with it."""
        return any(graph in stage.graphs for stage in (self._job.stages if self._job else ()))

    def prepare(self, graph: Graph) -> None:
        self._retrying(graph, lambda executor, layout: None)

    def run(self, graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        results = {name: np.empty(t.shape, np.float32) for name, t in graph.outputs.items()}
        matrices = {name: array.reshape(-1, array.shape[-1]) for name, array in results.items()}
        self._check_shapes(graph, inputs)
        self._retrying(
            graph, lambda executor, layout: executor.run(layout, inputs, matrices, self._stop)
        )
        return results

    def run_to_bytes(
        self, graph: Graph, inputs: Mapping[str, Floats], *, signed: bool = False
    ) -> Bytes | None:
        """The only output as pixels; None if a number is not finite.

        Its numbers run from 0 to 1, or from -1 if they are `signed`.
        """
        ((name, output),) = graph.outputs.items()
        scale, shift = (0.5, 0.5) if signed else (1.0, 0.0)

        def pixels_from(executor: Executor, layout: MemoryLayout) -> Bytes | None:
            if isinstance(executor, GpuExecutor):
                pixels = PixelBytes(output.rows, output.channels, scale, shift)
                executor.run(layout, inputs, {name: pixels}, self._stop)
                return pixels.values
            values = np.empty((output.rows, output.channels), np.float32)
            executor.run(layout, inputs, {name: values}, self._stop)
            return to_bytes(values * scale + shift) if np.isfinite(values).all() else None

        self._check_shapes(graph, inputs)
        pixels = self._retrying(graph, pixels_from)
        return None if pixels is None else pixels.reshape(output.shape)

    def profile(self, graph: Graph) -> list[KernelTime]:
        """The launches of a graph that has just run. The numpy path has none."""
        executor, layout = self._enter(self._locate(graph)[1], graph)
        if not isinstance(executor, GpuExecutor):
            return []
        timings = []
        for launch, seconds in timed_launches(executor.programs[layout], executor.stream):
            dispatch, share = launch.dispatch, launch.groups / launch.dispatch.groups
            amounts = dispatch.operations * share, dispatch.traffic * share
            timings.append(KernelTime(str(dispatch.kernel), dispatch.sizes, seconds, *amounts))
        return timings

    def release(self) -> None:
        """Frees the device's memory. A job that is under way loads again what it needs."""
        self._executor.unload(list(self._executor.resident))
        self._entered.clear()

    def unload(self) -> None:
        self.release()
        self._cpu.unload(())
        if isinstance(gpu := self._executor, GpuExecutor):
            gpu.expect((), ())
        self._job, self._ceiling = None, math.inf

    def close(self) -> None:
        self.unload()
        self._executor.close()

    def _budget(self) -> int:
        free = self._device.free_bytes() + self._executor.ledger.total
        headroom = min(max(_LEAST_HEADROOM, int(free * _HEADROOM_SHARE)), free // 2)
        available = max((free - headroom) // _BUDGET_GRAIN, 1) * _BUDGET_GRAIN
        return int(min(available, self._memory or math.inf, self._ceiling))

    def _adopt(self, plan: JobPlan) -> None:
        self._job = plan
        if isinstance(gpu := self._executor, GpuExecutor):
            if plan.lasting or gpu.lasting:  # so that entering any stage frees what is not wanted
                self._entered.pop(False, None)
            gpu.expect(plan.plans, plan.lasting)
            if not plan.visiting and (stale := job.unwanted(gpu.resident, plan.plans)):
                gpu.evict(stale)
                self._entered.pop(False, None)

    def _retrying(self, graph: Graph, work: Callable[[Executor, MemoryLayout], Result]) -> Result:
        """Latents live on the host, so after any failure the work can simply be repeated."""
        resets: Counter[GpuPath | None] = Counter()
        attempts_left = _ATTEMPTS
        while True:
            stages, number = self._locate(graph)
            try:
                if not self._device.is_healthy():  # since an error that ended an earlier job
                    raise DeviceLost(f"{self.info.name} stopped responding.")
                with self._device.watched():
                    result = work(*self._enter(number, graph))
            except (OutOfMemory, DeviceLost) as error:
                _log.warning("In the %s stage: %s", stages[number].name, error)
                if not (attempts_left := attempts_left - 1):
                    raise
                path = self._device.gpu_path
                resets[path] += isinstance(error, DeviceLost)
                if path and resets[path] == _MOST_RESETS:
                    records.avoid(path.subject, f"the driver reset {_MOST_RESETS} times in a row.")
                self._recover(error, stages, number)
                if not self.holds(graph):
                    raise ShortcutLost from error
            else:
                name = stages[number].name
                peak = self._executor.ledger.peak
                self.stage_peaks[name] = max(self.stage_peaks.get(name, 0), peak)
                return result

    def _locate(self, graph: Graph) -> tuple[tuple[Stage, ...], int]:
        stages = self._job.stages if self._job else ()
        if holders := [number for number, stage in enumerate(stages) if graph in stage.graphs]:
            return stages, next(
                (n for n in holders if stages[n].name == self._selected), holders[0]
            )
        stages = (Stage(graph.name, [graph]),)
        self.begin(self.plan(stages), self._stop)
        return stages, 0

    def _enter(self, number: int, graph: Graph) -> tuple[Executor, MemoryLayout]:
        assert self._job is not None
        stage, plans = self._job.stages[number], self._job.plans
        plan = plans[number]
        executor = self._cpu if stage.on_cpu else self._executor
        if stage.on_cpu and False in self._entered:
            del self._entered[False]
            self._executor.unload(())
        entered, budget = self._entered.get(stage.on_cpu), self._job.forecast.budget
        evict = () if entered is plan else job.evictions(executor.resident, plans, number, budget)
        if evict or (entered is not plan and entered != plan):
            self._entered.pop(stage.on_cpu, None)
            if isinstance(executor, GpuExecutor):
                executor.catch_up(plans[:number], self._stop)
            self.entries += 1
            executor.enter(plan, evict, self._stop)
        self._entered[stage.on_cpu] = plan
        self._executor.ledger.peak = self._executor.ledger.total
        return executor, plan.layouts[list(stage.graphs).index(graph)]

    def _recover(self, error: DeviceError, stages: tuple[Stage, ...], number: int) -> None:
        assert self._job is not None
        self._entered.clear()
        ceiling = self._ceiling
        if isinstance(error, OutOfMemory) and not stages[number].on_cpu:
            self._ceiling = self._job.forecast.stages[number].peak * _SHRINK
        if isinstance(error, DeviceLost) or not self._device.is_healthy():
            self._reopen(error)
        self.release()
        self._cpu.unload(())
        plan = self.plan(stages)
        if plan.forecast.verdict == "cannot-run":
            # Nothing smaller exists, but the memory may have come free since.
            self._ceiling = ceiling
            plan = self.plan(stages)
        if plan.forecast.verdict == "cannot-run":
            raise DeviceError(plan.forecast.advice) from error
        self._adopt(plan)

    def _reopen(self, error: DeviceError) -> None:
        lost = self._device
        self._executor.close()
        with cancellable(self._stop):  # another path may need its first try
            self._device = open_device(*self._choice)
        self._planner = JobPlanner(self._executor, self._cpu)
        cause = str(error) or f"{lost.info.name} stopped responding."
        if self._device.gpu_path == lost.gpu_path:
            self.incidents.append(f"{cause} It was started again, and nothing is lost.")
        else:
            outcome = f"The job goes on with the {self.path} path on {self.info.name}."
            self.incidents.append(Message(f"{cause} {outcome}", Remedy.RETRY_GPU))

    def _check_shapes(self, graph: Graph, inputs: Arrays) -> None:
        if graph not in self._shapes:
            found = (tensor for tensor in graph.tensors() if tensor.op is Op.INPUT)
            self._shapes[graph] = {tensor.attributes["name"]: tensor.shape for tensor in found}
        for name, shape in self._shapes[graph].items():
            if inputs[name].shape != shape:
                raise ValueError(f"{graph.name} takes {name} as {shape}, not {inputs[name].shape}")
