"""What a step reads, as arrays: values in working memory, and weights from their files."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.steps import View
from calotype.cpu.workers import BLOCK, Call, scratch
from calotype.formats.encodings import F16
from calotype.formats.tensors import Span
from calotype.system.arrays import Floats

Halves = NDArray[np.float16]
_SCALAR = 4  # OpenCV may take a row or a column of so few numbers for one colour


class Operands(dict[View, Floats]):
    """It lacks the weights that a kernel reads a few rows at a time, to keep them in the cache."""

    def rows(self, view: View, rows: slice) -> Floats | Halves:
        """F16 weights stay so, in scratch: they are quicker to rearrange before widening."""
        stored, columns = view.value.stored, view.value.columns
        if stored is None:
            return self[view][rows]
        first, count = (view.row + rows.start) * columns, (rows.stop - rows.start) * columns
        if stored.encoding is F16 and not stored.scale:
            raw = scratch("stored", 2 * count, dtype=np.uint8)
            Span(stored.source, stored.offset + 2 * first, 2 * count).copy_to(raw)
            values: Floats | Halves = raw.view(np.float16)
        else:
            values = stored.values(first, first + count)
        return values.reshape(-1, columns)[:, view.column : view.column + view.columns]


def read_at_once(view: View) -> int:
    """Numbers. Each read holds the interpreter's lock, but decoding must stay in the cache."""
    return 4 * BLOCK if view.value.encoding is F16 else BLOCK


def copying(source: Floats | Halves, target: Floats) -> Call:
    """Of matrices."""
    if source.dtype == np.float16 and min(source.shape) > _SCALAR:
        import cv2  # six times as fast as numpy

        return partial(cv2.add, source, 0.0, target, None, cv2.CV_32F)
    return partial(np.copyto, target, source)


def copy(source: Floats | Halves, target: Floats) -> Floats:
    copying(source, target)()
    return target
