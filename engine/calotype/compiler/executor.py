"""What the runtime asks of anything that runs plans, and the ledger of what that allocates."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, Protocol

from calotype.compiler.layout import MemoryLayout, Target
from calotype.compiler.planner import StagePlan
from calotype.compiler.schedule import Load
from calotype.compiler.shards import Shard
from calotype.compiler.steps import Value
from calotype.errors import Cancelled, DeviceError
from calotype.system.arrays import Floats

Category = Literal["weights", "working", "staging"]
Arrays = Mapping[str, Floats]
Stop = Callable[[], bool]


class Ledger:
    def __init__(self) -> None:
        self.held: dict[Category, int] = {"weights": 0, "working": 0, "staging": 0}
        self.peak = 0

    @property
    def total(self) -> int:
        return sum(self.held.values())

    def add(self, category: Category, nbytes: int) -> None:
        self.held[category] += nbytes
        self.peak = max(self.peak, self.total)

    def remove(self, category: Category, nbytes: int) -> None:
        self.held[category] -= nbytes


class OutOfMemory(DeviceError):
    """An allocation failed. A smaller plan may work."""


class DeviceLost(DeviceError):
    """The device must be opened again."""


class Executor(Protocol):
    target: Target
    ledger: Ledger

    @property
    def resident(self) -> Collection[Shard]: ...

    def enter(self, stage: StagePlan, evict: Collection[Shard], stop: Stop) -> None:
        """Frees the last stage's working memory and `evict`, then gets this stage ready."""

    def run(self, layout: MemoryLayout, inputs: Arrays, results: Arrays, stop: Stop) -> None:
        """Fills `results`, which are matrices."""

    def start_job(self) -> None:
        """Forgets whatever could make a picture depend on the jobs before it."""

    def unload(self, evict: Collection[Shard]) -> None:
        """Frees all working memory and `evict`."""

    def close(self) -> None: ...


def check(stop: Stop) -> None:
    if stop():
        raise Cancelled("Stopped.")


def fed(value: Value, inputs: Arrays) -> Floats:
    """The rows that a feed stands for."""
    feed = value.feed
    assert feed is not None
    array = inputs[feed.name] if feed.array is None else feed.array
    return array.reshape(-1, value.columns)[feed.first_row : feed.first_row + value.rows]


class Prologue:
    """Remembers the fixed inputs and variables that the work before a layout's body last saw."""

    def __init__(self, layout: MemoryLayout, *, of_kept_weights: bool = False) -> None:
        schedule = layout.schedule
        before = schedule.instructions[: schedule.prologue if of_kept_weights else schedule.body]
        self._feeds = [i.value.feed for i in before if isinstance(i, Load) and i.value.feed]
        self._seen: list[Floats | bytes] | None = None

    def _state(self, inputs: Arrays) -> list[Floats | bytes]:
        return [inputs[f.name] if f.array is None else f.array.tobytes() for f in self._feeds]

    def is_current(self, inputs: Arrays) -> bool:
        return self._seen is not None and all(
            old is new or (isinstance(old, bytes) and old == new)
            for old, new in zip(self._seen, self._state(inputs), strict=True)
        )

    def remember(self, inputs: Arrays) -> None:
        self._seen = self._state(inputs)

    def forget(self) -> None:
        self._seen = None
