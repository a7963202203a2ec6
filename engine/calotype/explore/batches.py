"""Requests that differ in their seed or their prompt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from calotype.errors import InputError, OptionName
from calotype.request import Request
from calotype.request.request import nth_picture, random_seed, seeded

MAX_PICTURES = 10_000
_VARIATION_AMOUNTS = {"subtle": 0.08, "strong": 0.3}


def refuse_too_many(pictures: int) -> None:
    if pictures > MAX_PICTURES:
        raise InputError(f"That makes {pictures:,} pictures. Ask for {MAX_PICTURES:,} at most.")


def one_by_one(requests: Sequence[Request]) -> list[Request]:
    """A request for each picture, with its seed chosen."""
    refuse_too_many(sum(request.count for request in requests))
    return [nth_picture(each, n) for each in map(seeded, requests) for n in range(each.count)]


def from_prompts(request: Request, prompts: Sequence[str]) -> list[Request]:
    refuse_too_many(len(prompts) * request.count)
    return [replace(request, prompt=prompt) for prompt in prompts]


def variations(request: Request, how: Literal["subtle", "strong"], count: int = 4) -> Request:
    """Pictures like the one that `request` makes."""
    if request.seed is None:
        raise InputError("To vary a picture, ", OptionName("seed"), " must be the one it had.")
    return replace(request, variation=(random_seed(), _VARIATION_AMOUNTS[how]), count=count)
