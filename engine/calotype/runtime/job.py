"""A job's stages planned together: who stays on the device, and who takes turns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from calotype.compiler.eight_bit import Precision
from calotype.compiler.layout import MemoryLayout
from calotype.compiler.planner import StagePlan, Tiling
from calotype.compiler.shards import Shard
from calotype.errors import Message, OptionName
from calotype.events import Forecast, StageForecast
from calotype.graph.tensor import Graph
from calotype.system.units import memory_size

_SMALLER = "Choose a smaller picture"


@dataclass(frozen=True)
class Shortcut:
    """Further graphs that make a stage quicker, and that it can do without."""

    graphs: Callable[[], Sequence[Graph]]  # which traces them
    batches: bool = False  # they take several pictures, which must come out as they do alone


class ShortcutLost(Exception):
    """Memory ran short, and the job was planned again without that graph."""


@dataclass(frozen=True)
class Stage:
    """Graphs that are in memory at the same time."""

    name: str
    graphs: Sequence[Graph]
    on_cpu: bool = False
    tiling: Tiling = "auto"
    precision: Precision = "exact"
    repeats: bool = False  # its graphs run many times, so spare memory is spent on them
    shortcuts: Sequence[Shortcut] = ()  # the best first; a plan takes one at most
    needed: Sequence[Graph] = ()  # where it has taken one, the graphs without it
    advice: str = _SMALLER  # how it would need less memory, if at all

    def taking(self, shortcut: Shortcut) -> "Stage":
        graphs = tuple(dict.fromkeys([*self.graphs, *shortcut.graphs()]))
        return replace(self, graphs=graphs, needed=self.graphs)

    def without_shortcut(self) -> "Stage":
        return replace(self, graphs=self.needed or self.graphs, needed=())


@dataclass(frozen=True)
class JobPlan:
    stages: tuple[Stage, ...]
    plans: tuple[StagePlan, ...]
    forecast: Forecast
    visiting: bool = False  # other weights stay, as far as there is room
    lasting: Collection[MemoryLayout] = ()  # see ready_stages


def unwanted(resident: Iterable[Shard], plans: Sequence[StagePlan]) -> set[Shard]:
    """Weights of other models, which go when a job begins."""
    return set(resident).difference(*(plan.shards for plan in plans))


def evictions(
    resident: Collection[Shard], plans: Sequence[StagePlan], number: int, budget: int
) -> set[Shard]:
    """What must go before stage `number` begins: no more than that, the last needed first."""
    plan = plans[number]
    others = set(resident).difference(plan.shards)
    excess = plan.total + sum(shard.nbytes for shard in others) - budget
    upcoming = [shard for later in (*plans[number:], *plans[:number]) for shard in later.shards]
    evicted = set()
    for shard in [*others.difference(upcoming), *reversed(dict.fromkeys(upcoming))]:
        if excess > 0 and shard in others:
            evicted.add(shard)
            excess -= shard.nbytes
    return evicted


def forecast(
    stages: Sequence[Stage],
    plans: Sequence[StagePlan],
    *,
    resident: Collection[Shard],
    budget: int,
    max_buffer: int,
    ram: int,
    visiting: bool = False,
) -> Forecast:
    """Plays the job through by the rules that the runtime follows."""
    held = set(resident) - (set() if visiting else unwanted(resident, plans))
    rows = []
    for number, (stage, plan) in enumerate(zip(stages, plans, strict=True)):
        if not stage.on_cpu:
            held = (held - evictions(held, plans, number, budget)).union(plan.shards)
        working, staging = (0, 0) if stage.on_cpu else (plan.working, plan.staging)
        weights = sum(shard.nbytes for shard in held)
        manner = plan.streamed, plan.tiled, stage.on_cpu, plan.eight_bit, _from_files(plan)
        rows.append(StageForecast(stage.name, weights, working, staging, *manner))
    peak = max((row.peak for row in rows), default=0)
    # The hungriest first, so that the memory which the advice names is enough for all.
    for stage, plan in sorted(zip(stages, plans, strict=True), key=lambda pair: -pair[1].total):
        if obstacle := _obstacle(stage, plan, budget, max_buffer, ram):
            return Forecast("cannot-run", budget, peak, tuple(rows), obstacle)
    if streamed := max((row.streamed for row in rows), default=0):
        advice = (
            f"{memory_size(streamed)} of weights do not fit in {memory_size(budget)} and are "
            "streamed, which is slower. A smaller quantisation or picture would stream less."
        )
        return Forecast("streams", budget, peak, tuple(rows), advice)
    for row in rows:
        if "denoise" in row.name and row.from_files and row.from_files + row.peak > ram:
            advice = (
                f"{memory_size(row.from_files)} of weights do not fit in the {memory_size(ram)} "
                "of free RAM, so every step reads them from the disk again, which is slower. "
                "A smaller quantisation would fit."
            )
            return Forecast("streams", budget, peak, tuple(rows), advice)
    return Forecast("fits", budget, peak, tuple(rows))


def _from_files(plan: StagePlan) -> int:
    """The system keeps them in its file cache, as far as there is room."""
    if plan.shards or plan.streamed:
        return 0
    return sum(layout.weights_per_run for layout in plan.layouts)


def _obstacle(stage: Stage, plan: StagePlan, budget: int, max_buffer: int, ram: int) -> str:
    in_ram = sum(layout.parked_bytes for layout in plan.layouts)
    in_ram += plan.total if stage.on_cpu else 0
    if in_ram > ram:
        close = f"{stage.advice} or close" if stage.advice else "Close"
        return (
            f"The {stage.name} stage needs {memory_size(in_ram)} of RAM and "
            f"{memory_size(ram)} is free. {close} other programs."
        )
    if stage.on_cpu:
        return ""
    if plan.largest_buffer > max_buffer:
        return Message(
            f"The {stage.name} stage needs a buffer of {memory_size(plan.largest_buffer)} and "
            f"the limit is {memory_size(max_buffer)}. Raise ",
            OptionName("max_buffer"),
            " or choose a narrower picture.",
        )
    if plan.total > budget:
        could_tile = stage.tiling == "off" and stage.advice == _SMALLER
        advice = "Turn VAE tiling on" if could_tile else stage.advice
        return Message(
            f"The {stage.name} stage needs at least {memory_size(plan.total)} of memory and "
            f"{memory_size(budget)} is available. ",
            f"{advice}, raise " if advice else "Raise ",
            OptionName("memory"),
            " or close other programs.",
        )
    return ""
