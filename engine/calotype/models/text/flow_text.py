"""What the flow families' text encoders share."""

from collections.abc import Sequence

import numpy as np

from calotype.errors import InputError
from calotype.formats.tensors import Parameter
from calotype.graph.ops import HIDDEN
from calotype.networks.host import token_vectors
from calotype.system.arrays import Floats

#: Eight times what the models were trained on. No prompt is ever cut short.
MAX_TOKENS = 4096


def text_key(index: int) -> str:
    """Where a prompt's encoding is kept in the conditioning."""
    return f"text.{index}"


def padded_length(tokens: int, least: int, step: int) -> int:
    """Lengths come in steps, so that most new prompts fit a graph that exists."""
    if tokens > MAX_TOKENS:
        raise InputError(
            f"The prompt makes {tokens:,} tokens and the limit is {MAX_TOKENS:,}. Shorten it."
        )
    return max(least, tokens + -tokens % step)


def look_up(table: Parameter, ids: Sequence[int], length: int, padding: int) -> Floats:
    """The padded tokens' vectors, [1, length, width]."""
    return token_vectors(table, [*ids, *[padding] * (length - len(ids))])[None]


def hiding(visible: int, length: int) -> Floats:
    """A key bias that hides all but the first `visible` tokens."""
    return np.where(np.arange(length) < visible, np.float32(0), np.float32(HIDDEN))


def extended(rows: Floats, length: int) -> Floats:
    """Zeros appended along the next-to-last axis."""
    result = np.zeros((*rows.shape[:-2], length, rows.shape[-1]), np.float32)
    result[..., : rows.shape[-2], :] = rows
    return result
