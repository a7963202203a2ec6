"""Finds the tensors of a graph that carry a residual stream, and so are stored as f32."""

from collections.abc import Sequence

from calotype.graph.tensor import Op, Tensor


def carries_stream(tensor: Tensor, users: Sequence[Tensor]) -> bool:
    """A stream that only products read has ended, and they would round it anyway."""
    if any(map(_is_residual_sum, users)):
        return True
    return _is_residual_sum(tensor) and any(
        user.op in (Op.NORM, Op.CONCAT, Op.NARROW) for user in users
    )


def _is_residual_sum(tensor: Tensor) -> bool:
    if tensor.op is not Op.ADD:
        return False
    among_tokens = len(tensor.shape) == 3 and tensor.inputs[1].rows == tensor.rows
    return tensor.attributes.get("stream", among_tokens)
