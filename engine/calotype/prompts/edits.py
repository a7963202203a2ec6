"""A1111's prompts that change while a picture forms: `[from:to:when]` and `[one|other]`."""

import re
from dataclasses import dataclass

from calotype.errors import InputError
from calotype.prompts.syntax import check_length

MAX_EDITS = 500

_MARK = re.compile(r"\\.|[()\[\]|]|(?<!embedding):", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-]?(?:\d{1,9}\.?\d{0,20}|\.\d{1,20})\s*")


@dataclass(frozen=True)
class _Edit:
    start: int
    end: int
    choices: tuple[tuple[int, int], ...]  # the start and end of each
    when: str | None  # None where the choices take turns


def prompt_at_steps(prompt: str, steps: int, *, steps_before: int = 0) -> list[str]:
    """The text for each step.

    For a second pass, `steps_before` is the first one's count. Step numbers go on from there, and
    shares from 1.0 to 2.0.
    """
    edits = _edits(prompt)
    chosen = [tuple(_choice(e, step, steps, steps_before) for e in edits) for step in range(steps)]
    texts = {choices: _with_choices(prompt, edits, choices) for choices in set(chosen)}
    return [texts[choices] for choices in chosen]


def edits_in(prompt: str) -> list[str]:
    """As they are written."""
    return [prompt[edit.start : edit.end] for edit in _edits(prompt)]


def _edits(prompt: str) -> list[_Edit]:
    check_length(prompt)
    edits: list[_Edit] = []
    opened: list[list[int]] = []  # for each open bracket, its place and those of its separators
    for mark in _MARK.finditer(prompt):
        bracket = prompt[opened[-1][0]] if opened else ""
        if mark[0] in "([":
            opened.append([mark.start()])
        elif mark[0] in ":|" and bracket == "[":
            opened[-1].append(mark.start())
        elif (bracket, mark[0]) == ("(", ")"):
            opened.pop()
        elif (bracket, mark[0]) == ("[", "]"):
            edits += filter(None, [_edit(prompt, [*opened.pop(), mark.start()])])
    if len(edits) > MAX_EDITS:
        raise InputError(f"The prompt has more than {MAX_EDITS} edits in square brackets.")
    return edits


def _edit(prompt: str, marks: list[int]) -> _Edit | None:
    """None for brackets that only lower a weight."""
    separators = "".join(prompt[place] for place in marks[1:-1])
    fields = tuple((marks[n] + 1, marks[n + 1]) for n in range(len(marks) - 1))
    start, end = marks[0], marks[-1] + 1
    if set(separators) == {"|"}:
        return _Edit(start, end, fields, None)
    if separators in (":", "::") and (when := _NUMBER.fullmatch(prompt, *fields[-1])):
        nothing = (start + 1, start + 1)
        return _Edit(start, end, (nothing, *fields[:-1])[-2:], when[0])
    return None


def _choice(edit: _Edit, step: int, steps: int, steps_before: int) -> int:
    if edit.when is None:
        return step % len(edit.choices)
    if "." in edit.when:
        return int(step >= int((float(edit.when) - (steps_before > 0)) * steps))
    return int(step >= int(edit.when) - steps_before)


def _with_choices(prompt: str, edits: list[_Edit], choices: tuple[int, ...]) -> str:
    dropped = []
    for edit, choice in zip(edits, choices, strict=True):
        start, end = edit.choices[choice]
        dropped += [(edit.start, start), (end, edit.end)]
    pieces, place = [], 0
    for start, end in sorted(dropped):
        pieces.append(prompt[place:start])
        place = max(place, end)
    return "".join([*pieces, prompt[place:]])
