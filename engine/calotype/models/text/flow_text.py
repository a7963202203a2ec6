"""What the T5 and Qwen3 text encoders share."""

import lzma
from collections.abc import Sequence

import numpy as np

from calotype.errors import InputError
from calotype.formats.tensors import Parameter
from calotype.networks.tokens import token_vectors
from calotype.system.arrays import Floats
from calotype.system.files import asset
from calotype.system.tasks import check_cancelled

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
    return np.where(np.arange(length) < visible, np.float32(0), np.float32(-1e30))


def extended(rows: Floats, length: int) -> Floats:
    """Zeros appended along the next-to-last axis."""
    result = np.zeros((*rows.shape[:-2], length, rows.shape[-1]), np.float32)
    result[..., : rows.shape[-2], :] = rows
    return result


def vocabulary(name: str) -> str:
    check_cancelled()
    return lzma.decompress(asset("tokenizers", name).read_bytes()).decode()
