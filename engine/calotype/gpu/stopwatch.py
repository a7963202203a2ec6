"""Times passes by the GPU's own clock."""

from typing import Any

import numpy as np

from calotype.gpu import wgpu_native
from calotype.gpu.device import Device
from calotype.system.arrays import Bytes

#: That a pass's two timestamps take.
PASS_BYTES = 16
_NANOSECOND = 1e-9


def has_clock(device: Device) -> bool:
    return "timestamp-query" in device.features


class Stopwatch:
    def __init__(self, device: Device, passes: int) -> None:
        self._queries = device.handle.create_query_set(type="timestamp", count=2 * passes)
        nanoseconds = 1.0 if device.on_dawn else wgpu_native.nanoseconds_a_tick(device.handle)
        self._tick = nanoseconds * _NANOSECOND

    def begin_pass(self, encoder: Any, number: int = 0) -> Any:
        return encoder.begin_compute_pass(
            timestamp_writes={
                "query_set": self._queries,
                "beginning_of_pass_write_index": 2 * number,
                "end_of_pass_write_index": 2 * number + 1,
            }
        )

    def resolve(self, encoder: Any, passes: int, target: Any) -> None:
        encoder.resolve_query_set(self._queries, 0, 2 * passes, target, 0)

    def seconds(self, resolved: Bytes) -> list[float]:
        """Of each pass."""
        stamps = resolved.view(np.int64).reshape(-1, 2).tolist()
        return [(end - beginning) * self._tick for beginning, end in stamps]
