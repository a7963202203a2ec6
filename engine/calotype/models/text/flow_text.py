"""What the flow families' text encoders share, and Qwen3's tokenizer."""

import functools
import heapq
import lzma
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from tokenizers import Regex, decoders, normalizers, pre_tokenizers

from calotype.errors import InputError
from calotype.formats.tensors import Parameter
from calotype.graph.ops import HIDDEN
from calotype.networks.host import token_vectors
from calotype.system.arrays import Floats
from calotype.system.files import asset
from calotype.system.tasks import check_cancelled

#: Eight times what the models were trained on. No prompt is ever cut short.
MAX_TOKENS = 4096
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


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


def vocabulary(name: str) -> str:
    check_cancelled()
    return lzma.decompress(asset("tokenizers", name).read_bytes()).decode()


def tokenize(text: str) -> list[int]:
    """Text that looks like a control token stays text."""
    splitter, ids, merges = _vocabulary()
    words = splitter.pre_tokenize_str(normalizers.NFC().normalize_str(text))
    return [ids[piece] for word, _ in words for piece in merged(word, merges)]


def detokenize(ids: Iterable[int]) -> str:
    tokens = _tokens()
    return str(decoders.ByteLevel().decode([tokens[each] for each in ids]))


@functools.cache
def _tokens() -> list[str]:
    return list(_vocabulary()[1])


def merged(word: str, merges: dict[str, int], joint: str = " ") -> list[str]:
    """Byte-pair encoding. The library's would stop every thread for 0.3 s to take in the merges.

    `merges` gives the rank of two pieces with `joint` between them.
    """
    pieces = list(word)  # each at the place where it begins; "" once it has been joined on
    previous = list(range(-1, len(word)))
    candidates: list[tuple[int, int]] = []

    def rank(place: int) -> int | None:
        after = place + len(pieces[place])
        return merges.get(pieces[place] + joint + pieces[after]) if after < len(word) else None

    def offer(place: int) -> None:
        if place >= 0 and (found := rank(place)) is not None:
            heapq.heappush(candidates, (found, place))

    for place in range(len(word)):
        offer(place)
    while candidates:
        expected, place = heapq.heappop(candidates)
        if rank(place) == expected:
            after = place + len(pieces[place])
            pieces[place], pieces[after] = pieces[place] + pieces[after], ""
            previous[place + len(pieces[place])] = place
            offer(previous[place])
            offer(place)
    return [piece for piece in pieces if piece]


def word_splitter(pattern: str) -> Any:
    """Its words have a letter for each byte."""
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


@functools.cache
def _vocabulary() -> tuple[Any, dict[str, int], dict[str, int]]:
    """What splits text into words, each token's id, and each merge's rank."""
    # The vocabulary is the 256 bytes followed by the result of each merge.
    lines = vocabulary("qwen3-merges.txt.xz").splitlines()
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + [line.replace(" ", "") for line in lines]
    check_cancelled()
    splitter = word_splitter(_WORDS)
    return splitter, {t: n for n, t in enumerate(tokens)}, {line: n for n, line in enumerate(lines)}
