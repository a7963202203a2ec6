"""Qwen's tokenizer, and its form of a chat."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tokenizers import decoders, normalizers, pre_tokenizers

from calotype.models.text.byte_pairs import merged, vocabulary, word_splitter
from calotype.system.tasks import check_cancelled

PAD, TURN_START, TURN_END, THOUGHT_START, THOUGHT_END = 151643, 151644, 151645, 151667, 151668
VISION_START, VISION_END, PICTURE = 151652, 151653, 151655
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

Runs = tuple[tuple[int, ...], ...]  # of tokens, with a picture between each two


def tokenize(text: str) -> list[int]:
    """Text that looks like a control token stays text."""
    splitter, ids, merges = _vocabulary()
    words = splitter.pre_tokenize_str(normalizers.NFC().normalize_str(text))
    return [ids[piece] for word, _ in words for piece in merged(word, merges)]


def detokenize(ids: Iterable[int]) -> str:
    tokens = _tokens()
    return str(decoders.ByteLevel().decode([tokens[each] for each in ids]))


def chat(prompt: str, *, system: str | None = None, empty_thought: bool = False) -> tuple[int, ...]:
    return chat_runs(system, [prompt], empty_thought=empty_thought)[0]


def chat_runs(
    system: str | None,
    texts: Sequence[str],
    *,
    empty_thought: bool = False,
    tokenize: Callable[[str], list[int]] = tokenize,
    start: int = TURN_START,
    end: int = TURN_END,
) -> Runs:
    """In ChatML: a user's turn, with a picture between each two texts, and the answer's opening."""
    between_turns = [end, *tokenize("\n"), start]
    runs = [[start] if system is None else [start, *tokenize(f"system\n{system}"), *between_turns]]
    runs[0] += tokenize(f"user\n{texts[0]}")
    for text in texts[1:]:
        runs[-1].append(VISION_START)
        runs.append([VISION_END, *tokenize(text)])
    runs[-1] += [*between_turns, *tokenize("assistant\n")]
    if empty_thought:
        runs[-1] += [THOUGHT_START, *tokenize("\n\n"), THOUGHT_END, *tokenize("\n\n")]
    return tuple(map(tuple, runs))


@functools.cache
def _tokens() -> list[str]:
    return list(_vocabulary()[1])


@functools.cache
def _vocabulary() -> tuple[Any, dict[str, int], dict[str, int]]:
    """What splits text into words, each token's id, and each merge's rank."""
    # The vocabulary is the 256 bytes followed by the result of each merge.
    lines = vocabulary("qwen3-merges.txt.xz").splitlines()
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + [line.replace(" ", "") for line in lines]
    check_cancelled()
    splitter = word_splitter(_WORDS)
    return splitter, {t: n for n, t in enumerate(tokens)}, {line: n for n, line in enumerate(lines)}
