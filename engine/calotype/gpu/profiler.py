"""Times each launch of a program with the GPU's own clock."""

from collections.abc import Iterator

import numpy as np

from calotype.compiler.ledger import Ledger
from calotype.errors import InputError, OptionName
from calotype.gpu import wgpu_native
from calotype.gpu.buffers import Buffers
from calotype.gpu.launches import Launch
from calotype.gpu.program import Program
from calotype.gpu.stream import Stream

_AT_ONCE = 32
_NANOSECOND = 1e-9


def timed_launches(program: Program, stream: Stream) -> Iterator[tuple[Launch, float]]:
    """Replays the launches of a run on whatever the last one left in the buffers."""
    device = stream.device
    if "timestamp-query" not in device.features:
        raise InputError(
            OptionName("profile"), f": {device.adapter.name} has no clock that Calotype can read."
        )
    tick = _NANOSECOND
    if not device.on_dawn:
        tick *= wgpu_native.nanoseconds_a_tick(device.handle)
    launches = [each for each in program.commands[program.body :] if isinstance(each, Launch)]
    queries = device.handle.create_query_set(type="timestamp", count=2 * _AT_ONCE)
    buffers = Buffers(device, Ledger())
    resolved = buffers.create("staging", 16 * _AT_ONCE, "QUERY_RESOLVE|COPY_SRC")
    try:
        for start in range(0, len(launches), _AT_ONCE):
            some, encoder = launches[start : start + _AT_ONCE], stream.encoder()
            for number, launch in enumerate(some):
                timed = encoder.begin_compute_pass(
                    timestamp_writes={
                        "query_set": queries,
                        "beginning_of_pass_write_index": 2 * number,
                        "end_of_pass_write_index": 2 * number + 1,
                    }
                )
                timed.set_pipeline(launch.pipeline)
                timed.set_bind_group(0, launch.bindings)
                timed.dispatch_workgroups(launch.groups)
                timed.end()
            encoder.resolve_query_set(queries, 0, 2 * len(some), resolved, 0)
            stamps = np.empty(2 * len(some), np.int64)
            stream.download(stamps.view(np.uint8), resolved)
            yield from zip(some, (np.diff(stamps)[::2] * tick).tolist(), strict=True)
    finally:
        buffers.free()
