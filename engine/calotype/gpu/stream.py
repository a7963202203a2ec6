"""Feeds work to the GPU in short submissions, and moves bytes to and from it.

Short submissions keep a driver's watchdog quiet and bound the time that Stop takes.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from calotype.compiler.executor import Ledger, Stop, check
from calotype.compiler.steps import round_up
from calotype.formats.tensors import Span
from calotype.gpu.buffers import BufferRange, Buffers, HostBuffer
from calotype.gpu.copies import Copies
from calotype.gpu.device import Device
from calotype.system.arrays import Bytes

SUBMISSION_SECONDS = 0.04
_IN_FLIGHT_SECONDS = 2 * SUBMISSION_SECONDS
#: The GPU should start while Python is still recording, so submissions grow from a few.
_FIRST_DISPATCHES, _MOST_DISPATCHES = 32, 128
_FIRST_RECORDED = 12
_COPY_RATE = 10e9
_SCRATCH_SHARE = 4  # it is taken from the downward piece


class Recording(NamedTuple):
    """Dispatches that can be submitted once."""

    commands: Any
    seconds: float


class Stream:
    def __init__(self, device: Device, ledger: Ledger) -> None:
        self.device = device
        self.scratch = BufferRange(None, 0, 0)  # where a kernel may pack what is about to come down
        self._piece = 0
        self.stop: Stop = lambda: False
        self._buffers = Buffers(device, ledger)
        self._up: deque[Any] = deque()
        self._down: Any = None
        self._filled: int | None = None  # of the first upward buffer, while it is mapped
        self._mapped: Bytes = np.empty(0, np.uint8)
        self._copies = Copies()
        self._encoder: Any = None
        self._pass: Any = None
        self._pipeline: Any = None
        self._seconds, self._dispatches = 0.0, 0
        self._in_flight: deque[tuple[float, Any]] = deque()

    def allocate(self, piece: int) -> None:
        """Takes three pieces of that size, unless it holds them already."""
        if piece == self._piece:
            return
        self.close()
        create = self._buffers.create
        self._up.extend(create("staging", piece, "MAP_WRITE|COPY_SRC") for _ in range(2))
        share = piece // _SCRATCH_SHARE
        self.scratch = BufferRange(create("staging", share, "STORAGE|COPY_SRC|COPY_DST"), 0, share)
        self._down = create("staging", piece - share, "MAP_READ|COPY_DST")
        self._piece = piece

    def dispatch(self, pipeline: Any, bindings: Any, groups: int, seconds: float) -> None:
        most = min(_FIRST_DISPATCHES << len(self._in_flight), _MOST_DISPATCHES)
        if self._seconds + seconds > SUBMISSION_SECONDS or self._dispatches >= most:
            self.submit()
        if self._pass is None:
            self._pass, self._pipeline = self.encoder().begin_compute_pass(), None
        if pipeline is not self._pipeline:
            self._pass.set_pipeline(pipeline)
            self._pipeline = pipeline
        self._pass.set_bind_group(0, bindings)
        self._pass.dispatch_workgroups(groups)
        self._seconds += seconds
        self._dispatches += 1

    def record(self, dispatches: Iterable[tuple[Any, Any, int, float]]) -> list[Recording]:
        """For later. Each has the arguments of `dispatch`. Submitting takes time too, so the GPU
        is given a few to start on."""
        batches: list[list[tuple[Any, Any, int, float]]] = []
        seconds: list[float] = []
        for each in dispatches:
            is_full = batches and len(batches[-1]) == _FIRST_RECORDED << 2 * len(batches) - 2
            if not batches or is_full or seconds[-1] + each[-1] > SUBMISSION_SECONDS:
                batches.append([])
                seconds.append(0.0)
            batches[-1].append(each)
            seconds[-1] += each[-1]
        return list(map(Recording, map(self._recorded, batches), seconds))

    def _recorded(self, dispatches: list[tuple[Any, Any, int, float]]) -> Any:
        encoder = self.device.handle.create_command_encoder()
        recorded = encoder.begin_compute_pass()
        for pipeline, bindings, groups, _ in dispatches:
            recorded.set_pipeline(pipeline)
            recorded.set_bind_group(0, bindings)
            recorded.dispatch_workgroups(groups)
        recorded.end()
        return encoder.finish()

    def encoder(self) -> Any:
        """The open encoder, outside any pass."""
        if self._pass is not None:
            self._pass.end()
            self._pass = None
        if self._encoder is None:
            self._encoder = self.device.handle.create_command_encoder()
        return self._encoder

    def copy(self, source: Any, start: int, target: Any, offset: int, nbytes: int) -> None:
        if self._seconds > SUBMISSION_SECONDS and self._filled is None:
            self.submit()
        self.encoder().copy_buffer_to_buffer(source, start, target, offset, round_up(nbytes, 4))
        self._seconds += nbytes / _COPY_RATE

    def upload(self, data: Bytes | Span, target: Any, offset: int = 0) -> None:
        self.upload_all([(offset, data)], target)

    def upload_all(self, parts: Iterable[tuple[int, Bytes | Span]], target: Any) -> None:
        """Each to its offset. They must stay as they are until the next submission."""
        for offset, data in parts:
            self._stage(data, target, offset)
        self._copies.flush()  # a device that is lost before then takes the mapped memory away

    def _stage(self, data: Bytes | Span, target: Any, offset: int) -> None:
        while len(data):
            if self._filled == self._piece:
                self.submit()
            if self._filled is None:
                self.device.wait(self._up[0].map_async("WRITE"))
                self._filled = 0
                self._mapped = np.frombuffer(self._up[0]._experimental_get_mapped_range(), "u1")
            part = data[: self._piece - self._filled]
            self._copies.add(part, self._mapped[self._filled :])
            self.copy(self._up[0], self._filled, target, offset, len(part))
            self._filled += round_up(len(part), 8)
            data, offset = data[len(part) :], offset + len(part)

    def from_host(self, source: HostBuffer, target: BufferRange) -> None:
        if source.buffer is None:
            self.upload(source.memory, target.buffer, target.offset)
        else:
            self.copy(
                source.buffer, source.offset, target.buffer, target.offset, len(source.memory)
            )

    def to_host(self, source: BufferRange, target: HostBuffer) -> None:
        if target.buffer is None:
            self.download(target.memory, source.buffer, source.offset)
        else:
            self.copy(
                source.buffer, source.offset, target.buffer, target.offset, len(target.memory)
            )

    def download(self, into: Bytes, source: Any, offset: int = 0) -> None:
        for start in range(0, len(into), self._down.size):
            part = into[start : start + self._down.size]
            self.copy(source, offset + start, self._down, 0, len(part))
            self.submit()
            self.wait()
            self.read(part, self._down)

    def read(self, into: Bytes, readable: Any) -> None:
        """From the start of a buffer that can be mapped, and that the GPU has finished writing."""
        self.device.wait(readable.map_async("READ_NOSYNC"))
        size = round_up(len(into), 4)
        into[:] = np.frombuffer(readable.read_mapped(0, size, copy=False), "u1")[: len(into)]
        readable.unmap()

    def await_uploads(self) -> None:
        """Until no thread writes into the device's memory. It raises if a file has gone."""
        self._copies.finish()

    def submit(self, *recordings: Recording) -> None:
        """What has been given so far, and then the recordings."""
        if self._encoder is None and not recordings:
            return
        self.await_uploads()
        commands = [] if self._encoder is None else [self.encoder().finish()]
        commands += [each.commands for each in recordings]
        seconds = self._seconds + sum(each.seconds for each in recordings)
        self._reset()
        # The last submission may go on, so that the GPU never idles.
        self.wait(
            max(_IN_FLIGHT_SECONDS - seconds, self._in_flight[-1][0] if self._in_flight else 0)
        )
        queue = self.device.handle.queue
        queue.submit(commands)
        self._in_flight.append((seconds, queue.on_submitted_work_done_async()))

    def wait(self, leaving: float = -1.0) -> None:
        """Until no more than `leaving` seconds of work are in flight."""
        check(self.stop)
        while self._in_flight and sum(seconds for seconds, _ in self._in_flight) > leaving:
            self.device.wait(self._in_flight.popleft()[1])
            check(self.stop)

    def abandon(self) -> None:
        """Drops what was recorded and waits for what was submitted."""
        if not self.device.lost:
            if self._encoder is not None:
                self.encoder()
            self._reset()
            while self._in_flight:
                self.device.wait(self._in_flight.popleft()[1])

    def _reset(self) -> None:
        if self._filled is not None:
            self._copies.abandon()
            self._up[0].unmap()
            self._up.rotate()
        self._encoder, self._filled, self._seconds, self._dispatches = None, None, 0.0, 0

    def close(self) -> None:
        self._copies.abandon()  # they write into the buffers
        self._buffers.free()
        self._up.clear()
        self._piece = 0
