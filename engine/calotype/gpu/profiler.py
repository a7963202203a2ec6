"""Times each launch of a program with the GPU's own clock."""

from collections.abc import Iterator

import numpy as np

from calotype.compiler.executor import Ledger
from calotype.errors import InputError, OptionName
from calotype.gpu.buffers import Buffers
from calotype.gpu.launches import Launch
from calotype.gpu.program import Program
from calotype.gpu.stopwatch import PASS_BYTES, Stopwatch, has_clock
from calotype.gpu.stream import Stream

_AT_ONCE = 32


def timed_launches(program: Program, stream: Stream) -> Iterator[tuple[Launch, float]]:
    """Replays the launches of a run on whatever the last one left in the buffers."""
    device = stream.device
    if not has_clock(device):
        raise InputError(
            OptionName("profile"), f": {device.adapter.name} has no clock that Calotype can read."
        )
    launches = [each for each in program.commands[program.body :] if isinstance(each, Launch)]
    stopwatch, buffers = Stopwatch(device, _AT_ONCE), Buffers(device, Ledger())
    resolved = buffers.create("staging", PASS_BYTES * _AT_ONCE, "QUERY_RESOLVE|COPY_SRC")
    try:
        for start in range(0, len(launches), _AT_ONCE):
            some, encoder = launches[start : start + _AT_ONCE], stream.encoder()
            for number, launch in enumerate(some):
                timed = stopwatch.begin_pass(encoder, number)
                timed.set_pipeline(launch.pipeline)
                timed.set_bind_group(0, launch.bindings)
                timed.dispatch_workgroups(launch.groups)
                timed.end()
            stopwatch.resolve(encoder, len(some), resolved)
            stamps = np.empty(PASS_BYTES * len(some), np.uint8)
            stream.download(stamps, resolved)
            yield from zip(some, stopwatch.seconds(stamps), strict=True)
    finally:
        buffers.free()
