"""Byte-pair encoding, and the vocabularies that ship with Calotype."""

import heapq
import lzma
from typing import Any

from tokenizers import Regex, pre_tokenizers

from calotype.system.files import asset
from calotype.system.tasks import check_cancelled


def vocabulary(name: str) -> str:
    check_cancelled()
    return lzma.decompress(asset("tokenizers", name).read_bytes()).decode()


def merged(word: str, merges: dict[str, int], joint: str = " ") -> list[str]:
    """The library's BPE would stop every thread for 0.3 s to take in the merges.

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
