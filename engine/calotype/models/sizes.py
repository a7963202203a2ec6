"""The sizes that a job works at, and what to tell the user when they are not the ones asked for."""

import math

from calotype.errors import InputError, OptionName
from calotype.images.pixels import Size, spell
from calotype.models.base import Model
from calotype.request.request import MAX_SIDE, MIN_SIDE

_LARGEST_STRETCH = 1.5  # of a model's own size; beyond it, models repeat their subject
_ALWAYS_KEPT_SIDE = 512
_LEAST_SHARE = 0.75  # of a model's own area; below it, pictures lose their detail and sense


def working_size(model: Model, chosen: Size | None, picture: Size | None) -> tuple[Size, str]:
    """The size to paint at, and why it may differ from the chosen one or the picture's."""
    native, multiple = model.defaults.size, model.size_multiple
    asked = chosen or picture or (native, native)
    if chosen is None and is_large(model, asked):
        reason = f"this model works best near {native}x{native}; set a size to choose another"
        return at_own_area(model, asked), reason
    return rounded(asked, 1, multiple), f"this model needs multiples of {multiple}"


def is_large(model: Model, size: Size) -> bool:
    """Whether the model can see such a picture whole only if it is reduced."""
    return math.prod(size) > max(_LARGEST_STRETCH * model.defaults.size, _ALWAYS_KEPT_SIDE) ** 2


def is_small(model: Model, size: Size) -> bool:
    return math.prod(size) < _LEAST_SHARE * model.defaults.size**2


def at_own_area(model: Model, shape: Size) -> Size:
    return with_area(shape, model.defaults.size**2, model.size_multiple)


def with_area(shape: Size, area: int, multiple: int) -> Size:
    return rounded(shape, math.sqrt(area / math.prod(shape)), multiple)


def rounded(size: Size, scale: float, multiple: int) -> Size:
    sides = (min(max(side * scale, MIN_SIDE, multiple), MAX_SIDE) for side in size)
    width, height = (math.floor(side / multiple + 0.5) * multiple for side in sides)
    return width, height


def refuse_growth_past_limit(
    option: str, size: Size, grown: tuple[float, float], limit: int
) -> None:
    if max(grown) > limit:
        raise InputError(
            OptionName(option),
            f" would take {spell(size)} to {grown[0]:.0f}x{grown[1]:.0f}, past the limit of "
            f"{limit} pixels a side. Lower it, or begin with a smaller picture.",
        )
