"""What lowering looks for in a graph: residual streams, and pairs of steps that become one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from calotype.compiler.steps import (
    Assemble,
    AssemblyPart,
    Attention,
    DType,
    Epilogue,
    Matmul,
    Norm,
    RoundedSum,
    Step,
    Value,
    View,
    Window,
)
from calotype.formats.rotation import GROUPS
from calotype.graph.tensor import OCTET, Op, Tensor

_PIXELS_A_CHANNEL = 16  # so that a folded weight is no larger than the output
_WINOGRAD_CHANNELS = 16


def carries_stream(tensor: Tensor, users: Sequence[Tensor]) -> bool:
    """A stream that only matmuls read has ended, and they would round it anyway."""
    if any("stream" in user.attributes for user in users):
        return True
    return "stream" in tensor.attributes and any(user.op is not Op.LINEAR for user in users)


def gated(
    values: Step | None, gates: Step | None, makers: Mapping[Value, Step]
) -> tuple[Matmul, Assemble | None] | None:
    """values × gates in the place of `values`, if they are two layers of one input.

    Unless their weights are the halves of one already, there is also a step that makes them so.
    """
    if not (isinstance(values, Matmul) and isinstance(gates, Matmul)):
        return None
    if any(each.window or each.few_rows or each.gated for each in (values, gates)):
        return None
    weight, bias, activation = values.weight, values.epilogue.bias, gates.epilogue.first_activation
    if (values.x, weight.rows) != (gates.x, gates.weight.rows) or (bias and bias.rows > 1):
        return None
    epilogues = Epilogue(bias), Epilogue(bias and _beside(bias), activation)
    if not activation or (values.epilogue, gates.epilogue) != epilogues:
        return None
    both, stack = weight.take_rows(0, 2 * weight.rows), None
    if gates.weight != weight.take_rows(weight.rows, 2 * weight.rows):
        stack = _stacked(weight, gates.weight, makers)
        if not stack or weight.value.nbytes > gates.output.nbytes:  # it would take more memory
            return None
        both = stack.output.whole()
    epilogue = Epilogue(bias and bias.take_columns(0, 2 * bias.columns), activation)
    return Matmul(values.output, values.x, both, epilogue=epilogue, gated=True), stack


def _stacked(upper: View, lower: View, makers: Mapping[Value, Step]) -> Assemble | None:
    """In the place of the two steps that decode or round them."""
    first, second = makers.get(upper.value), makers.get(lower.value)
    if not (isinstance(first, Assemble) and isinstance(second, Assemble)):
        return None
    if (upper, lower, first.rotation) != (
        upper.value.whole(),
        lower.value.whole(),
        second.rotation,
    ):
        return None
    below = [part._replace(row=upper.rows + part.row) for part in second.parts]
    return replace(first, output=upper.value.resized(2 * upper.rows), parts=[*first.parts, *below])


def can_fold(window: Window, kernel: View, pixels: int, limit: int) -> bool:
    """See Window.folded. With few pixels, summing the weights would cost what it saves."""
    doubled, channels = (2 * window.stored_lines, 2 * window.stored_width), kernel.columns // 9
    same_size = (window.height, window.width) == (window.output_lines, window.output_width)
    usual = (window.side, window.stride, window.padding) == (3, 1, 1) and same_size
    fits = channels % OCTET == 0 and kernel.rows * DType.F16.row_bytes(16 * channels) <= limit
    worth_it = pixels >= _PIXELS_A_CHANNEL * channels
    return (window.height, window.width) == doubled and usual and fits and worth_it


def suits_winograd(window: Window, channels: int) -> bool:
    """With few channels, its transforms would cost what it saves."""
    return (window.side, window.stride) == (3, 1) and channels >= _WINOGRAD_CHANNELS


def can_sum_in_half(step: Matmul) -> bool:
    """Not a matmul that makes a weight: a LoRA's factors are too small for it."""
    return not (step.few_rows or step.depthwise or step.eight_bit or step.output.from_weights)


def can_score_in_half(step: Attention) -> bool:
    """Where all queries have the same bias, if any."""
    return not (step.causal or step.offset_bias or step.pair_bias or step.bias_rows)


def rounded(view: View, rotation: int, makers: Mapping[Value, Step], limit: int) -> Step:
    """What makes the view's 8-bit codes. Where it can, it takes over from what makes the view."""
    output, maker = Value(view.rows, view.columns, DType.I8), makers.get(view.value)
    is_whole = view == view.value.whole()
    if isinstance(maker, Norm) and is_whole and _is_plain_norm(maker):
        return replace(maker, output=output, rotation=rotation)
    if isinstance(maker, Assemble) and is_whole and _can_be_rounded_in_parts(maker):
        return Assemble(output, maker.parts, rotation=rotation)
    if isinstance(maker, Matmul) and view.columns == view.value.columns:
        base = _base_of_lora(maker, makers)
        if base and maker.weight.value.nbytes <= limit:  # so is never cut
            weight, up = (
                each.take_rows(view.row, view.row + view.rows) for each in (base, maker.x)
            )
            return RoundedSum(output, weight, up, maker.weight, maker.epilogue.gate, rotation)
    return Assemble(output, [AssemblyPart(view)], rotation=rotation)


def _is_plain_norm(norm: Norm) -> bool:
    """Of whole rows, with at most one gain and one shift for all of them."""
    gain, shift = norm.epilogue.gate, norm.epilogue.residual
    sizes = {(view.rows, view.columns) for view in norm.epilogue.operands}
    is_plain = norm.epilogue == Epilogue(gate=gain, residual=shift)
    return is_plain and norm.width == norm.x.columns and sizes <= {(1, norm.width)}


def _can_be_rounded_in_parts(step: Assemble) -> bool:
    """Whether it only puts whole rows one below another, or two activations side by side."""
    views = [part.view for part in step.parts]
    if all(view.columns == step.output.columns for view in views):
        return True
    return len(views) == 2 and all(
        view.value.stored is None and view.columns % min(GROUPS) == 0 for view in views
    )


def _base_of_lora(step: Matmul, makers: Mapping[Value, Step]) -> View | None:
    """If it computes a weight as base + up·down × strength: the base, as it is stored."""
    bias, _, strength, residual, _ = step.epilogue
    base = bias or residual
    if step.epilogue not in (Epilogue(bias), Epilogue(gate=strength, residual=residual)):
        return None
    if not (base and step.output.from_weights) or step.window or step.few_rows:
        return None
    if base.rows != step.output.rows or (strength and strength.rows > 1):
        return None
    decoding = makers.get(base.value)
    if isinstance(decoding, Assemble) and len(decoding.parts) == 1 and base == base.value.whole():
        base = decoding.parts[0].view
    return base


def _beside(view: View) -> View:
    return view.take_columns(view.columns, 2 * view.columns)
