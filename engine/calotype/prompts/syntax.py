"""Weights, brackets, escapes and BREAK. Any text within the limits parses, in linear time."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from calotype.errors import InputError
from calotype.request.conventions import OWN, Conventions
from calotype.request.items import MAX_PROMPT_CHARACTERS

MAX_NESTING = 1_000
MAX_WEIGHT = 100.0

_STEP = 1.1
_TOKEN = re.compile(
    r"""
      \\(?P<escaped>[()\[\]\\]?)
    | :\s*+(?P<weight>[+-]?(?:\d++\.?\d*+|\.\d++))\s*+\)
    | [()\[\]:]
    | [^\\()\[\]:]+
    """,
    re.VERBOSE,
)
_PARENTHESIS = re.compile(r"(?<!\\)[()]")
_LAST_NUMBER = re.compile(r":\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*\Z")
_LONGEST_NUMBER = 64  # characters, with the spaces around it
_BREAK = re.compile(r"\bBREAK\b")
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte that was not valid text
_RATIO = re.compile(r"(?<=\d):\d+\)")


@dataclass(frozen=True)
class WeightedText:
    text: str
    weight: float


class _Brackets:
    """One kind of bracket. A group's factor is known only once it closes."""

    def __init__(self, factor: float) -> None:
        self._default = factor
        self._parents = [0]
        self._factors = [1.0]
        self.current = 0
        self.depth = 0

    def open(self) -> None:
        self._parents.append(self.current)
        self._factors.append(self._default)
        self.current = len(self._parents) - 1
        self.depth += 1

    def close(self, factor: float | None = None) -> None:
        if factor is not None:
            self._factors[self.current] = _limited(factor)
        self.current = self._parents[self.current]
        self.depth -= 1

    def weights(self) -> list[float]:
        weights = [1.0]
        for parent, factor in zip(self._parents[1:], self._factors[1:], strict=True):
            weights.append(_limited(weights[parent] * factor))
        return weights


def parse(prompt: str) -> list[list[WeightedText]]:
    """The sections between BREAKs, each as runs of text with one weight.

    A bracket left open reaches to the end; one that closes nothing is text.
    """
    rounds, squares = _Brackets(_STEP), _Brackets(1 / _STEP)
    sections: list[list[tuple[str, int, int]]] = [[]]
    for token in _TOKEN.finditer(_accepted(prompt)):
        text = token[0]
        if text in ("(", "["):
            (rounds if text == "(" else squares).open()
            _check_nesting(rounds.depth + squares.depth)
        elif token["weight"] and rounds.depth:
            rounds.close(float(token["weight"]))
        elif text == ")" and rounds.depth:
            rounds.close()
        elif text == "]" and squares.depth:
            squares.close()
        else:
            first, *others = _BREAK.split(text if token["escaped"] is None else token["escaped"])
            sections[-1].append((first, rounds.current, squares.current))
            sections += ([(other, rounds.current, squares.current)] for other in others)
    raised, lowered = rounds.weights(), squares.weights()
    return [
        _joined(
            [WeightedText(text, _limited(raised[up] * lowered[down])) for text, up, down in section]
        )
        for section in sections
    ]


def parse_parentheses(prompt: str) -> list[WeightedText]:
    """As ComfyUI reads weights: an inner number replaces the outer, and only ( ) are markup.

    The runs are not joined, since each is tokenized by itself. From a bracket that is left open,
    all is text, unless it can take the one that closes at the very end.
    """
    prompt = _accepted(prompt)
    closing: dict[int, int] = {}
    marks = [mark.start() for mark in _PARENTHESIS.finditer(prompt)]
    opened: list[int] = []
    for place in marks:
        if prompt[place] == "(":
            opened.append(place)
            _check_nesting(len(opened))
        elif opened:
            closing[opened.pop()] = place
    opening = {end: place for place, end in closing.items()}
    spans: list[WeightedText] = []
    groups = [(len(prompt), len(prompt), 1.0)]  # where the text and the group end, and its weight
    start = depth = 0  # below 0, brackets are text

    def flush(end: int) -> None:
        if text := unescaped(prompt[start:end]):
            spans.append(WeightedText(text, groups[-1][2]))

    for place in marks:
        if place == groups[-1][1]:
            flush(groups[-1][0])
            start, depth = groups.pop()[1] + 1, 0
        elif prompt[place] == ")" or depth < 0:
            depth += 1 if prompt[place] == "(" else -1
        else:
            flush(place)
            start = place
            if place not in closing:
                if (last := groups[-1][0] - 1) not in opening:
                    depth = -len(prompt)
                    continue
                closing[place] = closing.pop(opening[last])
            end, weight, start = closing[place], groups[-1][2] * _STEP, place + 1
            number = _LAST_NUMBER.search(prompt, max(start + 1, end - _LONGEST_NUMBER), end)
            end, weight = (number.start(), float(number[1])) if number else (end, weight)
            groups.append((end, closing[place], _limited(weight)))
    flush(len(prompt))
    return spans


def unescaped(prompt: str) -> str:
    return prompt.replace(r"\(", "(").replace(r"\)", ")")


def plain_text(prompt: str, like: Conventions = OWN) -> str:
    """The prompt for a language model, which reads brackets as the punctuation they are.

    Only what is certainly markup goes: `(cat:1.3)` becomes `cat`, `\\(` becomes `(`, and BREAK
    is dropped. `(16:9)` is a ratio and stays.
    """
    prompt = _accepted(prompt)
    if like.verbatim:
        return unescaped(prompt)
    pieces: list[str] = []
    opened: list[int] = []
    for token in _TOKEN.finditer(prompt):
        text = token[0]
        if text == "(":
            opened.append(len(pieces))
            _check_nesting(len(opened))
        elif token["escaped"] in ("(", ")", "[", "]"):
            text = token["escaped"]
        elif text.endswith(")") and opened:
            start = opened.pop()
            if token["weight"] and not _RATIO.match(prompt, token.start()):
                pieces[start] = text = ""
        pieces.append(text)
    return _without_breaks("".join(pieces))


def check_prompt(prompt: str) -> None:
    """Refuse a prompt that is past the limits, before any work is done for it."""
    parse(prompt)


def check_length(prompt: str) -> None:
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"The prompt has {len(prompt):,} characters and the limit is "
            f"{MAX_PROMPT_CHARACTERS:,}. Shorten it."
        )


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(
            f"The prompt nests brackets more than {MAX_NESTING:,} deep. "
            r"Close them, or write \( and \[ for plain brackets."
        )


def _accepted(prompt: str) -> str:
    check_length(prompt)
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", prompt)


def _without_breaks(text: str) -> str:
    """A quotation is lettering to be drawn, so a BREAK inside one stays."""
    parts = re.split(r'("[^"]*")', text)
    parts[::2] = [re.sub(r"\bBREAK\b ?", "", part) for part in parts[::2]]
    return "".join(parts)


def _limited(weight: float) -> float:
    return max(-MAX_WEIGHT, min(weight, MAX_WEIGHT))


def _joined(spans: list[WeightedText]) -> list[WeightedText]:
    runs = itertools.groupby((span for span in spans if span.text), lambda span: span.weight)
    return [WeightedText("".join(span.text for span in run), weight) for weight, run in runs]
