"""Plans jobs for one device and runs their graphs, whatever goes wrong on the way."""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
import psutil

from calotype.arrays import Floats, Shape
from calotype.compiler.executor import Arrays, DeviceLost, Executor, OutOfMemory, Stop
from calotype.compiler.layout import Layout
from calotype.compiler.planner import Planner, StagePlan
from calotype.cpu.executor import CpuExecutor
from calotype.errors import DeviceError, InputError
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.profiler import timed_launches
from calotype.graph.tensor import Graph
from calotype.reports import DeviceInfo, KernelTime, MemoryUse
from calotype.runtime import job
from calotype.runtime.devices import Kernels, OpenDevice, open_device
from calotype.runtime.job import JobPlan, Stage

_ATTEMPTS = 8
_SHRINK = 0.8  # of what a plan took, after one of its allocations failed
_LEAST_HEADROOM, _HEADROOM_SHARE = 384 << 20, 0.04
_BUDGET_GRAIN = 128 << 20  # free memory drifts, and plans should not follow it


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
        self._planner = Planner(self._executor.target)
        self._cpu = CpuExecutor()
        self._cpu_planner = Planner(self._cpu.target)
        self._planning = threading.Lock()
        self._ceiling = math.inf  # learned from failed allocations
        self._job: JobPlan | None = None
        self._entered: dict[bool, StagePlan] = {}  # by whether it is placed on the CPU
        self._selected = ""
        self._stop: Stop = lambda: False
        self._shapes: WeakKeyDictionary[Graph, dict[str, Shape]] = WeakKeyDictionary()
        self.stage_peaks: dict[str, int] = {}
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

    def plan(self, stages: Sequence[Stage]) -> JobPlan:
        budget, ram = self._budget(), psutil.virtual_memory().available
        with self._planning:
            plans = tuple(
                self._cpu_planner.plan(stage.graphs, ram, stage.tiling)
                if stage.on_cpu
                else self._planner.plan(stage.graphs, budget, stage.tiling, stage.precision)
                for stage in stages
            )
        forecast = job.forecast(
            stages,
            plans,
            resident=list(self._executor.resident),
            budget=budget,
            max_buffer=self._executor.target.max_buffer,
            ram=ram,
        )
        return JobPlan(tuple(stages), plans, forecast)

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

    def prepare(self, graph: Graph) -> None:
        self._persist(graph, None, {})

    def run(self, graph: Graph, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        results = {name: np.empty(t.shape, np.float32) for name, t in graph.outputs.items()}
        matrices = {name: array.reshape(-1, array.shape[-1]) for name, array in results.items()}
        self._check_shapes(graph, inputs)
        self._persist(graph, inputs, matrices)
        return results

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

    def unload(self) -> None:
        self._executor.unload(list(self._executor.resident))
        self._cpu.unload(())
        self._job, self._entered, self._ceiling = None, {}, math.inf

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
        if stale := job.unwanted(self._executor.resident, plan.plans):
            self._executor.unload(stale)
            self._entered.pop(False, None)

    def _persist(self, graph: Graph, inputs: Arrays | None, results: Arrays) -> None:
        """Latents live on the host, so after any failure the run can simply be repeated."""
        for attempt in range(1, _ATTEMPTS + 1):
            stages, number = self._locate(graph)
            try:
                if not self._device.is_healthy():  # since an error that ended an earlier job
                    raise DeviceLost(f"{self.info.name} stopped responding.")
                executor, layout = self._enter(number, graph)
                if inputs is not None:
                    executor.run(layout, inputs, results, self._stop)
            except (OutOfMemory, DeviceLost) as error:
                if attempt == _ATTEMPTS:
                    raise
                self._recover(error, stages, number)
            else:
                name = stages[number].name
                peak = self._executor.ledger.peak
                self.stage_peaks[name] = max(self.stage_peaks.get(name, 0), peak)
                return

    def _locate(self, graph: Graph) -> tuple[tuple[Stage, ...], int]:
        stages = self._job.stages if self._job else ()
        if holders := [number for number, stage in enumerate(stages) if graph in stage.graphs]:
            return stages, next(
                (n for n in holders if stages[n].name == self._selected), holders[0]
            )
        stages = (Stage(graph.name, [graph]),)
        self.begin(self.plan(stages), self._stop)
        return stages, 0

    def _enter(self, number: int, graph: Graph) -> tuple[Executor, Layout]:
        assert self._job is not None
        stage, plans = self._job.stages[number], self._job.plans
        plan = plans[number]
        executor = self._cpu if stage.on_cpu else self._executor
        if stage.on_cpu and False in self._entered:
            del self._entered[False]
            self._executor.unload(())
        evict = job.evictions(executor.resident, plans, number, self._job.forecast.budget)
        if evict or self._entered.get(stage.on_cpu) != plan:
            self._entered.pop(stage.on_cpu, None)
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
            self._reopen()
        self._executor.unload(list(self._executor.resident))
        self._cpu.unload(())
        plan = self.plan(stages)
        if plan.forecast.verdict == "cannot-run":
            # Nothing smaller exists, but the memory may have come free since.
            self._ceiling = ceiling
            plan = self.plan(stages)
        if plan.forecast.verdict == "cannot-run":
            raise DeviceError(plan.forecast.advice) from error
        self._adopt(plan)

    def _reopen(self) -> None:
        lost = self._device
        self._executor.close()
        self._device = open_device(*self._choice)
        self._planner = Planner(self._executor.target)
        outcome = "It was started again, and nothing is lost."
        if (self.info.name, self.path) != (lost.info.name, lost.path):
            outcome = (
                f"The job goes on with the {self.path} path on {self.info.name}, which is slower. "
                "Restart Calotype to try the GPU again."
            )
        self.incidents.append(f"{lost.info.name} stopped responding. {outcome}")

    def _check_shapes(self, graph: Graph, inputs: Arrays) -> None:
        if graph not in self._shapes:
            found = (tensor for tensor in graph.tensors() if tensor.op == "input")
            self._shapes[graph] = {tensor.attributes["name"]: tensor.shape for tensor in found}
        for name, shape in self._shapes[graph].items():
            if inputs[name].shape != shape:
                raise ValueError(f"{graph.name} takes {name} as {shape}, not {inputs[name].shape}")
