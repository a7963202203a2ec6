"""The steps of a graph as it is lowered, with those that put operands in the forms kernels read."""

from collections.abc import Sequence

import numpy as np

from calotype.compiler.eight_bit import is_int8
from calotype.compiler.layout import Target
from calotype.compiler.patterns import rounded
from calotype.compiler.steps import (
    Assemble,
    AssemblyPart,
    DType,
    Matmul,
    Step,
    Value,
    View,
    round_up,
)
from calotype.formats.encodings import F16, F32
from calotype.formats.kernel_order import taps_first
from calotype.formats.tensors import StoredTensor, computed
from calotype.graph.tensor import OCTET
from calotype.system.arrays import Floats

#: Lets f16 hold activations up to 8e6, in steps no coarser than 8e-6 near zero.
HEADROOM = 7
#: Above this size, a batch is computed item by item and a convolution's weights in parts.
WORTH_CUTTING = 30 << 20


class StepBuilder:
    """A weight is one value however often it is asked for, and so is each form of a view."""

    def __init__(self, target: Target) -> None:
        self.steps: dict[Value, Step] = {}  # by their outputs, in order
        self.dtype, self._limit = target.dtype, target.largest_value
        self._leaves: dict[object, Value] = {}
        self._converted: dict[View, View] = {}
        self._rotated: dict[tuple[View, int, DType], View] = {}

    def emit(self, step: Step) -> View:
        output = step.output
        output.from_weights = all(view.value.from_weights for view in step.operands)
        if output.from_weights:
            output.headroom = 0
        self.steps[output] = step
        return output.whole()

    def leaf(self, stored: StoredTensor) -> View:
        rows, columns = stored.shape
        fresh = Value(rows, columns, stored=stored, from_weights=True)
        return self._leaves.setdefault((stored.identity, stored.shape), fresh).whole()

    def vector(self, parts: Sequence[StoredTensor]) -> View:
        """Vectors that no kernel can read as stored are tiny, so the host widens them."""
        size = sum(part.size for part in parts)
        if len(parts) == 1 and _is_plain(parts[0]):
            return self.leaf(parts[0].reshaped((1, size)))

        def padded() -> Floats:
            return np.pad(np.concatenate([part.array() for part in parts]), (0, -size % OCTET))

        identity = tuple(part.identity for part in parts)
        widened = computed(identity, (1, round_up(size, OCTET)), padded)
        return self.leaf(widened).take_columns(0, size)

    def plain(self, view: View) -> View:
        """The view as any kernel can read it."""
        stored = view.value.stored
        return view if stored is None or _is_plain(stored) else self.factor(view)

    def factor(self, view: View) -> View:
        """The view as a matmul can read it."""
        if self._is_factor(view):
            return view
        if view not in self._converted:
            self._converted[view] = self.copy(view, self.dtype)
        return self._converted[view]

    def _is_factor(self, view: View) -> bool:
        stored = view.value.stored
        return view.value.encoding is self.dtype.encoding and (not stored or _is_plain(stored))

    def codes(self, weight: View, rotation: int) -> View:
        """A weight as an 8-bit matmul can read it: straight from the file, if that is int8."""
        value, maker = weight.value, self.steps.get(weight.value)
        if value.stored and value.encoding.rotation and is_int8(value.encoding):
            value.set_dtype(DType.I8)
            return weight
        parts = maker.parts if isinstance(maker, Assemble) and weight == value.whole() else []
        if any(isinstance(self.steps.get(part.view.value), Matmul) for part in parts):  # LoRAs
            codes = [p._replace(view=self.rotated(p.view, rotation, DType.I8)) for p in parts]
            return self.emit(Assemble(Value(value.rows, value.columns, DType.I8), codes))
        return self.rotated(weight, rotation, DType.I8)

    def rotated(self, view: View, rotation: int, dtype: DType) -> View:
        if (view, rotation, dtype) not in self._rotated:
            if dtype is DType.I8:
                step = rounded(view, rotation, self.steps, self._limit)
            else:
                output = Value(view.rows, view.columns, dtype)
                step = Assemble(output, [AssemblyPart(view)], rotation=rotation)
            self._rotated[view, rotation, dtype] = self.emit(step)
        return self._rotated[view, rotation, dtype]

    def copy(self, view: View, dtype: DType) -> View:
        return self.emit(
            Assemble(Value(view.rows, view.columns, dtype, HEADROOM), [AssemblyPart(view)])
        )

    def taps_first(self, kernel: View, taps: int) -> View:
        """A GPU is given f16 weights in that order. Any others are turned before each use."""
        stored = kernel.value.stored if kernel == kernel.value.whole() else None
        is_usual = self.dtype is DType.F16 and taps == 9
        if is_usual and stored and stored.file and self._is_factor(kernel):
            return self.leaf(taps_first(stored))
        turned = Value(kernel.rows, taps * round_up(kernel.columns // taps, OCTET), self.dtype)
        turned.largest_piece = WORTH_CUTTING
        return self.emit(Assemble(turned, [AssemblyPart(kernel)], taps=taps))


def _is_plain(stored: StoredTensor) -> bool:
    return stored.encoding in (F16, F32) and not stored.scale and stored.shape[-1] % OCTET == 0
