"""A prompt inside its styles' templates, joined as A1111 joins them."""

from collections.abc import Iterable

from calotype.errors import InputError
from calotype.prompts.tags import read_prompt
from calotype.request import Request
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype.request.style import PLACEHOLDER


def styled(request: Request) -> tuple[str, str]:
    """The prompt and the negative prompt that the model gets. The first style is innermost."""
    return (
        inside(request.prompt, (style.prompt for style in request.styles)),
        inside(request.negative, (style.negative for style in request.styles)),
    )


def inside(text: str, templates: Iterable[str]) -> str:
    for template in filter(None, map(str.strip, templates)):
        text = apart_from_comments(text.strip())
        pieces = PLACEHOLDER.split(template)
        if len(pieces) == 1:
            pieces = ["", f", {template}" if text else template]
        if sum(map(len, pieces)) + len(text) * (len(pieces) - 1) > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"With {template!r:.60} around it, the prompt has over "
                f"{MAX_PROMPT_CHARACTERS:,} characters. Shorten one of them."
            )
        text = text.join(pieces)
    return text


def apart_from_comments(text: str) -> str:
    """A comment reaches to the end of its line, and would take the template's words with it."""
    if "#" not in text and "//" not in text:
        return text
    is_open = not read_prompt(f"{text}\N{NULL}").text.endswith("\N{NULL}")
    return "\n" * text.startswith(("#", "//")) + text + "\n" * is_open
