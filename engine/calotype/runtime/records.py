"""What has been learnt about each GPU path, kept for as long as its driver and kernels stay."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from calotype.errors import Message, Remedy
from calotype.system.files import cache_folder, write_whole


@dataclass(frozen=True)
class Subject:
    """What a record is about."""

    key: str
    avoidance: str  # how a sentence begins that says that it is not used
    driver: str
    kernels: str  # a digest of their source


@dataclass(frozen=True)
class GpuRecord:
    subject: Subject
    tuning: dict[str, Any] | None = None  # once it has passed its first try
    remarks: tuple[str, ...] = ()  # flaws that pictures survive
    pins: bool = True
    failure: str = ""  # why it is avoided
    unexplained_ends: int = 0
    version: Literal[1] = 1

    @property
    def notice(self) -> Message:
        return Message(f"{self.subject.avoidance}: {self.failure}", Remedy.RETRY_GPU)

    @property
    def is_clean(self) -> bool:
        return self.pins and not self.failure and not self.unexplained_ends


_CODING = TypeAdapter(GpuRecord)
#: Passes, which stay true whatever happens to the folder, and whatever could not be written.
_in_memory: dict[Subject, GpuRecord] = {}


def folder() -> Path:
    return cache_folder() / "gpus"


def read(subject: Subject) -> GpuRecord:
    """An empty one if nothing is known."""
    stored = _loaded(folder() / f"{subject.key}.json")
    if stored and stored.subject == subject:
        return stored
    return _in_memory.get(subject, GpuRecord(subject))


def write(record: GpuRecord) -> None:
    try:
        write_whole(folder() / f"{record.subject.key}.json", _CODING.dump_json(record))
    except OSError:
        _in_memory[record.subject] = record
    else:
        if record.is_clean:
            _in_memory[record.subject] = record


def avoid(subject: Subject, failure: str) -> None:
    write(replace(read(subject), failure=failure))


def any_failure() -> bool:
    """Perhaps of a driver that has been replaced since."""
    return any(record.failure for record in [*_stored().values(), *_in_memory.values()])


def forget_failures() -> None:
    for path, record in _stored().items():
        if not record.is_clean:
            _in_memory.pop(record.subject, None)
            with suppress(OSError):
                path.unlink()
    for record in [each for each in _in_memory.values() if not each.is_clean]:
        del _in_memory[record.subject]


def _stored() -> dict[Path, GpuRecord]:
    return {path: record for path in folder().glob("*.json") if (record := _loaded(path))}


def _loaded(path: Path) -> GpuRecord | None:
    try:
        return _CODING.validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
