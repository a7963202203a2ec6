"""What a step reads, as arrays: values in working memory, and weights from their files."""

import numpy as np
from numpy.typing import NDArray

from calotype.compiler.steps import View
from calotype.formats.encodings import F16
from calotype.system.arrays import Floats

Halves = NDArray[np.float16]
_SCALAR = 4  # OpenCV may take a row or a column of so few numbers for one colour


class Operands(dict[View, Floats]):
    """It lacks the weights that a kernel reads a few rows at a time, to keep them in the cache."""

    def rows(self, view: View, rows: slice) -> Floats | Halves:
        """F16 weights stay so, since they are quicker to rearrange before they are widened."""
        if view in self:
            return self[view][rows]
        stored, columns = view.value.stored, view.value.columns
        assert stored is not None
        first, last = ((view.row + row) * columns for row in (rows.start, rows.stop))
        values: Floats | Halves
        if stored.encoding is F16 and not stored.scale:
            values = stored.span()[2 * first : 2 * last].read().view(np.float16)
        else:
            values = stored.values(first, last)
        return values.reshape(-1, columns)[:, view.column : view.column + view.columns]


def copy(source: Floats | Halves, target: Floats) -> Floats:
    """Of matrices."""
    if source.dtype == np.float16 and min(source.shape) > _SCALAR:
        import cv2  # six times as fast as numpy

        cv2.add(source, 0.0, target, dtype=cv2.CV_32F)
    else:
        target[:] = source
    return target
