"""How an option is declared. Its checks, flag, label and place in records follow from that."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from calotype.errors import InputError, Message, OptionName
from calotype.request.picture_data import PictureData

Group = Literal["model", "picture", "start", "finish", "upscale", "machine"]
#: What a file is looked for as, when a picture's settings name it.
FileKind = Literal["model", "part", "lora", "upscaler", "control", "picture"]
#: What a value belongs to: one kind of model, a picture and all that is made from it, one job, or
#: this computer.
Scope = Literal["model", "picture", "job", "machine"]
Given = str | Path | PictureData  # a path, a name in the library, or a picture with no file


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


class Nested(Kind):
    """A frozen dataclass whose fields have kinds of their own. They may hold files."""

    def __init__(self, holder: type[Any], wanted: str, **members: Kind) -> None:
        self.holder, self.wanted, self.members = holder, wanted, members

    def checked(self, subject: Message, value: Any) -> Any:
        with suppress(TypeError):  # of fields that it lacks or does not have
            if isinstance(value, Mapping):
                value = self.holder(**value)
            elif isinstance(value, tuple | list) and len(value) in (2, len(self.members)):
                value = self.holder(*value)
        if not isinstance(value, self.holder):
            raise self._refusal(subject, value)
        self.settle(subject, value)
        return value

    def settle(self, subject: Message, value: Any) -> None:
        """Brings its fields into their canonical form."""
        for each in fields(value):
            if (given := getattr(value, each.name)) is not each.default:
                member = Message(f"The {each.name} of ", subject)
                object.__setattr__(value, each.name, self.members[each.name].checked(member, given))

    def to_data(self, value: Any) -> Any:
        return {name: kind.to_data(getattr(value, name)) for name, kind in self.members.items()}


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


class NamedFile(NamedTuple):
    role: str  # an option, or a field inside one, such as "control_pictures"
    holding: FileKind
    file: Given

    @property
    def is_picture(self) -> bool:
        return self.holding == "picture"


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    group: Group  # where clients list it
    label: str  # as a sentence in the window names it
    help: str  # empty where there is no flag
    scope: Scope
    needs: tuple[str, ...] = ()  # it is refused without one of these
    excludes: tuple[str, ...] = ()  # it is refused beside these
    reset_by: tuple[str, ...] = ()  # a change of these takes it back to its default
    tunes: str = ""  # it has no effect without this one

    @property
    def of_picture(self) -> bool:
        """Whether a PNG records it. The others stay as they are when a picture is restored."""
        return self.group != "machine"

    @property
    def item(self) -> Kind:
        """The kind of one value, where it takes several."""
        return self.kind.item if isinstance(self.kind, Several) else self.kind

    @cached_property
    def file_kinds(self) -> dict[str, File]:
        """By the field of an item that holds a file, or by "" where the item is the file."""
        kinds = self.item.members if isinstance(self.item, Nested) else {"": self.item}
        return {name: kind for name, kind in kinds.items() if isinstance(kind, File)}

    def role(self, member: str) -> str:
        """What records call the files in that field."""
        return self.name if member in ("", "file") else f"{self.name.removesuffix('s')}_{member}s"

    def items(self, value: Any) -> tuple[Any, ...]:
        return value if isinstance(self.kind, Several) else () if value is None else (value,)

    def from_items(self, items: list[Any]) -> Any:
        return items if isinstance(self.kind, Several) else next(iter(items), None)

    def files_of(self, item: Any) -> Iterator[tuple[str, NamedFile]]:
        """Each with its field. Built-in names such as "lanczos" are no files."""
        for member, kind in self.file_kinds.items():
            file = getattr(item, member) if member else item
            if file is not None and file not in kind.built_in:
                yield member, NamedFile(self.role(member), kind.holding, file)

    def with_files(self, value: Any, change: Callable[[NamedFile], Given]) -> Any:
        items = []
        for item in self.items(value):
            files = {member: change(named) for member, named in self.files_of(item)}
            is_nested = isinstance(self.item, Nested)
            items.append(replace(item, **files) if is_nested else files.get("", item))
        return self.from_items(items)

    def is_set(self, value: Any) -> bool:
        if self.default is None:  # then the value may be an array, which compares by element
            return value is not None and value is not False
        return bool(value != self.default)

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


def option(default: Any, kind: Kind, group: Group, label: str, help: str = "", **rules: Any) -> Any:
    """A dataclass field that carries its declaration. `rules` are further fields of `Option`."""
    # The model and its LoRAs stay with a picture, while its size and steps suit one kind of model.
    usual = {"model": "picture", "picture": "model", "machine": "machine"}.get(group, "job")
    declaration = {"kind": kind, "group": group, "label": label, "help": help, "scope": usual}
    return field(default=default, metadata=declaration | rules)


def declared(request_class: type[Any]) -> Mapping[str, Option]:
    return {
        each.name: Option(each.name, each.default, **each.metadata)
        for each in fields(request_class)
    }
