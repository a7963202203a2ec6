"""Runs one dispatch by itself, to check what it computes or to time it."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.placement import ALIGNMENT, padded
from calotype.compiler.steps import Value
from calotype.gpu.device import Device
from calotype.gpu.shaders import Dispatch, parameters
from calotype.gpu.stopwatch import PASS_BYTES, Stopwatch, has_clock
from calotype.system.arrays import Bytes, Floats

#: Seconds to time, against a submission that costs tenths of a millisecond.
LONG_ENOUGH = 0.003
_MOST_REPEATS = 100
#: A GPU's clock that falls further short of the host's is doubted, until the two have agreed.
_LONGEST_DELAY = 0.005


class Trials:
    """Owns the buffers of some trials. Use it within `device.faults()`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers: list[Any] = []
        self._stopwatch = Stopwatch(device, 1) if has_clock(device) else None
        self._stamps = self.buffer(PASS_BYTES, "QUERY_RESOLVE|COPY_SRC")
        self._clocks_agreed = False

    def buffer(self, contents: NDArray[Any] | bytes | int, usage: str = "STORAGE|COPY_SRC") -> Any:
        """With those contents, or with that many zeros."""
        if isinstance(contents, int):
            made = self.device.handle.create_buffer(size=contents, usage=usage)
        else:
            data = contents if isinstance(contents, bytes) else contents.tobytes()
            data = data.ljust(padded(len(data)), b"\0")
            made = self.device.handle.create_buffer_with_data(data=data, usage=usage)
        self._buffers.append(made)
        return made

    def compiles(self, dispatch: Dispatch) -> bool:
        """A driver may list a matrix shape and still refuse a kernel that uses it."""
        self.device.request(dispatch)
        try:
            self.device.pipeline(dispatch.kernel)
        except (self.device.api.GPUError, self.device.api.GPUPipelineError):
            return False
        return True

    def result(self, dispatch: Dispatch, inputs: Mapping[Value, NDArray[Any]]) -> Floats:
        """The rows of its output, padding included. What it does not write is NaN."""
        value = dispatch.output.value
        out = self.buffer(b"\xff" * value.nbytes)
        buffers = {each: self.buffer(array) for each, array in inputs.items()}
        Trial(self, dispatch, out, buffers).run(dispatch.groups)
        return value.encoding.decode(self._read(out)[: value.nbytes]).reshape(value.rows, -1)

    def _read(self, source: Any) -> Bytes:
        readable = self.device.handle.create_buffer(size=source.size, usage="MAP_READ|COPY_DST")
        encoder = self.device.handle.create_command_encoder()
        encoder.copy_buffer_to_buffer(source, 0, readable, 0, source.size)
        self.submit(encoder.finish())
        self.device.wait(readable.map_async("READ_NOSYNC"))
        contents = np.frombuffer(readable.read_mapped(), np.uint8)
        readable.destroy()
        return contents

    def timed(self, record: Callable[[Any], None]) -> float:
        """The seconds of a pass. The host's clock adds a delay, which is long on a busy host."""
        encoder, stopwatch = self.device.handle.create_command_encoder(), self._stopwatch
        recording = stopwatch.begin_pass(encoder) if stopwatch else encoder.begin_compute_pass()
        record(recording)
        recording.end()
        if stopwatch:
            stopwatch.resolve(encoder, 1, self._stamps)
        commands = encoder.finish()
        start = time.perf_counter()
        self.submit(commands)
        waited = time.perf_counter() - start
        ticked = stopwatch.seconds(self._read(self._stamps))[0] if stopwatch else 0.0
        self._clocks_agreed |= waited / 2 < ticked < waited
        least = 0 if self._clocks_agreed else max(waited - _LONGEST_DELAY, 0)
        return ticked if least < ticked < waited else waited

    def submit(self, commands: Any) -> None:
        """Returns when they are done."""
        queue = self.device.handle.queue
        queue.submit([commands])
        self.device.wait(queue.on_submitted_work_done_async())

    def close(self) -> None:
        while self._buffers and not self.device.lost:
            self._buffers.pop().destroy()


class Trial:
    """A dispatch bound to buffers."""

    def __init__(
        self, trials: Trials, dispatch: Dispatch, out: Any, buffers: Mapping[Value, Any]
    ) -> None:
        device = trials.device
        self.dispatch, self._trials = dispatch, trials
        device.request(dispatch)
        self._pipeline = device.pipeline(dispatch.kernel)
        nothing = trials.buffer(ALIGNMENT)
        bound = [
            trials.buffer(parameters(dispatch, 0, 0, {}), "UNIFORM"),
            trials.buffer(ALIGNMENT),
            out,
            *(buffers[view.value] if view else nothing for view in dispatch.operands.values()),
        ]
        ranges = [(each, 0, each.size) for each in bound]
        self._bindings = device.bind_group(device.layout(len(dispatch.operands)), ranges)

    def seconds(self, groups: int) -> float:
        """For its first workgroups."""
        once = self.run(groups)
        repeats = min(int(LONG_ENOUGH / once), _MOST_REPEATS)
        return self.run(groups, repeats) if repeats > 1 else once

    def run(self, groups: int, repeats: int = 1) -> float:
        def record(recording: Any) -> None:
            recording.set_pipeline(self._pipeline)
            recording.set_bind_group(0, self._bindings)
            for _ in range(repeats):
                recording.dispatch_workgroups(groups)

        return self._trials.timed(record) / repeats
