"""What the window knows of a prompt's syntax: where its weights and trigger words are."""

import re
from collections.abc import Iterable

WEIGHT_STEP = 0.1

_NUMBER = r"[-+]?(?:\d{1,3}(?:\.\d*)?|\.\d+)"
_WEIGHTED = re.compile(rf"(.*?)(?::\s*({_NUMBER})\s*)?", re.DOTALL)
_LORA_TAG = re.compile(rf"<((?:lora|lyco):[^:<>]+)(?::({_NUMBER}))?((?::[^<>]*)?)>", re.IGNORECASE)
_BRACKET = re.compile(r"\\.|[()]")
_WORD = re.compile(r"(?:\\.|[^\s,.:;|()\[\]{}<>\\])+")


def list_template(prompt: str, trigger_words: Iterable[str], *, is_finished: bool) -> str:
    """What of the window's prompt goes with each line of a list.

    One that is a picture of its own gives only its LoRAs' tags and trigger words.
    """
    if "{prompt}" in prompt:
        return prompt
    parts = [prompt.strip().rstrip(",")]
    if is_finished:
        parts = [word for word in dict.fromkeys(trigger_words) if _mentions(prompt, word)]
        parts += [tag[0] for tag in _LORA_TAG.finditer(prompt)]
    return ", ".join(filter(None, parts))


def _mentions(prompt: str, word: str) -> bool:
    if word.lower() not in prompt.lower():  # spares a pattern for each word of a large library
        return False
    words = _LORA_TAG.sub("", prompt)
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", words, re.IGNORECASE))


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
