"""A layout bound to buffers and pipelines, ready to be replayed."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from calotype.compiler.executor import Arrays, Ledger, Prologue, check, fed
from calotype.compiler.layout import MemoryLayout
from calotype.compiler.placement import ALIGNMENT, Place, padded
from calotype.compiler.prefetch import PrefetchChunk
from calotype.compiler.schedule import Load, Store
from calotype.compiler.steps import CachedAttention, DType, Step, Value, View, round_up
from calotype.gpu.buffers import BufferRange, Buffers, HostBuffer
from calotype.gpu.launches import Launch, Launches, with_prefetch
from calotype.gpu.pixels import PixelBytes
from calotype.gpu.shaders import PARAMETER_BYTES, parameters
from calotype.gpu.stream import Recording, Stream
from calotype.gpu.weights import WeightStore
from calotype.system.arrays import Floats

_LARGEST_HALF = 65504.0
_SPARE_BITS = 3  # left above a value that overflowed, since later steps may go higher
_MOST_REPEATS = 24

Results = Mapping[str, Floats | PixelBytes]


class Transfer(NamedTuple):
    instruction: Load | Store
    region: BufferRange


class Arrival(NamedTuple):
    """A chunk is due. Whatever no launch has fetched is copied now."""

    chunk: PrefetchChunk
    page: Any
    fetched: int


Command = Launch | Transfer | Arrival


def program_bytes(launch_count: int) -> int:
    """What a program allocates besides its values."""
    return launch_count * PARAMETER_BYTES + 2 * _flag_bytes(launch_count) + ALIGNMENT


def _flag_bytes(launch_count: int) -> int:
    return round_up(4 * launch_count, ALIGNMENT)


class Program:
    def __init__(
        self,
        layout: MemoryLayout,
        planned: Launches,
        stream: Stream,
        weights: WeightStore,
        ledger: Ledger,
    ) -> None:
        self.layout, self.prologue = layout, Prologue(layout)
        self.commands: list[Command] = []
        self._kept_weights = Prologue(layout, of_kept_weights=True)
        self._after_kept_weights = self.body = 0
        self._stream, self._weights = stream, weights
        self._buffers = Buffers(stream.device, ledger)
        self._planned = with_prefetch(planned, layout)
        self.launches = [launch for some in self._planned.values() for launch in some]
        # The launches that prefetch each chunk: their places among the commands, and their regions.
        self._prefetchers: dict[PrefetchChunk, list[tuple[int, list[BufferRange]]]] = defaultdict(
            list
        )
        self._pinned: dict[PrefetchChunk, Any] = {}  # the buffer that they are bound to, or None
        self._parking: list[HostBuffer] = []
        self._ahead: list[Recording] = []  # the next token's launches
        self._headrooms: dict[Value, int] = {}
        self._parameters_are_current = False
        outputs = (launch.dispatch.output.value for launch in self.launches)
        self._can_overflow = any(value.dtype is not DType.F32 for value in outputs)

    def bind(self, resident: Mapping[Hashable, BufferRange]) -> None:
        device, create, schedule = self._stream.device, self._buffers.create, self.layout.schedule
        count = len(self.launches)
        self._parameters = create("staging", count * PARAMETER_BYTES, "UNIFORM|COPY_DST")
        self._flags = create("staging", _flag_bytes(count), "STORAGE|COPY_SRC|COPY_DST")
        self._readable_flags = create("staging", _flag_bytes(count), "MAP_READ|COPY_DST")
        self._nothing = BufferRange(create("staging", ALIGNMENT, "STORAGE"), 0, ALIGNMENT)
        usage = "STORAGE|COPY_SRC|COPY_DST"
        working = [create("working", size, usage) for size in self.layout.buffers]
        self._parking = [self._buffers.in_ram(size) for size in self.layout.parking[1]]

        def region(view: View | None, where: Mapping[Value, Place]) -> BufferRange:
            if view is None:
                return self._nothing
            if view.value in where:
                buffer, offset = where[view.value]
                return BufferRange(working[buffer], offset, padded(view.value.nbytes))
            assert view.value.stored is not None
            return resident[view.value.stored.identity]

        due = {chunk.first: chunk for chunk in self.layout.chunks}
        fetched = {
            each.prefetch.chunk: each.prefetch.stop for each in self.launches if each.prefetch
        }
        flags, offset = BufferRange(self._flags, 0, self._flags.size), 0
        for position, (instruction, where) in enumerate(self.layout.walk()):
            if position == schedule.prologue:
                self._after_kept_weights = len(self.commands)
            if position == schedule.body:
                self.body = len(self.commands)
            if chunk := due.get(position):
                page = working[self.layout.page_of(chunk)]
                self.commands.append(Arrival(chunk, page, fetched.get(chunk, 0)))
            if not isinstance(instruction, Step):
                self.commands.append(
                    Transfer(instruction, region(instruction.value.whole(), where))
                )
                continue
            for launch in self._planned[instruction]:
                check(self._stream.stop)
                dispatch, prefetch = launch.dispatch, launch.prefetch
                regions = [BufferRange(self._parameters, offset, PARAMETER_BYTES), flags]
                regions += [
                    region(view, where) for view in (dispatch.output, *dispatch.operands.values())
                ]
                offset += PARAMETER_BYTES
                pipeline, bindings = device.pipeline(dispatch.kernel), None
                if prefetch:
                    self._prefetchers[prefetch.chunk].append((len(self.commands), regions))
                else:
                    bindings = self._bind_group(launch, regions)
                self.commands.append(launch._replace(pipeline=pipeline, bindings=bindings))

    def _bind_group(self, launch: Launch, regions: list[BufferRange]) -> Any:
        device, dispatch = self._stream.device, launch.dispatch
        layout = device.layout(len(dispatch.operands), bool(launch.prefetch), dispatch.changes_last)
        return device.bind_group(layout, regions)

    def _bind_prefetchers(self, arrival: Arrival) -> None:
        """Until a chunk is pinned they copy a few zeros, which its arrival then overwrites."""
        chunk = arrival.chunk
        pinned = self._weights.pinned(chunk.shard, self._stream)
        source = pinned.buffer if pinned else None
        if chunk in self._pinned and self._pinned[chunk] is source:
            return
        for number, regions in self._prefetchers[chunk]:
            launch = self.commands[number]
            assert isinstance(launch, Launch) and launch.prefetch
            _, start, stop = launch.prefetch
            origin = self._nothing if source is None else BufferRange(source, start, stop - start)
            ends = [origin, BufferRange(arrival.page, start, stop - start)]
            self.commands[number] = launch._replace(
                bindings=self._bind_group(launch, regions + ends)
            )
        self._pinned[chunk] = source

    def start_job(self) -> None:
        self.prologue.forget()
        if self._headrooms:
            self._kept_weights.forget()
            self._headrooms, self._parameters_are_current = {}, False

    def run(self, inputs: Arrays, results: Results) -> None:
        """Repeats with more headroom for any value that overflowed f16, which is rare."""
        for _ in range(_MOST_REPEATS):
            if not self._parameters_are_current:
                self.write_parameters()
            start = self._after_kept_weights if self._kept_weights.is_current(inputs) else 0
            start = self.body if self.prologue.is_current(inputs) else start
            self.prologue.forget()
            self._kept_weights.forget()
            for command in self.commands[start:] if self.layout.chunks else ():
                if isinstance(command, Arrival):
                    self._bind_prefetchers(command)
            self._stream.encoder().clear_buffer(self._flags)
            is_token = start == self.body and self._token_launches
            replay = self._replay_token if is_token else self._replay
            replay(self.commands[start:], inputs, results)
            peaks = np.zeros(len(self.launches), np.float32)
            if self._can_overflow:
                self._stream.read(peaks.view(np.uint8), self._readable_flags)
            if not peaks.any():
                self.prologue.remember(inputs)
                self._kept_weights.remember(inputs)
                return
            if not np.isfinite(peaks).all():
                break
            self._make_headroom(peaks)
        for result in results.values():
            result.fill(np.nan)

    def _make_headroom(self, peaks: Floats) -> None:
        highest: dict[Value, float] = {}
        for slot in np.flatnonzero(peaks):
            value = self.launches[slot].dispatch.output.value
            highest[value] = max(highest.get(value, 0.0), float(peaks[slot]))
        for value, peak in highest.items():
            more = math.ceil(math.log2(peak / _LARGEST_HALF)) + _SPARE_BITS
            self._headrooms[value] = self._headrooms.get(value, value.headroom) + more
        self._parameters_are_current = False

    def write_parameters(self) -> None:
        packed = b"".join(
            parameters(launch.dispatch, launch.first_group, slot, self._headrooms)
            for slot, launch in enumerate(self.launches)
        )
        self._stream.upload(np.frombuffer(packed, np.uint8), self._parameters)
        self._stream.submit()
        self._parameters_are_current = True

    def _replay(self, commands: list[Command], inputs: Arrays, results: Results) -> None:
        dispatch = self._stream.dispatch
        for command in commands:
            if isinstance(command, Launch):
                dispatch(command.pipeline, command.bindings, command.groups, command.seconds)
            elif isinstance(command, Arrival):
                self._complete(command)
            elif isinstance(command.instruction, Load):
                self._load(command.instruction.value, command.region, inputs)
            else:
                self._store(command.instruction, command.region, results)

    @cached_property
    def _token_launches(self) -> list[tuple[Any, Any, int, float]]:
        """Of a language model's body, if nothing crosses to the device between them."""
        body = self.commands[self.body :]
        launches = [each for each in body if isinstance(each, Launch)]
        unbroken = all(isinstance(each, Launch) for each in body[-1 - len(launches) : -1])
        if not (unbroken and any(isinstance(step, CachedAttention) for step in self._planned)):
            return []
        return [(each.pipeline, each.bindings, each.groups, each.seconds) for each in launches]

    def _replay_token(self, commands: list[Command], inputs: Arrays, results: Results) -> None:
        """Recording a token takes half as long as computing it, so it is done during the last."""
        stream, launches = self._stream, self._token_launches
        recordings, self._ahead = self._ahead or stream.record(launches), []
        self._replay(commands[: -1 - len(launches)], inputs, results)
        for recording in recordings:
            stream.submit(recording)
        self._ahead = stream.record(launches)
        self._replay(commands[-1:], inputs, results)

    def _complete(self, arrival: Arrival) -> None:
        chunk, page, fetched = arrival
        source = self._pinned[chunk]
        if source is None:
            for offset, stored in chunk.shard.tensors:
                self._weights.send(stored, BufferRange(page, offset, stored.nbytes), self._stream)
        elif fetched < chunk.nbytes:
            self._stream.copy(source, fetched, page, fetched, chunk.nbytes - fetched)

    def _load(self, value: Value, target: BufferRange, inputs: Arrays) -> None:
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

    def _store(self, store: Store, source: BufferRange, results: Results) -> None:
        value = store.value
        if store.result is None:
            self._stream.to_host(source, self._parked(value))
            return
        if self._can_overflow and store is self.layout.schedule.instructions[-1]:
            # They come down with the last result, so that the GPU is waited for only once.
            self._stream.copy(self._flags, 0, self._readable_flags, 0, self._flags.size)
        target, first_row = results[store.result.name], store.result.first_row
        if isinstance(target, PixelBytes):
            target.fetch(self._stream, source, value, first_row)
            return
        place = target[first_row:][: value.rows]
        is_padded = value.pitch > value.columns
        rows = np.empty((value.rows, value.pitch), np.float32) if is_padded else place
        self._stream.download(rows.reshape(-1).view(np.uint8), source.buffer, source.offset)
        if is_padded:
            place[:] = rows[:, : value.columns]

    def _parked(self, value: Value) -> HostBuffer:
        buffer, offset = self.layout.parking[0][value]
        return self._parking[buffer].part(offset, value.nbytes)

    def free(self) -> None:
        self._buffers.free()
