"""What Calotype tells the user, as data that each client puts into its own words."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class OptionName:
    """An option inside a sentence: a flag on the command line, and a label in the window."""

    name: str

    def __str__(self) -> str:
        return f"`{self.name}`"


class Remedy(Enum):
    """Advice that differs from client to client. The value suits a Python program."""

    USE_CPU = 'Try device="cpu".'
    RETRY_GPU = "Call `Engine.try_gpus_again` to try it again."
    CHOOSE_DEVICE = "Choose a device that `Engine.devices` returns."
    CHOOSE_MODEL = "Check the name and your model folders."
    DOWNLOAD = "Download it into one of your model folders."
    GIVE_PART = "Put what is missing beside the model, or give it in `parts`."
    GIVE_LORA = "Put it there, or remove the tag and give the file in `loras`."
    GIVE_IMAGE = "Give one as `image`."
    EXPAND_WILDCARDS = "`calotype.explore.with_wildcards` expands wildcards."

    def __str__(self) -> str:
        return self.value


Term = OptionName | Remedy


class Message(str):
    """An error's or a notice's text, which keeps the options and the remedy that it names.

    Join messages by passing them to another Message: an f-string keeps only their text.
    """

    parts: tuple[str | Term, ...]
    file: Path | None

    def __new__(cls, *parts: str | Term, file: Path | None = None) -> Self:
        flat: list[str | Term] = []
        for part in parts:
            if isinstance(part, Message):
                flat += part.parts
                file = file or part.file
            else:
                flat.append(part)
        message = super().__new__(cls, _joined(flat, str))
        message.parts, message.file = tuple(flat), file
        return message

    @property
    def option(self) -> str | None:
        return next((part.name for part in self.parts if isinstance(part, OptionName)), None)

    @property
    def remedy(self) -> Remedy | None:
        return next((part for part in self.parts if isinstance(part, Remedy)), None)


def worded(text: str, words_for: Callable[[Term], str]) -> str:
    """A message with a client's own words for options and remedies. Other text stays as it is."""
    return _joined(list(text.parts), words_for) if isinstance(text, Message) else text


def _joined(parts: list[str | Term], words_for: Callable[[Term], str]) -> str:
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
            continue
        if isinstance(part, Remedy) and text and not text.endswith(" "):
            text += " "
        words = words_for(part)
        opens_sentence = not text or text.endswith(". ")
        text += words[:1].upper() + words[1:] if opens_sentence else words
    return text


class CalotypeError(Exception):
    """Something went wrong that one plain message explains. It takes the parts of a Message."""

    def __init__(self, *parts: object, file: Path | None = None) -> None:
        usable = (part if isinstance(part, str | Term) else str(part) for part in parts)
        self.message = Message(*usable, file=file)
        super().__init__(*([self.message] if parts else []))


class InputError(CalotypeError):
    """A file or option cannot be used. The message names it, the cause and what to do."""


class NotInstalled(InputError):
    """A file is wanted by its name or its kind, and no model folder has it."""


class DeviceError(CalotypeError):
    """The GPU failed, or computed something unusable."""


class Cancelled(CalotypeError):
    """The job was stopped on request."""


class Notice(UserWarning):
    """Something that a call had to change, guess or leave out."""
