"""How long pictures take on this computer, learned from those that it has made."""

from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from calotype import Request
from calotype_app.core.settings import WindowSettings

KEPT_KINDS = 200
#: The options that change a picture's time in ways that steps and pixels do not tell.
_KIND = attrgetter("model", "device", "hires", "upscale", "scale", "redraw", "fix_faces")


class Workload(NamedTuple):
    """None is the model's default."""

    kind: str
    steps: int | None
    pixels: int | None

    @classmethod
    def of(cls, request: Request) -> "Workload":
        kind = _kind_name(request.image is None, *_KIND(request))
        return cls(kind, request.steps, request.size and request.size[0] * request.size[1])


class PictureTiming(NamedTuple):
    seconds: float
    steps: int
    pixels: int


class Timings:
    """An estimate is the last picture of the same kind, scaled by steps and pixels."""

    def __init__(self, settings: WindowSettings) -> None:
        self.known = settings.remembered("timings", dict[str, PictureTiming](), _parse, dict)

    def learn(self, asked: Request, made: Request, seconds: float) -> None:
        """`made` has the model's defaults filled in. `seconds` leaves out loading."""
        kind, done = Workload.of(asked).kind, Workload.of(made)
        others = [each for each in self.known.value.items() if each[0] != kind]
        timing = PictureTiming(seconds, done.steps or 1, done.pixels or 1)
        self.known.set(dict([*others[1 - KEPT_KINDS :], (kind, timing)]))

    def seconds(self, pictures: Mapping[Workload, int]) -> float | None:
        """For these numbers of pictures. None if one is of a kind that was never made here."""
        total = 0.0
        for (kind, steps, pixels), count in pictures.items():
            if (last := self.known.value.get(kind)) is None:
                return None
            scale = (steps or last.steps) / last.steps * (pixels or last.pixels) / last.pixels
            total += last.seconds * scale * count
        return total


@lru_cache(KEPT_KINDS)
def _kind_name(*values: object) -> str:
    return repr(values)


def _parse(data: Any) -> dict[str, PictureTiming]:
    return {
        kind: PictureTiming(float(seconds), max(int(steps), 1), max(int(pixels), 1))
        for kind, (seconds, steps, pixels) in dict(data).items()
    }
