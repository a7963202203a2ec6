"""Makes a picture's numbers bytes on the device, so that a fifth as much comes down."""

import struct
from pathlib import Path

import numpy as np

from calotype.compiler.steps import Value
from calotype.gpu.buffers import BufferRange
from calotype.gpu.stream import Stream
from calotype.system.arrays import Bytes

_CODE = Path(__file__).with_suffix(".wgsl").read_text("utf-8")
_HEADER = struct.Struct("<4I2fI4x")
_BYTES_A_GROUP = 4 * 256


class PixelBytes:
    """Takes the place of a result's matrix: each number × scale + shift, clipped to 0-255."""

    def __init__(self, rows: int, columns: int, scale: float, shift: float) -> None:
        self._values = np.empty((rows, columns), np.uint8)
        self._mapping = scale, shift
        self._finite: dict[int, bool] = {}  # by first row, since a run may be repeated

    @property
    def values(self) -> Bytes | None:
        """None if a number was not finite."""
        return self._values if all(self._finite.values()) else None

    def fill(self, number: float) -> None:
        """As a program marks a result that it could not compute."""
        self._finite[0] = bool(np.isfinite(number))

    def fetch(self, stream: Stream, source: BufferRange, value: Value, first_row: int) -> None:
        """The rows of `value`, which lie in `source`."""
        pipeline, scratch = stream.device.plain_pipeline(_CODE), stream.scratch
        bindings = stream.device.bind_group(pipeline.get_bind_group_layout(0), (source, scratch))
        target = self._values[first_row:][: value.rows].reshape(-1)
        room = scratch.size - _HEADER.size
        self._finite[first_row] = True
        for first in range(0, len(target), room):
            part = target[first : first + room]
            header = _HEADER.pack(first, len(part), value.columns, value.pitch, *self._mapping, 0)
            stream.upload(np.frombuffer(header, np.uint8), scratch.buffer)
            stream.dispatch(pipeline, bindings, -(-len(part) // _BYTES_A_GROUP), 0.0)
            packed = np.empty(_HEADER.size + len(part), np.uint8)
            stream.download(packed, scratch.buffer)
            *_, not_finite = _HEADER.unpack_from(packed.data)
            self._finite[first_row] &= not not_finite
            part[:] = packed[_HEADER.size :]
