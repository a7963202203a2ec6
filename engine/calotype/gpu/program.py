"""A layout bound to buffers and pipelines, ready to be replayed."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from calotype.arrays import Floats
from calotype.cancelling import check_cancelled
from calotype.compiler.executor import Arrays, Prologue, check, fed
from calotype.compiler.layout import Layout
from calotype.compiler.ledger import Ledger
from calotype.compiler.schedule import Load, Schedule, Store
from calotype.compiler.sharing import ALIGNMENT, Place, padded
from calotype.compiler.steps import Attention, Step, Value, View, round_up
from calotype.gpu.buffers import Buffers, HostBuffer, Region
from calotype.gpu.dispatches import dispatches
from calotype.gpu.shaders import PARAMETER_BYTES, Dispatch, parameters
from calotype.gpu.stream import SUBMISSION_SECONDS, Stream
from calotype.gpu.tiles import Tuning
from calotype.gpu.weights import WeightStore

_FEWEST_GROUPS, _MOST_GROUPS = 4, 65535
_LARGEST_HALF = 65504.0
_SPARE_BITS = 3  # left above a value that overflowed, since later steps may go higher
_MOST_REPEATS = 24


class Launch(NamedTuple):
    """A range of one dispatch's workgroups."""

    dispatch: Dispatch
    first_group: int
    groups: int
    seconds: float
    pipeline: Any = None
    bindings: Any = None


Launches = dict[Step, list[Launch]]


class Transfer(NamedTuple):
    instruction: Load | Store
    region: Region


def _pace(step: Step, dispatch: Dispatch, tuning: Tuning) -> tuple[float, int]:
    """Its seconds, and as many workgroups as a submission has time for, however slow the GPU."""
    rate = tuning.rate / (2 if isinstance(step, Attention) else 1)
    seconds = dispatch.operations / rate + dispatch.traffic / tuning.bandwidth
    fitting = int(dispatch.groups * SUBMISSION_SECONDS / seconds)
    return seconds, min(max(fitting, _FEWEST_GROUPS), _MOST_GROUPS)


def launches(step: Step, schedule: Schedule, tuning: Tuning) -> Iterator[Launch]:
    for dispatch in dispatches(step, tuning, schedule.scratch.get(step)):
        seconds, length = _pace(step, dispatch, tuning)
        for first in range(0, dispatch.groups, length):
            groups = min(length, dispatch.groups - first)
            yield Launch(dispatch, first, groups, seconds * groups / dispatch.groups)


def program_bytes(schedule: Schedule, tuning: Tuning) -> int:
    """What a program allocates besides its values. The launches are counted, not made."""
    count = 0
    for step in schedule.instructions:
        if isinstance(step, Step):
            check_cancelled()
            for dispatch in dispatches(step, tuning, schedule.scratch.get(step)):
                count += -(-dispatch.groups // _pace(step, dispatch, tuning)[1])
    return count * PARAMETER_BYTES + _flag_bytes(count) + ALIGNMENT


def launches_by_step(schedule: Schedule, tuning: Tuning) -> Launches:
    steps = (step for step in schedule.instructions if isinstance(step, Step))
    return {step: list(launches(step, schedule, tuning)) for step in steps}


def control_bytes(planned: Launches) -> int:
    """What a program allocates besides its values."""
    count = sum(map(len, planned.values()))
    return count * PARAMETER_BYTES + _flag_bytes(count) + ALIGNMENT


def _flag_bytes(launch_count: int) -> int:
    return round_up(4 * launch_count, ALIGNMENT)


class Program:
    def __init__(
        self,
        layout: Layout,
        planned: Launches,
        stream: Stream,
        weights: WeightStore,
        ledger: Ledger,
    ) -> None:
        self.layout, self.prologue = layout, Prologue(layout)
        self.commands: list[Launch | Transfer] = []
        self.body = 0
        self._stream, self._weights = stream, weights
        self._buffers = Buffers(stream.device, ledger)
        self._planned = planned
        self._launches = [launch for some in planned.values() for launch in some]
        self._parking: list[HostBuffer] = []
        self._headrooms: dict[Value, int] = {}
        self._parameters_are_current = False

    def compile(self) -> None:
        for launch in self._launches:
            check(self._stream.stop)
            self._stream.device.request(launch.dispatch)

    def bind(self, resident: Mapping[Hashable, Region]) -> None:
        device, create, schedule = self._stream.device, self._buffers.create, self.layout.schedule
        count = len(self._launches)
        self._parameters = create("staging", count * PARAMETER_BYTES, "UNIFORM|COPY_DST")
        self._flags = create("staging", _flag_bytes(count), "STORAGE|COPY_SRC|COPY_DST")
        nothing = Region(create("staging", ALIGNMENT, "STORAGE"), 0, ALIGNMENT)
        usage = "STORAGE|COPY_SRC|COPY_DST"
        working = [create("working", size, usage) for size in self.layout.buffers]
        self._parking = [self._buffers.in_ram(size) for size in self.layout.parking[1]]

        def region(view: View | None, where: Mapping[Value, Place]) -> Region:
            if view is None:
                return nothing
            if view.value in where:
                buffer, offset = where[view.value]
                return Region(working[buffer], offset, padded(view.value.nbytes))
            assert view.value.stored is not None
            return resident[view.value.stored.identity]

        offset = 0
        for position, (instruction, where) in enumerate(self.layout.walk()):
            if position == schedule.body:
                self.body = len(self.commands)
            if not isinstance(instruction, Step):
                self.commands.append(
                    Transfer(instruction, region(instruction.value.whole(), where))
                )
                continue
            for launch in self._planned[instruction]:
                check(self._stream.stop)
                views = launch.dispatch.output, *launch.dispatch.operands.values()
                regions = [
                    Region(self._parameters, offset, PARAMETER_BYTES),
                    Region(self._flags, 0, _flag_bytes(count)),
                    *(region(view, where) for view in views),
                ]
                bindings = device.handle.create_bind_group(
                    layout=device.layout(len(views) - 1),
                    entries=[
                        {"binding": n, "resource": r._asdict()} for n, r in enumerate(regions)
                    ],
                )
                pipeline = device.pipeline(launch.dispatch.kernel)
                self.commands.append(launch._replace(pipeline=pipeline, bindings=bindings))
                offset += PARAMETER_BYTES

    def start_job(self) -> None:
        self.prologue.forget()
        if self._headrooms:
            self._headrooms, self._parameters_are_current = {}, False

    def run(self, inputs: Arrays, results: Arrays) -> None:
        """Repeats with more headroom for any value that overflowed f16, which is rare."""
        for _ in range(_MOST_REPEATS):
            if not self._parameters_are_current:
                self.write_parameters()
            start = self.body if self.prologue.is_current(inputs) else 0
            self.prologue.forget()
            self._stream.encoder().clear_buffer(self._flags)
            self._replay(self.commands[start:], inputs, results)
            peaks = np.empty(len(self._launches), np.float32)
            self._stream.download(peaks.view(np.uint8), self._flags)
            if not peaks.any():
                self.prologue.remember(inputs)
                return
            if not np.isfinite(peaks).all():
                break
            self._make_headroom(peaks)
        for result in results.values():
            result.fill(np.nan)

    def _make_headroom(self, peaks: Floats) -> None:
        highest: dict[Value, float] = {}
        for slot in np.flatnonzero(peaks):
            value = self._launches[slot].dispatch.output.value
            highest[value] = max(highest.get(value, 0.0), float(peaks[slot]))
        for value, peak in highest.items():
            more = math.ceil(math.log2(peak / _LARGEST_HALF)) + _SPARE_BITS
            self._headrooms[value] = self._headrooms.get(value, value.headroom) + more
        self._parameters_are_current = False

    def write_parameters(self) -> None:
        packed = b"".join(
            parameters(launch.dispatch, launch.first_group, slot, self._headrooms)
            for slot, launch in enumerate(self._launches)
        )
        self._stream.upload(np.frombuffer(packed, np.uint8), self._parameters)
        self._stream.submit()
        self._parameters_are_current = True

    def _replay(self, commands: list[Launch | Transfer], inputs: Arrays, results: Arrays) -> None:
        dispatch = self._stream.dispatch
        for command in commands:
            if isinstance(command, Launch):
                dispatch(command.pipeline, command.bindings, command.groups, command.seconds)
            elif isinstance(command.instruction, Load):
                self._load(command.instruction.value, command.region, inputs)
            else:
                self._store(command.instruction, command.region, results)

    def _load(self, value: Value, target: Region, inputs: Arrays) -> None:
        if value.stored:
            self._weights.stream(value.stored, target, self._stream)
        elif value.feed:
            rows = fed(value, inputs)
            if value.pitch > value.columns:
                rows = np.pad(rows, [(0, 0), (0, value.pitch - value.columns)])
            data = np.ascontiguousarray(rows, np.float32).reshape(-1).view(np.uint8)
            self._stream.upload(data, target.buffer, target.offset)
        else:
            self._stream.from_host(self._parked(value), target)

    def _store(self, store: Store, source: Region, results: Arrays) -> None:
        value = store.value
        if store.result is None:
            self._stream.to_host(source, self._parked(value))
            return
        rows = np.empty((value.rows, value.pitch), np.float32)
        self._stream.download(rows.reshape(-1).view(np.uint8), source.buffer, source.offset)
        results[store.result.name][store.result.first_row :][: value.rows] = rows[
            :, : value.columns
        ]

    def _parked(self, value: Value) -> HostBuffer:
        buffer, offset = self.layout.parking[0][value]
        return self._parking[buffer].part(offset, value.nbytes)

    def free(self) -> None:
        self._buffers.free()
