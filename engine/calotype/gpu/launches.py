"""Dispatches cut into launches, and the share of the weights that each launch prefetches."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from calotype.compiler.layout import MemoryLayout
from calotype.compiler.placement import ALIGNMENT
from calotype.compiler.prefetch import PAGES, PrefetchChunk
from calotype.compiler.schedule import Schedule
from calotype.compiler.steps import Attention, Matmul, Step, round_up
from calotype.gpu.attention_tiles import AttentionTile
from calotype.gpu.dispatches import dispatches
from calotype.gpu.matmul_tiles import MatmulTile
from calotype.gpu.shaders import Dispatch
from calotype.gpu.stream import SUBMISSION_SECONDS
from calotype.gpu.tiles import Tuning
from calotype.system.tasks import check_cancelled

#: Threads that copy. Fewer do not fill the bus, and more can cost the matmul another wave.
_PREFETCH_THREADS = 1024
#: A launch prefetches from one chunk. It leaves a remainder below this to a shorter launch.
_LEAST_SHARE = 0.7
_FEWEST_GROUPS, _MOST_GROUPS = 4, 65535 - _PREFETCH_THREADS
_MOST_KEPT = 8192  # launches of a schedule that may never run


class Prefetch(NamedTuple):
    """A range of a chunk's bytes."""

    chunk: PrefetchChunk
    start: int
    stop: int


class Launch(NamedTuple):
    """A range of one dispatch's workgroups."""

    dispatch: Dispatch
    first_group: int
    groups: int
    seconds: float
    prefetch: Prefetch | None = None
    pipeline: Any = None
    bindings: Any = None


Launches = dict[Step, list[Launch]]
#: With its seconds, and as many workgroups as a submission has time for, however slow the GPU.
_Paced = tuple[Dispatch, float, int]


class LaunchPlanner:
    """A plan counts a schedule's launches and a program binds them, so they are kept meanwhile."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self.known: WeakKeyDictionary[Schedule, Launches] = WeakKeyDictionary()

    def of(self, schedule: Schedule) -> Launches:
        if schedule not in self.known:
            self.known[schedule] = {step: _launches(paced) for step, paced in self._paced(schedule)}
        return self.known[schedule]

    def count(self, schedule: Schedule) -> int:
        """Without making them if they are many: a slow GPU has millions."""
        count, found = 0, {}
        for step, paced in self._paced(schedule):
            check_cancelled()
            for dispatch, _, length in paced:
                count += -(-dispatch.groups // length)
            if count <= _MOST_KEPT:
                found[step] = _launches(paced)
        if count <= _MOST_KEPT:
            self.known[schedule] = found
        return count

    def _paced(self, schedule: Schedule) -> Iterator[tuple[Step, list[_Paced]]]:
        tuning = self._tuning
        for step in schedule.instructions:
            if isinstance(step, Step):
                found = dispatches(step, tuning, schedule.scratch.get(step))
                yield step, [_pace(step, dispatch, tuning) for dispatch in found]


def _pace(step: Step, dispatch: Dispatch, tuning: Tuning) -> _Paced:
    rate = tuning.rate / (2 if isinstance(step, Attention) else 1)
    seconds = dispatch.operations / rate + dispatch.traffic / tuning.bandwidth
    fitting = int(dispatch.groups * SUBMISSION_SECONDS / seconds)
    return dispatch, seconds, min(max(fitting, _FEWEST_GROUPS), _MOST_GROUPS)


def _launches(paced: list[_Paced]) -> list[Launch]:
    launches = []
    for dispatch, seconds, length in paced:
        for first in range(0, dispatch.groups, length):
            groups = min(length, dispatch.groups - first)
            launches.append(Launch(dispatch, first, groups, seconds * groups / dispatch.groups))
    return launches


def with_prefetch(planned: Launches, layout: MemoryLayout) -> Launches:
    """Matmuls prefetch the next chunk at the lowest even pace that brings each one in time.

    So the speed of the bus need not be known. What no matmul prefetches is copied when it is due.
    """
    if not layout.chunks:
        return planned
    steps = layout.schedule.instructions
    # Seconds of matmuls before each instruction.
    clock = [0.0, *itertools.accumulate(_matmul_seconds(step, planned) for step in steps)]
    sent = dict.fromkeys(layout.chunks, 0)
    upcoming = 0
    loaded = {}
    for position, step in enumerate(steps):
        if not isinstance(step, Step):
            continue
        while upcoming < len(layout.chunks) and layout.chunks[upcoming].first <= position:
            upcoming += 1
        free = [p for p in layout.chunks[upcoming : upcoming + PAGES] if p.earliest <= position]
        loaded[step], now = list(planned[step]), clock[position]
        for number, launch in enumerate(planned[step]):
            waiting = [chunk for chunk in free if sent[chunk] < chunk.nbytes]
            if not (waiting and _can_prefetch(step, launch)):
                continue
            due = itertools.accumulate(chunk.nbytes - sent[chunk] for chunk in waiting)
            times = (max(clock[chunk.first] - now, launch.seconds) for chunk in waiting)
            pace = max(nbytes / seconds for nbytes, seconds in zip(due, times, strict=True))
            share = round_up(int(pace * launch.seconds) + 1, ALIGNMENT)
            chunk, *later = waiting
            can_wait = clock[chunk.first] > clock[position + 1]
            if later and can_wait and chunk.nbytes - sent[chunk] < share * _LEAST_SHARE:
                chunk = later[0]
            start = sent[chunk]
            sent[chunk] = min(start + share, chunk.nbytes)
            loaded[step][number] = _prefetching(launch, Prefetch(chunk, start, sent[chunk]))
            now += launch.seconds
    return loaded


def _can_prefetch(step: object, launch: Launch) -> bool:
    heavy = isinstance(step, Attention) or (isinstance(step, Matmul) and not step.few_rows)
    return heavy and launch.dispatch.operations > 0


def _matmul_seconds(step: object, planned: Launches) -> float:
    launches = planned[step] if isinstance(step, Step) else ()
    return sum(launch.seconds for launch in launches if _can_prefetch(step, launch))


def _prefetching(launch: Launch, prefetch: Prefetch) -> Launch:
    tile = dict(launch.dispatch.kernel.options)["tile"]
    assert isinstance(tile, MatmulTile | AttentionTile)
    prefetch_groups = _PREFETCH_THREADS // tile.threads
    variant = launch.dispatch.kernel.with_options(prefetch_groups=prefetch_groups)
    dispatch = replace(
        launch.dispatch, kernel=variant, groups=launch.dispatch.groups + prefetch_groups
    )
    return launch._replace(
        dispatch=dispatch, groups=launch.groups + prefetch_groups, prefetch=prefetch
    )
