"""Turns a graph into steps: fuses epilogues, picks precisions and decodes weights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from calotype.arrays import Floats
from calotype.compiler.steps import (
    EPILOGUE,
    Feed,
    Lowered,
    Result,
    Step,
    Value,
    View,
    Window,
    assemble,
    round_up,
)
from calotype.formats.encodings import F16, F32
from calotype.formats.tensors import StoredTensor, computed
from calotype.graph.tensor import FEW_ROWS, OCTET, Graph, Tensor

#: Lets f16 hold activations up to 8e6, in steps no coarser than 8e-6 near zero.
HEADROOM = 7
_ROWS_PER_CHUNK, _MOST_CHUNKS = 128, 256
#: Above this size, a batch is computed item by item and a convolution's weights in parts.
_WORTH_CUTTING = 30 << 20
_STAGES = {
    "add": ("bias", "residual"),
    "multiply": ("gate",),
    "activate": ("first_activation", "last_activation"),
}


def lower(graph: Graph, *, half: bool) -> Lowered:
    """With `half`, everything but sums and residual streams is stored as f16."""
    return _Lowering(graph, half).run()


class _Lowering:
    def __init__(self, graph: Graph, half: bool) -> None:
        self.graph, self.half = graph, half
        self.tensors = graph.tensors()
        self.outputs = set(graph.outputs.values())
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.tensors:
            for operand in tensor.inputs:
                self.users[operand].append(tensor)
        self.views: dict[Tensor, View] = {}
        self.steps: dict[Value, Step] = {}
        self.leaves: dict[object, Value] = {}
        self.halved: dict[View, View] = {}

    def run(self) -> Lowered:
        for tensor in self.tensors:
            method = "elementwise" if tensor.op in _STAGES else tensor.op
            self.views[tensor] = getattr(self, f"_{method}")(tensor)
        results = [Result(name, self._result(t)) for name, t in self.graph.outputs.items()]
        return Lowered(list(self.steps.values()), results, self.half)

    def _result(self, tensor: Tensor) -> Value:
        view = self.views[tensor]
        if view.value.half or view.value not in self.steps or view != view.value.whole():
            view = self._copy(view, half=False)
        return view.value

    # Leaves and views

    def _input(self, tensor: Tensor) -> View:
        return Value(tensor.rows, tensor.channels, feed=Feed(**tensor.attributes)).whole()

    def _variable(self, tensor: Tensor) -> View:
        feed = Feed("", True, tensor.attributes["array"])
        return Value(tensor.rows, tensor.channels, feed=feed, from_weights=True).whole()

    def _weight(self, tensor: Tensor) -> View:
        stored = tensor.attributes["stored"]
        if len(stored.shape) == 1:
            return self._vector([stored])
        return self._leaf(stored)

    def _leaf(self, stored: StoredTensor) -> View:
        key = stored.identity, stored.shape
        if key not in self.leaves:
            rows, columns = stored.shape
            self.leaves[key] = Value(rows, columns, stored=stored, from_weights=True)
        return self.leaves[key].whole()

    def _vector(self, parts: Sequence[StoredTensor]) -> View:
        """Vectors that no kernel can read as stored are tiny, so the host widens them."""
        size = sum(part.size for part in parts)
        if len(parts) == 1 and _is_plain(parts[0]):
            return self._leaf(parts[0].reshaped((1, size)))

        def padded() -> Floats:
            return np.pad(np.concatenate([part.array() for part in parts]), (0, -size % OCTET))

        identity = tuple(part.identity for part in parts)
        widened = computed(identity, (1, round_up(size, OCTET)), padded)
        return self._leaf(widened).take_columns(0, size)

    def _reshape(self, tensor: Tensor) -> View:
        return self.views[tensor.inputs[0]]

    def _narrow(self, tensor: Tensor) -> View:
        (source,) = tensor.inputs
        axis, start = tensor.attributes["axis"], tensor.attributes["start"]
        view = self.views[source]
        if axis == len(tensor.shape) - 1:
            return view.take_columns(start, start + tensor.channels)
        runs = math.prod(tensor.shape[:axis])
        taken, skipped = tensor.rows // runs, start * math.prod(tensor.shape[axis + 1 : -1])
        starts = range(skipped, source.rows, source.rows // runs)
        parts = [(view.take_rows(at, at + taken), n * taken, 0) for n, at in enumerate(starts)]
        return parts[0][0] if runs == 1 else self._emit(assemble(self._value(tensor), parts))

    def _concat(self, tensor: Tensor) -> View:
        if len(tensor.shape) == 1 and all(part.op == "weight" for part in tensor.inputs):
            return self._vector([part.attributes["stored"] for part in tensor.inputs])
        axis, views = tensor.attributes["axis"], [self.views[part] for part in tensor.inputs]
        parts, position = [], 0
        if axis == len(tensor.shape) - 1:
            for view in views:
                parts.append((view, 0, position))
                position += view.columns
        else:
            runs = math.prod(tensor.shape[:axis])
            for run in range(runs):
                for view in views:
                    rows = view.rows // runs
                    parts.append((view.take_rows(run * rows, (run + 1) * rows), position, 0))
                    position += rows
        return self._emit(assemble(self._value(tensor), parts))

    # Work

    def _linear(self, tensor: Tensor) -> View:
        x, w = (self.views[operand] for operand in tensor.inputs)
        if x.rows <= FEW_ROWS and w.value.pitch % OCTET == 0:
            return self._step("matmul", tensor, {"x": self._plain(x), "w": w}, few_rows=True)
        return self._step("matmul", tensor, {"x": self._halved(x), "w": self._halved(w)})

    def _conv(self, tensor: Tensor) -> View:
        image, kernel = tensor.inputs
        upsample_to = tensor.attributes["upsample_to"]
        height, width = upsample_to or image.shape[1:3]
        window = Window(
            height,
            width,
            upsample_to is not None,
            tensor.attributes["stride"],
            tensor.attributes["padding"],
            stored_lines=image.shape[1],
            stored_width=image.shape[2],
            output_lines=tensor.shape[1],
            output_width=tensor.shape[2],
        )
        x = self._halved(self.views[image])
        taps_first = Value(kernel.rows, 9 * round_up(image.channels, OCTET), self.half)
        taps_first.largest_piece = _WORTH_CUTTING
        w = self._emit(assemble(taps_first, [(self.views[kernel], 0, 0)], taps=9))
        return self._step("matmul", tensor, {"x": x, "w": w}, window=window)

    def _norm(self, tensor: Tensor) -> View:
        view = self._step("norm", tensor, self._operands(tensor), **tensor.attributes)
        view.value.headroom = 0
        return view

    def _group_norm(self, tensor: Tensor) -> View:
        operands, items = self._operands(tensor), tensor.shape[0]
        pixels, padded = tensor.rows // items, round_up(tensor.channels, OCTET)
        chunks = min(-(-pixels // _ROWS_PER_CHUNK), _MOST_CHUNKS)
        sums = Value(items * chunks, 2 * padded)
        moments = self._emit(Step("moments", sums, {"x": operands["x"]}, {"items": items}))
        attributes = {**tensor.attributes, "pixels": pixels, "channels": tensor.channels}
        affine = self._emit(
            Step("affine", Value(items, 2 * padded), operands | {"x": moments}, attributes)
        )
        scale, shift = (affine.take_columns(at, at + tensor.channels) for at in (0, padded))
        view = self._step("map", tensor, {"x": operands["x"], "gate": scale, "residual": shift})
        view.value.headroom = 0
        return view

    def _attention(self, tensor: Tensor) -> View:
        views = [self.views[operand] for operand in tensor.inputs]
        attributes = {**tensor.attributes, "items": tensor.shape[0], "queries": tensor.shape[1]}
        operands = dict(zip("xwv", map(self._halved, views), strict=False))
        operands |= zip(attributes.pop("biases"), map(self._plain, views[3:]), strict=True)
        return self._step("attention", tensor, operands, **attributes)

    def _rope(self, tensor: Tensor) -> View:
        return self._step("rope", tensor, self._operands(tensor), **tensor.attributes)

    def _kron(self, tensor: Tensor) -> View:
        return self._step("kron", tensor, self._operands(tensor))

    def _elementwise(self, tensor: Tensor) -> View:
        """Joins the epilogue of the latest step that has room, or else starts a map."""
        for main in sorted(tensor.inputs, key=lambda operand: -operand.serial):
            step = self.steps.get(self.views[main].value)
            fusable = step and step.kind in ("matmul", "norm", "map") and main.rows == tensor.rows
            if step and fusable and self._is_private(main) and self._extend(step, tensor, main):
                step.output.set_precision(self._is_half(tensor))
                return self._emit(self.steps.pop(step.output))
        main = tensor.inputs[0]
        step = Step("map", self._value(tensor), {"x": self._plain(self.views[main])})
        self._extend(step, tensor, main)
        return self._emit(step)

    def _extend(self, step: Step, tensor: Tensor, main: Tensor) -> bool:
        taken = max((n for n, stage in enumerate(EPILOGUE) if step.has(stage)), default=-1)
        free = [stage for stage in _STAGES[tensor.op] if EPILOGUE.index(stage) > taken]
        if not free or main.channels != tensor.channels:
            return False
        if tensor.op == "activate":
            step.attributes[free[0]] = tensor.attributes["function"]
        else:
            other = tensor.inputs[1 if main is tensor.inputs[0] else 0]
            step.operands[free[0]] = self._plain(self.views[other])
        return True

    def _is_private(self, tensor: Tensor) -> bool:
        """Whether exactly one op reads this value, and reads all of it."""
        if len(self.users[tensor]) != 1 or tensor in self.outputs or tensor.op == "narrow":
            return False
        return tensor.op != "reshape" or self._is_private(tensor.inputs[0])

    # Precision

    def _is_half(self, tensor: Tensor) -> bool:
        if not self.half or tensor in self.outputs or tensor.rows <= FEW_ROWS:
            return False
        if len(tensor.shape) != 3:
            return True
        users = self.users[tensor]
        enters_stream = any(_is_residual_sum(user) for user in users)
        stays_in_stream = _is_residual_sum(tensor) and any(
            user.op in ("norm", "concat", "narrow") for user in users
        )
        return not (enters_stream or stays_in_stream)

    def _value(self, tensor: Tensor) -> Value:
        value = Value(tensor.rows, tensor.channels, self._is_half(tensor), HEADROOM)
        if len(tensor.shape) > 2 and tensor.shape[0] > 1:
            value.largest_piece = max(value.nbytes // tensor.shape[0], _WORTH_CUTTING)
        return value

    def _plain(self, view: View) -> View:
        """The view as any kernel can read it."""
        stored = view.value.stored
        return view if stored is None or _is_plain(stored) else self._halved(view)

    def _halved(self, view: View) -> View:
        """The view as a matrix unit can read it."""
        stored = view.value.stored
        if view.value.encoding is (F16 if self.half else F32) and (not stored or _is_plain(stored)):
            return view
        if view not in self.halved:
            self.halved[view] = self._copy(view, half=self.half)
        return self.halved[view]

    def _copy(self, view: View, *, half: bool) -> View:
        return self._emit(assemble(Value(view.rows, view.columns, half, HEADROOM), [(view, 0, 0)]))

    def _operands(self, tensor: Tensor) -> dict[str, View]:
        views = (self._plain(self.views[operand]) for operand in tensor.inputs)
        return dict(zip("xwv", views, strict=False))

    def _step(self, kind: str, tensor: Tensor, operands: dict[str, View], **rest: Any) -> View:
        return self._emit(Step(kind, self._value(tensor), operands, rest))

    def _emit(self, step: Step) -> View:
        output = step.output
        output.from_weights = all(view.value.from_weights for view in step.operands.values())
        if output.from_weights:
            output.headroom = 0
        self.steps[output] = step
        return output.whole()


def _is_plain(stored: StoredTensor) -> bool:
    return stored.encoding in (F16, F32) and not stored.scale and stored.shape[-1] % OCTET == 0


def _is_residual_sum(tensor: Tensor) -> bool:
    return tensor.op == "add" and tensor.inputs[1].rows == tensor.rows
