"""Keeps every stage of a job ready to run, where memory allows.

Entering a stage anew means allocating its buffers and binding each of its launches, while the GPU
waits. The runtime and the forecast follow the same rule here.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from calotype.compiler.layout import TRANSFER_BUFFERS, MemoryLayout
from calotype.compiler.planner import StagePlan
from calotype.events import Forecast
from calotype.runtime.job import Stage


def lasting(stages: Sequence[Stage], plans: Sequence[StagePlan], budget: int) -> set[MemoryLayout]:
    """The layouts whose buffers outlive their stage: all if the whole job fits at once, or none."""
    wants_little_memory = any(stage.on_cpu for stage in stages) or any(p.tiled for p in plans)
    if wants_little_memory or any(plan.streamed for plan in plans):
        return set()
    layouts = {layout for plan in plans for layout in plan.layouts}
    weights = sum(shard.nbytes for shard in {shard for plan in plans for shard in plan.shards})
    return layouts if weights + sum(_working_and_staging(layouts, plans)) <= budget else set()


def counted(
    forecast: Forecast, plans: Sequence[StagePlan], ready: Collection[MemoryLayout]
) -> Forecast:
    """For a job whose buffers last. Those of the layouts in `ready` exist already."""
    held = {layout for plan in plans for layout in plan.layouts if layout in ready}
    rows = []
    for row, plan in zip(forecast.stages, plans, strict=True):
        held.update(plan.layouts)
        working, staging = _working_and_staging(held, plans)
        rows.append(replace(row, working=working, staging=staging))
    return replace(forecast, stages=tuple(rows), peak_bytes=max(row.peak for row in rows))


def _working_and_staging(held: set[MemoryLayout], plans: Sequence[StagePlan]) -> tuple[int, int]:
    """All stages share the largest transfer buffers."""
    transfers = TRANSFER_BUFFERS * max((plan.transfer_piece for plan in plans), default=0)
    return sum(each.working for each in held), transfers + sum(each.staging for each in held)
