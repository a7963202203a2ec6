"""Turns a graph into steps: fuses epilogues, picks dtypes and decodes weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from calotype.compiler.builder import HEADROOM, WORTH_CUTTING, StepBuilder
from calotype.compiler.eight_bit import Precision, with_eight_bit_matmuls
from calotype.compiler.layout import Target
from calotype.compiler.patterns import (
    can_fold,
    can_score_in_half,
    can_sum_in_half,
    carries_stream,
    gated,
    suits_winograd,
)
from calotype.compiler.steps import (
    Affine,
    Assemble,
    AssemblyPart,
    Attention,
    CachedAttention,
    DType,
    Epilogue,
    Feed,
    Fusing,
    Kron,
    Lowered,
    Map,
    Matmul,
    Moments,
    Norm,
    Pool,
    Result,
    Rope,
    Sample,
    Value,
    View,
    Window,
    needed,
    round_up,
)
from calotype.compiler.wide_heads import as_matmuls
from calotype.formats.encodings import F32
from calotype.graph.tensor import FEW_ROWS, OCTET, Graph, Op, Tensor
from calotype.system.tasks import check_cancelled

_ROWS_PER_CHUNK, _MOST_CHUNKS = 128, 256
_LARGEST_BATCH = 8  # more items are windows or tokens of one picture


def lower(
    graph: Graph, target: Target, precision: Precision = "exact", *, stacks: bool = True
) -> Lowered:
    """Everything but sums, outputs and residual streams is stored in the target's dtype.

    With `stacks`, a gated layer's two weights may be decoded into one value.
    """
    graph = with_eight_bit_matmuls(graph, precision, target.eight_bit_pays)
    lowered = _Lowering(graph, target, stacks).run()
    for step in lowered.steps if precision != "exact" else ():
        if isinstance(step, Matmul):
            step.half_sums = target.sums_in_half and can_sum_in_half(step)
        elif isinstance(step, Attention):
            step.half_scores = target.scores_in_half and can_score_in_half(step)
    return lowered


class _Lowering(StepBuilder):
    def __init__(self, graph: Graph, target: Target, stacks: bool) -> None:
        super().__init__(target)
        self.graph, self.target, self.stacks = graph, target, stacks
        self.tensors = graph.tensors()
        self.outputs = set(graph.outputs.values())
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.tensors:
            for operand in tensor.inputs:
                self.users[operand].append(tensor)
        self.views: dict[Tensor, View] = {}

    def run(self) -> Lowered:
        rules: Mapping[Op, Callable[[Tensor], View]] = {
            Op.INPUT: self._input,
            Op.VARIABLE: self._variable,
            Op.WEIGHT: self._weight,
            Op.RESHAPE: self._reshape,
            Op.NARROW: self._narrow,
            Op.CONCAT: self._concat,
            Op.ADD: self._elementwise,
            Op.MULTIPLY: self._multiply,
            Op.ACTIVATE: self._elementwise,
            Op.LINEAR: self._linear,
            Op.CONV: self._conv,
            Op.NORM: self._norm,
            Op.GROUP_NORM: self._group_norm,
            Op.ATTENTION: self._attention,
            Op.CACHED_ATTENTION: self._cached_attention,
            Op.ROPE: self._rope,
            Op.KRON: self._kron,
            Op.DEPTHWISE: self._conv,
            Op.POOL: self._pool,
            Op.SAMPLE: self._sample,
        }
        for tensor in self.tensors:
            check_cancelled()
            self.views[tensor] = rules[tensor.op](tensor)
        results = [Result(name, self._result(t)) for name, t in self.graph.outputs.items()]
        return Lowered(needed(list(self.steps.values()), results), results, self.dtype)

    def _result(self, tensor: Tensor) -> Value:
        view = self.views[tensor]
        value = view.value
        if value.dtype is not DType.F32 or value not in self.steps or view != value.whole():
            return self.copy(view, DType.F32).value
        return value

    # Leaves and views

    def _input(self, tensor: Tensor) -> View:
        feed = Feed(tensor.attributes["name"], tensor.attributes["fixed"])
        return Value(tensor.rows, tensor.channels, feed=feed).whole()

    def _variable(self, tensor: Tensor) -> View:
        feed = Feed("", True, tensor.attributes["array"])
        return Value(tensor.rows, tensor.channels, feed=feed, from_weights=True).whole()

    def _weight(self, tensor: Tensor) -> View:
        stored = tensor.attributes["stored"]
        if len(stored.shape) == 1:
            return self.vector([stored])
        return self.leaf(stored)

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
        parts = [
            AssemblyPart(view.take_rows(at, at + taken), n * taken) for n, at in enumerate(starts)
        ]
        return parts[0].view if runs == 1 else self.emit(Assemble(self._value(tensor), parts))

    def _concat(self, tensor: Tensor) -> View:
        if len(tensor.shape) == 1 and all(part.op is Op.WEIGHT for part in tensor.inputs):
            return self.vector([part.attributes["stored"] for part in tensor.inputs])
        axis, views = tensor.attributes["axis"], [self.views[part] for part in tensor.inputs]
        parts, position = [], 0
        if axis == len(tensor.shape) - 1:
            for view in views:
                parts.append(AssemblyPart(view, column=position))
                position += view.columns
        else:
            runs = math.prod(tensor.shape[:axis])
            for run in range(runs):
                for view in views:
                    rows = view.rows // runs
                    parts.append(
                        AssemblyPart(view.take_rows(run * rows, (run + 1) * rows), position)
                    )
                    position += rows
        return self.emit(Assemble(self._value(tensor), parts))

    # Work

    def _linear(self, tensor: Tensor) -> View:
        x, weight = (self.views[operand] for operand in tensor.inputs)
        output = self._value(tensor)
        if rotation := tensor.attributes.get("rotation"):
            codes = self.rotated(x, rotation, DType.I8), self.codes(weight, rotation)
            return self.emit(Matmul(output, *codes))
        # The GPU's kernel reads a rotated weight as it is stored, so x is rotated to match.
        rotation = weight.value.encoding.rotation if self.dtype is DType.F16 else 0
        cut_short = rotation and weight.columns < weight.value.columns
        if x.rows <= FEW_ROWS and weight.value.pitch % OCTET == 0 and not cut_short:
            x = self.rotated(self.plain(x), rotation, DType.F32) if rotation else self.plain(x)
            return self.emit(Matmul(output, x, weight, few_rows=True))
        return self.emit(Matmul(output, self.factor(x), self.factor(weight)))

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
            wraps=tensor.attributes["wrap"],
            whole_lines=image.shape[1],
            side=tensor.attributes["side"],
        )
        if tensor.op is Op.DEPTHWISE:
            x, weight = self._operands(tensor)
            return self.emit(Matmul(self._value(tensor), x, weight, window, depthwise=True))
        x = self.factor(self.views[image])
        if self.dtype is DType.F16 and can_fold(
            window, self.views[kernel], tensor.rows, self.target.largest_value
        ):
            sums = Value(kernel.rows, 16 * x.columns, self.dtype)
            weight = self.emit(Assemble(sums, [AssemblyPart(self.views[kernel])], 9, folded=True))
            window = replace(window, folded=True)
        elif self.dtype is DType.F32 and suits_winograd(window, x.columns):
            weight, window = self.views[kernel], replace(window, winograd=True)
        else:
            weight = self.taps_first(self.views[kernel], window.side**2)
        return self.emit(Matmul(self._value(tensor), x, weight, window))

    def _norm(self, tensor: Tensor) -> View:
        (x,), given = self._operands(tensor), tensor.attributes
        output = self._value(tensor, headroom=0)
        return self.emit(Norm(output, x, given["width"], given["eps"], given["centre"]))

    def _group_norm(self, tensor: Tensor) -> View:
        (x, weight, bias), given = self._operands(tensor), tensor.attributes
        items = tensor.shape[0]
        pixels, padded = tensor.rows // items, round_up(tensor.channels, OCTET)
        chunks = min(-(-pixels // _ROWS_PER_CHUNK), _MOST_CHUNKS)
        moments = self.emit(Moments(Value(items * chunks, 2 * padded), x, items))
        settings = given["groups"], pixels, given["eps"], given["centre"]
        affine = self.emit(Affine(Value(items, 2 * padded), moments, weight, bias, *settings))
        scale, shift = (affine.take_columns(at, at + tensor.channels) for at in (0, padded))
        output = self._value(tensor, headroom=0)
        return self.emit(Map(output, x, Epilogue(gate=scale, residual=shift)))

    def _attention(self, tensor: Tensor) -> View:
        views, given = [self.views[operand] for operand in tensor.inputs], tensor.attributes
        queries, keys, values = map(self.factor, views[:3])
        biases = dict(zip(given["biases"], map(self.plain, views[3:]), strict=True))
        key_bias = biases.get("key_bias")
        if key_bias and key_bias.value.encoding is not F32:
            key_bias = self.copy(key_bias, DType.F32)
        step = Attention(
            self._value(tensor),
            queries,
            keys,
            values,
            key_bias,
            biases.get("offset_bias"),
            items=tensor.shape[0],
            width=given["width"],
            scale=given["scale"],
            causal=given["causal"],
            all_queries=tensor.shape[1],
            pair_bias=biases.get("pair_bias"),
            bias_rows=biases.get("bias_rows"),
        )
        steps = as_matmuls(step) if self.dtype is DType.F16 else [step]
        return [self.emit(each) for each in steps][-1]

    def _cached_attention(self, tensor: Tensor) -> View:
        (x, cache, place, *gains), given = self._operands(tensor), tensor.attributes
        operands = x, cache, place, tuple(gains)
        return self.emit(
            CachedAttention(self._value(tensor), *operands, given["width"], given["eps"])
        )

    def _rope(self, tensor: Tensor) -> View:
        x, cos, sin = self._operands(tensor)
        step = Rope(self._value(tensor), x, cos, sin, tensor.attributes["interleaved"])
        norm = self.steps.get(x.value)
        # On a GPU, taking over the heads' norm saves a pass through memory.
        fusing = self.dtype is DType.F16 and self._is_private(tensor.inputs[0])
        if fusing and isinstance(norm, Norm) and norm.rms_gain and norm.width == cos.columns:
            step.x, step.gain, step.eps = norm.x, norm.rms_gain, norm.eps
        return self.emit(step)

    def _kron(self, tensor: Tensor) -> View:
        left, right = self._operands(tensor)
        return self.emit(Kron(self._value(tensor), left, right))

    def _sample(self, tensor: Tensor) -> View:
        (x, places, *others), given = self._operands(tensor), tensor.attributes
        moves = dict(zip(given["moves"], others, strict=True))
        output = self._value(tensor)
        if given["side"] > 1:  # many times the image, and only a matmul reads it
            output.largest_piece = WORTH_CUTTING
        _, height, width, _ = tensor.inputs[0].shape
        settings = height, width, given["side"], given["border"], given["whole"]
        return self.emit(
            Sample(output, x, places, moves.get("offsets"), moves.get("gains"), *settings)
        )

    def _pool(self, tensor: Tensor) -> View:
        x, *weights = self._operands(tensor)
        output = Value(tensor.rows, tensor.channels)
        return self.emit(Pool(output, x, weights[0] if weights else None, 1 / x.rows))

    def _multiply(self, tensor: Tensor) -> View:
        if all(map(self._is_private, tensor.inputs)):
            gates, values = (self.steps.get(self.views[each].value) for each in tensor.inputs)
            step, stack = gated(values, gates, self.steps) or (None, None)
            is_whole = step and step.weight.value.nbytes <= self.target.largest_value
            is_wanted = step and self.target.gates_matmuls(step.eight_bit)
            if step and is_whole and is_wanted and (self.stacks or not stack):
                if stack:
                    self.emit(stack)
                step.output = self._value(tensor)
                return self.emit(step)
        return self._elementwise(tensor)

    def _elementwise(self, tensor: Tensor) -> View:
        """Joins the epilogue of the latest step that has room, or else starts a map."""
        for main in sorted(tensor.inputs, key=lambda operand: -operand.serial):
            step = self.steps.get(self.views[main].value)
            fits = main.rows == tensor.rows and self._is_private(main)
            if fits and isinstance(step, Fusing) and self._extend(step, tensor, main):
                step.output.set_dtype(self._dtype_of(tensor))
                return self.emit(self.steps.pop(step.output))
        main = tensor.inputs[0]
        step = Map(self._value(tensor), self.plain(self.views[main]))
        self._extend(step, tensor, main)
        return self.emit(step)

    def _extend(self, step: Fusing, tensor: Tensor, main: Tensor) -> bool:
        """Takes the first suitable stage after those that are in use, if there is one."""
        if main.channels != tensor.channels:
            return False
        epilogue = step.epilogue
        used = max((number for number, stage in enumerate(epilogue, 1) if stage), default=0)
        free = Epilogue._fields[used:]

        def other() -> View:
            return self.plain(self.views[tensor.inputs[1 if main is tensor.inputs[0] else 0]])

        match tensor.op:
            case Op.ADD if "bias" in free:
                step.epilogue = epilogue._replace(bias=other())
            case Op.ACTIVATE if "first_activation" in free:
                step.epilogue = epilogue._replace(first_activation=tensor.attributes["function"])
            case Op.MULTIPLY if "gate" in free:
                step.epilogue = epilogue._replace(gate=other())
            case Op.ADD if "residual" in free:
                step.epilogue = epilogue._replace(residual=other())
            case Op.ACTIVATE if "last_activation" in free:
                step.epilogue = epilogue._replace(last_activation=tensor.attributes["function"])
            case _:
                return False
        return True

    def _is_private(self, tensor: Tensor) -> bool:
        """Whether exactly one op reads this value, and reads all of it."""
        if len(self.users[tensor]) != 1 or tensor in self.outputs or tensor.op is Op.NARROW:
            return False
        return tensor.op is not Op.RESHAPE or self._is_private(tensor.inputs[0])

    # Dtypes

    def _dtype_of(self, tensor: Tensor) -> DType:
        exact = tensor in self.outputs or tensor.rows <= FEW_ROWS
        return DType.F32 if exact or carries_stream(tensor, self.users[tensor]) else self.dtype

    def _value(self, tensor: Tensor, headroom: int = HEADROOM) -> Value:
        value = Value(tensor.rows, tensor.channels, self._dtype_of(tensor), headroom)
        if len(tensor.shape) > 2 and 1 < tensor.shape[0] <= _LARGEST_BATCH:
            value.largest_piece = max(value.nbytes // tensor.shape[0], WORTH_CUTTING)
        return value

    def _operands(self, tensor: Tensor) -> list[View]:
        return [self.plain(self.views[operand]) for operand in tensor.inputs]
