"""What a request lists: its LoRAs, controls and regions, each of which checks itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from calotype.errors import InputError, Message, OptionName
from calotype.request.options import Choice, File, Nested, Number, PictureKind, Text, Whole
from calotype.request.picture_data import PictureData

MAX_PROMPT_CHARACTERS = 20_000
MAX_LORA_STRENGTH = 100.0
CANNY_THRESHOLDS = (100, 200)
MAX_THRESHOLD = 2040  # the steepest gradient that 8 bits can have
AS_REFERENCE = "reference"  # in place of a control file, for models that edit by instruction

PROMPT = Text(MAX_PROMPT_CHARACTERS)
PICTURE = PictureKind()
SHARE = Number(0, 1)
_LORA_STRENGTH = Number(-MAX_LORA_STRENGTH, MAX_LORA_STRENGTH)


@dataclass(frozen=True)
class Lora:
    """A LoRA by file or by its name in the library."""

    file: str | Path
    strength: float = 1.0
    text_strength: float | None = None  # on the text encoders, where it differs

    def __post_init__(self) -> None:
        LORA.settle(Message(f"the LoRA {self.file!r:.80}"), self)


class LoraKind(Nested):
    def checked(self, subject: Message, value: Any) -> Any:
        is_nested = isinstance(value, Lora | tuple | list | Mapping)
        return super().checked(subject, value) if is_nested else Lora(value)

    def to_data(self, value: Lora) -> list[Any]:
        own = [] if value.text_strength is None else [value.text_strength]
        return [value.file, value.strength, *own]


LORA = LoraKind(
    Lora,
    "a list of Lora(file, strength)",
    file=File("lora"),
    strength=_LORA_STRENGTH,
    text_strength=_LORA_STRENGTH,
)

#: In the order of a Union ControlNet's type numbers. The last is for IP-Adapters.
CONTROL_TYPES = (
    *("pose", "depth", "scribble", "canny", "normal", "segments", "tile", "repaint"),
    "style",
)
_CONTROL_SPELLINGS = {"openpose": "pose", "softedge": "scribble", "lineart": "canny"} | {
    str(number): name for number, name in enumerate(CONTROL_TYPES[:-1])
}


class UsualStrength(float):
    """Of a control for which none was given: 1, until a job knows its model's own."""


_USUAL_STRENGTH = UsualStrength(1)


class _Strength(Number):
    """As data, the usual one is None."""

    def checked(self, subject: Message, value: Any) -> Any:
        is_usual = value is None or isinstance(value, UsualStrength)
        return _USUAL_STRENGTH if is_usual else super().checked(subject, value)

    def to_data(self, value: float) -> float | None:
        return None if isinstance(value, UsualStrength) else value


@dataclass(frozen=True)
class Control:
    """A ControlNet or an IP-Adapter, and the picture that it follows."""

    file: str | Path
    picture: str | Path | PictureData
    map: Literal["none", "canny", "depth"] = "none"  # none: the picture is the map
    type: str | None = None  # one of CONTROL_TYPES; None follows `map`
    strength: float = _USUAL_STRENGTH
    start: float = 0.0  # shares of the steps
    end: float = 1.0
    low: int = CANNY_THRESHOLDS[0]  # an edge begins above `high`, and runs on while above `low`
    high: int = CANNY_THRESHOLDS[1]

    def __post_init__(self) -> None:
        CONTROL.settle(Message(OptionName("controls")), self)
        if self.start >= self.end:
            raise InputError("The start of ", OptionName("controls"), " must be below its end.")
        if self.map != "canny" and (self.low, self.high) != CANNY_THRESHOLDS:
            raise InputError("The thresholds of ", OptionName("controls"), " need map=canny.")
        if self.low > self.high:
            raise InputError(
                "The low threshold of ",
                OptionName("controls"),
                f", {self.low}, is above the high one, {self.high}.",
            )


CONTROL = Nested(
    Control,
    "a list of Control(file, picture)",
    file=File("control", built_in=(AS_REFERENCE,)),
    picture=PICTURE,
    map=Choice("none", "canny", "depth", respell=str.lower),
    type=Choice(*CONTROL_TYPES, respell=lambda t: _CONTROL_SPELLINGS.get(t.lower(), t.lower())),
    strength=_Strength(-10, 10),
    start=SHARE,
    end=SHARE,
    low=Whole(0, MAX_THRESHOLD),
    high=Whole(0, MAX_THRESHOLD),
)


@dataclass(frozen=True)
class Region:
    """A part of the picture, white in the mask, with a prompt that is added to the plain one."""

    mask: str | Path | PictureData
    prompt: str

    def __post_init__(self) -> None:
        REGION.settle(Message(OptionName("regions")), self)
        if not self.prompt.strip():
            raise InputError("Each of ", OptionName("regions"), " needs a prompt.")


REGION = Nested(Region, "a list of Region(mask, prompt)", mask=PICTURE, prompt=PROMPT)
