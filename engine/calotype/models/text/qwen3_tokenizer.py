"""Qwen3's tokenizer."""

import functools
import heapq
from typing import Any

from tokenizers import Regex, normalizers, pre_tokenizers

from calotype.models.text.flow_text import vocabulary
from calotype.system.tasks import check_cancelled

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def tokenize(text: str) -> list[int]:
    """Text that looks like a control token stays text."""
    splitter, ids, merges = _vocabulary()
    words = splitter.pre_tokenize_str(normalizers.NFC().normalize_str(text))
    return [ids[piece] for word, _ in words for piece in _merged(word, merges)]


def _merged(word: str, merges: dict[str, int]) -> list[str]:
    """Byte-pair encoding. The library's would stop every thread for 0.3 s to take in the merges."""
    pieces = list(word)  # each at the place where it begins; "" once it has been joined on
    previous = list(range(-1, len(word)))
    candidates: list[tuple[int, int]] = []

    def rank(place: int) -> int | None:
        after = place + len(pieces[place])
        return merges.get(f"{pieces[place]} {pieces[after]}") if after < len(word) else None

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


@functools.cache
def _vocabulary() -> tuple[Any, dict[str, int], dict[str, int]]:
    """What splits text into words, each token's id, and each merge's rank."""
    # The vocabulary is the 256 bytes followed by the result of each merge.
    lines = vocabulary("qwen3-merges.txt.xz").splitlines()
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + [line.replace(" ", "") for line in lines]
    check_cancelled()
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return splitter, {t: n for n, t in enumerate(tokens)}, {line: n for n, line in enumerate(lines)}
