"""What lowering looks for in a graph: residual streams, and gated layers that become one matmul."""

from collections.abc import Sequence

from calotype.compiler.steps import Epilogue, Matmul, Step, View
from calotype.graph.tensor import Op, Tensor


def carries_stream(tensor: Tensor, users: Sequence[Tensor]) -> bool:
    """A stream that only products read has ended, and they would round it anyway."""
    if any("stream" in user.attributes for user in users):
        return True
    return "stream" in tensor.attributes and any(user.op is not Op.LINEAR for user in users)


def gated(values: Step | None, gates: Step | None) -> Matmul | None:
    """values × gates in the place of `values`, if they are the two halves of one layer."""
    if not (isinstance(values, Matmul) and isinstance(gates, Matmul)):
        return None
    if values.window or values.few_rows or values.eight_bit or values.gated or values.x != gates.x:
        return None
    weight, bias = values.weight, values.epilogue.bias
    activation = gates.epilogue.first_activation
    if not (bias and bias.rows == 1 and activation and values.epilogue == Epilogue(bias)):
        return None
    if (gates.weight, gates.epilogue) != (_below(weight), Epilogue(_beside(bias), activation)):
        return None
    epilogue = Epilogue(bias.take_columns(0, 2 * bias.columns), activation)
    both = weight.take_rows(0, 2 * weight.rows)
    return Matmul(values.output, values.x, both, epilogue=epilogue, gated=True)


def _below(view: View) -> View:
    return view.take_rows(view.rows, 2 * view.rows)


def _beside(view: View) -> View:
    return view.take_columns(view.columns, 2 * view.columns)
