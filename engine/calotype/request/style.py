"""A style: a named pair of templates around the prompt and the negative prompt."""

import re
from dataclasses import dataclass
from typing import Any

from calotype.errors import InputError, Message
from calotype.request.items import PROMPT
from calotype.request.options import Nested, Text

MAX_STYLES = 16
PLACEHOLDER = re.compile(r"\{ ?prompt ?\}", re.IGNORECASE)


@dataclass(frozen=True)
class Style:
    """`{prompt}` stands for the text that is styled. A template without it follows that text.

    With a name alone, it is looked up when the job starts.
    """

    name: str
    prompt: str = ""
    negative: str = ""

    def __post_init__(self) -> None:
        STYLE.settle(Message(f"the style {self.name!r:.80}"), self)
        if not self.name.strip():
            raise InputError("A style needs a name.")

    def __str__(self) -> str:
        return self.name

    @property
    def is_only_named(self) -> bool:
        return not (self.prompt or self.negative)


class StyleKind(Nested):
    def checked(self, subject: Message, value: Any) -> Any:
        if isinstance(value, str):
            return Style("custom", value) if PLACEHOLDER.search(value) else Style(value)
        return super().checked(subject, value)


STYLE = StyleKind(
    Style,
    "a list of names or of Style(name, prompt, negative)",
    name=Text(200),
    prompt=PROMPT,
    negative=PROMPT,
)
