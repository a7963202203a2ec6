"""The sizes that a job works at, and what to tell the user when they are not the ones asked for."""

import math
from dataclasses import dataclass

from calotype.errors import InputError, OptionName
from calotype.models.base import Model
from calotype.request import MAX_SIDE, MIN_SIDE, Request

Size = tuple[int, int]

_LARGEST_STRETCH = 1.5  # of a model's own size; beyond it, models repeat their subject
_ALWAYS_KEPT_SIDE = 512


@dataclass(frozen=True)
class Sizes:
    first: Size
    hires: Size | None
    final: Size
    notices: tuple[str, ...]


def choose_sizes(request: Request, model: Model, picture: Size | None) -> Sizes:
    """`picture` is the size of the start picture, or else of the first reference."""
    native, multiple = model.defaults.size, model.size_multiple
    asked = request.size or picture or (native, native)
    largest = max(_LARGEST_STRETCH * native, _ALWAYS_KEPT_SIDE) ** 2
    if request.size is None and math.prod(asked) > largest:
        first = _rounded(asked, math.sqrt(native**2 / math.prod(asked)), multiple)
        reason = f"this model works best near {native}x{native}; set a size to choose another"
    else:
        first = _rounded(asked, 1, multiple)
        reason = f"this model needs multiples of {multiple}"
    change = "becomes" if request.mask is None else "is repainted at"
    notices = [f"{spell(asked)} {change} {spell(first)}: {reason}."] if first != asked else []

    hires = None
    if request.hires is not None:
        if max(first) * request.hires > MAX_SIDE:
            raise InputError(
                OptionName("hires"),
                f" {request.hires:g} would take {spell(first)} past {MAX_SIDE} pixels a "
                "side. Lower it or ",
                OptionName("size"),
                ".",
            )
        hires = _rounded(first, request.hires, multiple)
        if hires != (first[0] * request.hires, first[1] * request.hires):
            notices.append(f"The second pass makes {spell(hires)}, in multiples of {multiple}.")
    final = asked if request.mask is not None else hires or first
    return Sizes(first, hires, final, tuple(notices))


def spell(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def same_shape(first: Size, second: Size, tolerance: float = 0.02) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=tolerance)


def _rounded(size: Size, scale: float, multiple: int) -> Size:
    sides = (min(max(side * scale, MIN_SIDE, multiple), MAX_SIDE) for side in size)
    width, height = (math.floor(side / multiple + 0.5) * multiple for side in sides)
    return width, height
