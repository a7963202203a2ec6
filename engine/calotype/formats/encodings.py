"""The ways a tensor's numbers can be stored, and how numpy reads each."""

import importlib
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from calotype.system.arrays import Bytes, Floats


def _fp8_values() -> dict[str, Floats]:
    """Both kinds are the top of an f16, once the exponent has been moved and rebased."""
    tops = np.arange(256, dtype=np.uint16) << 8
    e4m3 = (tops & 0x8000 | (tops & 0x7F00) >> 1).view(np.float16).astype(np.float32) * 256
    e4m3[[0x7F, 0xFF]] = np.nan
    with np.errstate(invalid="ignore"):
        return {"F8_E4M3": e4m3, "F8_E5M2": tops.view(np.float16).astype(np.float32)}


_FP8_VALUES = _fp8_values()
_MANY_HALVES = range(1 << 14, 1 << 31)  # bytes: worth importing OpenCV, and within its sizes


@dataclass(frozen=True)
class Encoding:
    """`block_bytes` bytes hold `block_size` numbers."""

    name: str
    block_size: int
    block_bytes: int
    number: DTypeLike | None = None  # None for block quantisations
    rotation: int = 0  # the size of the groups that are stored rotated, if they are
    by_rows: ClassVar[bool] = False  # whether a block is a whole row

    @property
    def bits(self) -> float:
        """For each number. The scales of an encoding by rows do not count."""
        return 8 * self.block_bytes / self.block_size

    @property
    def for_kernels(self) -> Self:
        """Equal for all encodings that one compiled kernel reads."""
        return self

    @property
    def dtype(self) -> DTypeLike | None:
        """For writing. Reading does without ml_dtypes, whose import takes over a second."""
        if isinstance(self.number, str):
            importlib.import_module("ml_dtypes")  # which teaches numpy these names
            return np.dtype(self.number)
        return self.number

    def __str__(self) -> str:
        return self.name

    def nbytes(self, count: int) -> int:
        return -(-count // self.block_size) * self.block_bytes

    def decode(self, raw: Bytes) -> Floats:
        """Whole blocks as a flat array."""
        if self.name == "BF16":
            return np.left_shift(raw.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
        if self.name in _FP8_VALUES:
            return _FP8_VALUES[self.name][raw]
        if self.name == "F16" and raw.size in _MANY_HALVES:
            import cv2  # six times as fast as numpy

            halves = raw.view(np.float16).reshape(1, -1)
            return np.asarray(cv2.multiply(halves, np.ones(1), dtype=cv2.CV_32F), "f4").ravel()
        if self.number is not None:
            return raw.view(self.number).astype(np.float32, copy=False)
        import gguf  # slow to import, and float files never need it

        blocks = raw.reshape(1, -1)  # as one row, or gguf works through it in small groups
        values: Floats = gguf.dequantize(blocks, gguf.GGMLQuantizationType[self.name])
        return values.reshape(-1)


#: With those of rows.py, every encoding that all three paths compute with.
ENCODINGS = {
    encoding.name: encoding
    for encoding in (
        Encoding("F32", 1, 4, np.float32),
        Encoding("F16", 1, 2, np.float16),
        Encoding("BF16", 1, 2, "bfloat16"),
        Encoding("F8_E4M3", 1, 1, "float8_e4m3fn"),
        Encoding("F8_E5M2", 1, 1, "float8_e5m2"),
        Encoding("Q8_0", 32, 34),
        Encoding("Q5_0", 32, 22),
        Encoding("Q5_1", 32, 24),
        Encoding("Q4_0", 32, 18),
        Encoding("Q4_1", 32, 20),
        Encoding("Q2_K", 256, 84),
        Encoding("Q3_K", 256, 110),
        Encoding("Q4_K", 256, 144),
        Encoding("Q5_K", 256, 176),
        Encoding("Q6_K", 256, 210),
        Encoding("IQ4_NL", 32, 18),
        Encoding("IQ4_XS", 256, 136),
    )
}
F32 = ENCODINGS["F32"]
F16 = ENCODINGS["F16"]
