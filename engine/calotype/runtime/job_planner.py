"""Plans a job's stages together, and spends spare memory on kept weights and shortcuts."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import psutil

from calotype.compiler.executor import Executor
from calotype.compiler.planner import Planner, StagePlan
from calotype.gpu.executor import GpuExecutor
from calotype.runtime import job, ready_stages
from calotype.runtime.job import JobPlan, Shortcut, Stage

_BATCHING_RATE = 30e12  # operations a second; one small picture keeps a slower GPU busy

_Plans = tuple[StagePlan, ...]


class JobPlanner:
    """For one device. Any thread may call it."""

    def __init__(self, device: Executor, cpu: Executor) -> None:
        self._device, self._gpu = device, device if isinstance(device, GpuExecutor) else None
        self._planner, self._cpu_planner = Planner(device.target), Planner(cpu.target)
        self._lock = threading.Lock()

    def plan(self, stages: Sequence[Stage], budget: int, *, visiting: bool) -> JobPlan:
        ram = psutil.virtual_memory().available
        stages = [stage.without_shortcut() for stage in stages]
        with self._lock:
            kept = self._with_kept_weights(stages, budget, ram)
            plans = kept or tuple(self._usual_plan(stage, budget, ram) for stage in stages)
            for number, stage in enumerate(list(stages)):
                for shortcut in stage.shortcuts:
                    if wider := self._taking(shortcut, number, stages, plans, budget, bool(kept)):
                        stages[number], plans = stage.taking(shortcut), wider
                        break
        forecast = job.forecast(
            stages,
            plans,
            resident=list(self._device.resident),
            budget=budget,
            max_buffer=self._device.target.max_buffer,
            ram=ram,
            visiting=visiting,
        )
        planned = JobPlan(tuple(stages), plans, forecast, visiting)
        if self._gpu and not visiting and (lasting := ready_stages.lasting(stages, plans, budget)):
            forecast = ready_stages.counted(forecast, plans, set(self._gpu.programs))
            return replace(planned, forecast=forecast, lasting=lasting)
        return planned

    def _usual_plan(self, stage: Stage, budget: int, ram: int) -> StagePlan:
        if stage.on_cpu:
            return self._cpu_planner.plan(stage.graphs, ram, stage.tiling)
        return self._planner.plan(stage.graphs, budget, stage.tiling, stage.precision)

    def _with_kept_weights(self, stages: Sequence[Stage], budget: int, ram: int) -> _Plans:
        """None unless the whole job then still stays on the device at once."""
        plans = []
        for stage in stages if any(stage.repeats for stage in stages) else ():
            plan = (
                self._planner.with_kept_weights(stage.graphs, budget, stage.precision)
                if stage.repeats
                else self._usual_plan(stage, budget, ram)
            )
            if plan is None:
                return ()
            plans.append(plan)
        return tuple(plans) if ready_stages.lasting(stages, plans, budget) else ()

    def _taking(
        self,
        shortcut: Shortcut,
        number: int,
        stages: Sequence[Stage],
        plans: _Plans,
        budget: int,
        keeps_weights: bool,
    ) -> _Plans:
        """The plans if stage `number` takes it. None where the job would run in a slower way."""
        before, max_buffer = plans[number], self._device.target.max_buffer
        if before.tiled or before.total > budget:
            return ()
        is_fast = self._gpu and self._gpu.tuning.rate >= _BATCHING_RATE
        if shortcut.batches and (not is_fast or before.rounds_matmuls or before.streamed):
            return ()
        stage = stages[number].taking(shortcut)
        plan = (
            self._planner.with_kept_weights(stage.graphs, budget, stage.precision)
            if keeps_weights
            else self._planner.plan(stage.graphs, budget, "off", stage.precision)
        )
        if plan is None or plan.total > budget or plan.largest_buffer > max_buffer:
            return ()
        if (plan.streamed and not before.streamed) or (shortcut.batches and plan.rounds_matmuls):
            return ()
        wider = (*plans[:number], plan, *plans[number + 1 :])
        lasted, lasts = (ready_stages.lasting(stages, each, budget) for each in (plans, wider))
        return () if (keeps_weights or shortcut.batches) and lasted and not lasts else wider
