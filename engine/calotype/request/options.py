"""How an option is declared. Its checks, flag, label and place in records follow from that."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from calotype.errors import InputError, Message, OptionName
from calotype.request.picture_data import PictureData

Group = Literal["model", "picture", "start", "finish", "upscale", "machine"]
#: What a file is looked for as, when a picture's settings name it.
FileKind = Literal["model", "part", "lora", "upscaler", "control", "picture"]


class Kind:
    """The values that an option takes."""

    annotation: Any
    wanted: str  # completes "must be ..."

    def checked(self, subject: Message, value: Any) -> Any:
        """The value in its one canonical form."""
        try:
            return self._adapter.validate_python(self._plain(value))
        except ValidationError:
            raise self._refusal(subject, value) from None

    def to_data(self, value: Any) -> Any:
        """As JSON can hold it, and `checked` takes it back."""
        return value

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)

    def _plain(self, value: Any) -> Any:
        """numpy's numbers count as Python's."""
        if isinstance(value, bool) or not isinstance(value, Real):
            return value
        return int(value) if isinstance(value, Integral) else float(value)

    def _refusal(self, subject: Message, value: object) -> InputError:
        given = "a number that large"
        with suppress(ValueError):  # too many digits for repr()
            given = f"{value!r:.80}"
        return InputError(subject, f" must be {self.wanted}, not {given}.")


class Whole(Kind):
    def __init__(self, low: int, high: int) -> None:
        self.limits = low, high
        self.annotation = Annotated[int, Field(strict=True, ge=low, le=high)]
        self.wanted = f"a whole number from {low} to {high}"


class Seed(Whole):
    pass


class ByteCount(Whole):
    pass


class Number(Kind):
    def __init__(self, low: float, high: float) -> None:
        self.limits = low, high
        self.annotation = Annotated[float, Field(strict=True, ge=low, le=high, allow_inf_nan=False)]
        self.wanted = f"a number from {low:g} to {high:g}"


class Switch(Kind):
    annotation = bool
    wanted = "True or False"


class Choice(Kind):
    """One of some names. `respell` gives the name for another spelling of it, if it is one."""

    def __init__(
        self,
        *names: str,
        labels: Mapping[str, str] | None = None,
        respell: Callable[[str], str | None] = str,
    ) -> None:
        self.names, self._respell = names, respell
        self.labels = labels or {name: name.capitalize() for name in names}  # for a list of them
        self.annotation = Literal[names]
        self.wanted = "one of " + ", ".join(names)

    def _plain(self, value: Any) -> Any:
        return self._respell(value) if isinstance(value, str) else value


class DeviceChoice(Kind):
    annotation = Literal["auto", "cpu", "gpu"] | Annotated[int, Field(strict=True, ge=0)]
    wanted = "auto, cpu, gpu or the number of a GPU"


class Text(Kind):
    wanted = "text that UTF-8 can hold"

    def __init__(self, longest: int) -> None:
        self.longest = longest
        self.annotation = Annotated[str, Field(strict=True, max_length=longest)]

    def _refusal(self, subject: Message, value: object) -> InputError:
        if isinstance(value, str) and len(value) > self.longest:
            advice = f"Shorten it to {self.longest:,}."
            return InputError(subject, f" has {len(value):,} characters. {advice}")
        return super()._refusal(subject, value)


class File(Kind):
    """A path, or a name in the library. Not left to pydantic, since a path need not be Unicode."""

    annotation = str
    wanted = "the name of a file"

    def __init__(self, holding: FileKind, built_in: tuple[str, ...] = ()) -> None:
        self.holding = holding
        self.built_in = built_in  # names that need no file

    def checked(self, subject: Message, value: Any) -> Any:
        text = fspath(value) if isinstance(value, str | PathLike) else None
        if not isinstance(text, str) or not text or "\0" in text:
            raise self._refusal(subject, value)
        return text


class PictureKind(File):
    wanted = "the name of a file, a PIL image or an array of pixels"

    def __init__(self) -> None:
        super().__init__("picture")

    def checked(self, subject: Message, value: Any) -> Any:
        if isinstance(value, PictureData):
            return value
        try:
            if isinstance(value, Mapping):
                return PictureData.from_data(value)
            if hasattr(value, "getexif") or hasattr(value, "__array__"):
                return PictureData.of(value)
        except (KeyError, TypeError, ValueError, OSError) as error:
            raise InputError(subject, f" is not a usable picture: {error}.") from None
        return super().checked(subject, value)

    def to_data(self, value: Any) -> Any:
        return value.to_data() if isinstance(value, PictureData) else value


class Row(Kind):
    """A fixed number of named values, such as a width and a height."""

    def __init__(self, wanted: str, **members: Kind) -> None:
        self.wanted, self.members = wanted, members

    def checked(self, subject: Message, value: Any) -> Any:
        if not isinstance(value, tuple | list) or len(value) != len(self.members):
            raise self._refusal(subject, value)
        return tuple(
            kind.checked(Message(f"The {name} of ", subject), member)
            for (name, kind), member in zip(self.members.items(), value, strict=True)
        )


class Several(Kind):
    wanted = "a list"

    def __init__(self, item: Kind, most: int) -> None:
        self.item, self.most = item, most

    def checked(self, subject: Message, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
            raise self._refusal(subject, value)
        items = tuple(value)
        if len(items) > self.most:
            raise InputError(subject, f": {len(items)} are given. Use {self.most} at most.")
        return tuple(self.item.checked(subject, item) for item in items)

    def to_data(self, value: Any) -> list[Any]:
        return [self.item.to_data(item) for item in value]


class Sigmas(Kind):
    """Noise levels, from the highest down."""

    wanted = "1 to 1001 falling numbers, of which only the last may be 0"

    def checked(self, subject: Message, value: Any) -> tuple[float, ...]:
        levels = Several(Number(0, 10_000), 1001).checked(subject, value)
        if not levels or levels[0] == 0 or any(a <= b for a, b in pairwise(levels)):
            raise self._refusal(subject, value)
        return levels


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    label: str  # as a sentence in the window names it
    help: str  # empty where there is no flag
    group: Group

    @property
    def of_picture(self) -> bool:
        """Whether a PNG records it. The others stay as they are when a picture is restored."""
        return self.group != "machine"

    @property
    def file(self) -> File | None:
        kind = self.kind.item if isinstance(self.kind, Several) else self.kind
        return kind if isinstance(kind, File) else None

    @property
    def limits(self) -> tuple[Any, Any]:
        assert isinstance(self.kind, Whole | Number)
        return self.kind.limits

    def checked(self, value: Any) -> Any:
        if value is self.default:
            return value
        return self.kind.checked(self._subject, value)

    @cached_property
    def _subject(self) -> Message:
        return Message(OptionName(self.name))


def option(default: Any, kind: Kind, group: Group, label: str, help: str = "") -> Any:
    """A dataclass field that carries its declaration."""
    declaration = {"kind": kind, "group": group, "label": label, "help": help}
    return field(default=default, metadata=declaration)


def declared(request_class: type[Any]) -> Mapping[str, Option]:
    return {
        each.name: Option(each.name, each.default, **each.metadata)
        for each in fields(request_class)
    }
