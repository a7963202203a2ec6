"""How a user points at an object: with points on it, points beside it, and a box around it."""

from dataclasses import dataclass
from numbers import Real

from calotype.errors import InputError, Message, OptionName
from calotype.request.options import Number, Row, Several

MAX_POINTS = 100  # of each kind

_PLACE = Number(-1e9, 1e9)
_POINTS = Several(Row("an x and a y", x=_PLACE, y=_PLACE), MAX_POINTS)
_BOX = Row("four edges", left=_PLACE, top=_PLACE, right=_PLACE, bottom=_PLACE)

Point = tuple[float, float]


@dataclass(frozen=True)
class Marks:
    """In pixels from the top left of the upright picture. With none, its subject is meant."""

    at: tuple[Point, ...] = ()
    not_at: tuple[Point, ...] = ()
    box: tuple[float, float, float, float] | None = None  # left, top, right, bottom

    def __post_init__(self) -> None:
        for name in ("at", "not_at"):
            given = _listed(getattr(self, name))
            if isinstance(given, tuple | list) and given and isinstance(given[0], Real):
                given = [given]  # one point
            elif isinstance(given, tuple | list):
                given = list(map(_listed, given))
            object.__setattr__(self, name, _POINTS.checked(Message(OptionName(name)), given))
        if self.box is not None:
            box = _BOX.checked(Message(OptionName("box")), _listed(self.box))
            object.__setattr__(self, "box", box)
            if box[0] >= box[2] or box[1] >= box[3]:
                order = "Give its left, top, right and bottom, in that order."
                raise InputError(OptionName("box"), f" {_spelt(box)} is empty. {order}")
        if self.not_at and not (self.at or self.box):
            either = OptionName("at"), " or ", OptionName("box")
            raise InputError(OptionName("not_at"), " needs ", *either, ".")

    def __bool__(self) -> bool:
        return bool(self.at or self.box)

    @property
    def is_ambiguous(self) -> bool:
        """One point may mean a thing, its part or its whole."""
        return len(self.at) == 1 and not self.not_at and self.box is None

    def check_within(self, size: tuple[int, int], picture: str) -> None:
        width, height = size
        bounds = f"outside {picture}, which is {width}x{height}. Count pixels from its top left."
        for name in ("at", "not_at"):
            for x, y in getattr(self, name):
                if not (0 <= x < width and 0 <= y < height):
                    raise InputError(OptionName(name), f" {_spelt((x, y))} lies {bounds}")
        if self.box and (min(self.box) < 0 or self.box[2] > width or self.box[3] > height):
            raise InputError(OptionName("box"), f" {_spelt(self.box)} reaches {bounds}")


def _listed(given: object) -> object:
    return given.tolist() if hasattr(given, "tolist") else given  # an array of numpy's


def _spelt(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
