"""What the window knows of a prompt's syntax: where its weights and wildcards are."""

import re

from calotype import Request

WEIGHT_STEP = 0.1

_WILDCARD = re.compile(r"\{[^{}]*(\||\$\$)|(?<![^\W_])__[^\s_{}|][^\n{}|]{0,200}?__")
_NUMBER = r"[-+]?(?:\d{1,3}(?:\.\d*)?|\.\d+)"
_WEIGHTED = re.compile(rf"(.*?)(?::\s*({_NUMBER})\s*)?", re.DOTALL)
_LORA_TAG = re.compile(rf"<((?:lora|lyco):[^:<>]+)(?::({_NUMBER}))?((?::[^<>]*)?)>", re.IGNORECASE)
_BRACKET = re.compile(r"\\.|[()]")
_WORD = re.compile(r"(?:\\.|[^\s,.:;|()\[\]{}<>\\])+")


def has_wildcards(request: Request, listed: str = "") -> bool:
    """`listed` prompts take the place of the request's."""
    return any(map(_WILDCARD.search, (listed.strip() or request.prompt, request.negative)))


def reweighted(text: str, start: int, end: int, steps: int) -> tuple[str, int, int]:
    """Weighs the selection, or else the tag, brackets or word at the cursor.

    Returns the new text, and the part of it to select so that the next call goes on from there.
    """

    def stepped(weight: str | float) -> str:
        return f"{round(float(weight) + steps * WEIGHT_STEP, 4) + 0.0:g}"

    for tag in _LORA_TAG.finditer(text):
        if tag.start() <= start and end <= tag.end():
            new = f"<{tag[1]}:{stepped(tag[2] or 1)}{tag[3]}>"
            return text[: tag.start()] + new + text[tag.end() :], tag.start() + 1, tag.start() + 1

    selected = text[start:end].strip()
    start = text.index(selected, start)
    end = start + len(selected)
    left, right, phrase, weight = _group_at(text, start, end) or (start, end, selected, "1")
    if not phrase:
        words = (word for word in _WORD.finditer(text) if word.start() <= start <= word.end())
        if (word := next(words, None)) is None:
            return text, start, end
        left, right, phrase, weight = *word.span(), word[0], "1"
    weight = stepped(weight)
    new = phrase if weight == "1" else f"({phrase}:{weight})"
    first = left + (weight != "1")
    return text[:left] + new + text[right:], first, first + len(phrase)


def _group_at(text: str, start: int, end: int) -> tuple[int, int, str, str] | None:
    """The innermost brackets around a cursor, or those of which a selection is the whole."""
    opened: list[int] = []
    for mark in _BRACKET.finditer(text):
        if mark[0] == "(":
            opened.append(mark.start())
        elif mark[0] == ")" and opened:
            left, right = opened.pop(), mark.end()
            if left <= start and end <= right:
                inside = _WEIGHTED.fullmatch(text, left + 1, right - 1)
                assert inside is not None  # it fits any text
                phrase, weight = inside[1], inside[2] or "1.1"
                if text[start:end] in ("", phrase.strip(), inside[0], text[left:right]):
                    return left, right, phrase, weight
    return None
