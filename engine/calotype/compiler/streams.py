"""Finds the tensors of a graph that carry a residual stream, and so are stored as f32."""

from collections.abc import Sequence

from calotype.graph.tensor import Op, Tensor


def carries_stream(tensor: Tensor, users: Sequence[Tensor]) -> bool:
    """A stream that only products read has ended, and they would round it anyway."""
    if any("stream" in user.attributes for user in users):
        return True
    return "stream" in tensor.attributes and any(user.op is not Op.LINEAR for user in users)
