"""Keeps every stage of a job ready to run, where memory allows.

Entering a stage anew means allocating its buffers and binding each of its launches, while the GPU
waits. The runtime and the forecast follow the same rule here.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from calotype.compiler.layout import Layout
from calotype.compiler.planner import StagePlan
from calotype.reports import Forecast
from calotype.runtime.job import Stage

#: Its result is remembered, so the forecast cannot know whether it will run.
_OFTEN_SKIPPED = "text"


def lasting(stages: Sequence[Stage], plans: Sequence[StagePlan], budget: int) -> set[Layout]:
    """The layouts whose buffers outlive their stage: none, unless the whole job fits at once."""
    wants_little_memory = any(stage.on_cpu for stage in stages) or any(p.tiled for p in plans)
    if wants_little_memory or any(plan.streamed for plan in plans):
        return set()
    layouts = {
        layout
        for stage, plan in zip(stages, plans, strict=True)
        for layout in plan.layouts
        if stage.name != _OFTEN_SKIPPED
    }
    weights = sum(shard.nbytes for shard in {shard for plan in plans for shard in plan.shards})
    most = max((p.working + p.staging + sum(_beside(p, layouts)) for p in plans), default=0)
    return layouts if weights + most <= budget else set()


def counted(
    forecast: Forecast, plans: Sequence[StagePlan], kept: set[Layout], ready: Collection[Layout]
) -> Forecast:
    """With the buffers of `kept` added as they arise. Those of `ready` exist already."""
    held, rows = kept.intersection(ready), []
    for row, plan in zip(forecast.stages, plans, strict=True):
        working, staging = _beside(plan, held)
        rows.append(replace(row, working=row.working + working, staging=row.staging + staging))
        held |= kept.intersection(plan.layouts)
    peak = max((row.peak for row in rows), default=0)
    return replace(forecast, stages=tuple(rows), peak_bytes=peak)


def _beside(plan: StagePlan, held: set[Layout]) -> tuple[int, int]:
    """The working and staging bytes of other stages."""
    others = held.difference(plan.layouts)
    return sum(layout.working for layout in others), sum(layout.staging for layout in others)
