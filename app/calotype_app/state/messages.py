"""Errors and notices, which the window shows inline."""

import re
import traceback
from dataclasses import dataclass
from enum import Enum

from calotype import CalotypeError
from calotype.request import REAL_RANGES, WHOLE_RANGES
from calotype_app.state.observable import Observable

_NUMBERS = (*WHOLE_RANGES, *REAL_RANGES)
_CONTROLS = {
    "try --device cpu": "choose the CPU under Advanced",
    "use --device cpu": "choose the CPU under Advanced",
    "See `calotype devices`": "Choose another under Advanced",
    "Raise --max-buffer or choose": "Choose",
    "`calotype models` lists them": "Get models shows your folders",
    "give the file with --lora": "drop the file on this window",
    "with --image": "as the start image",
    "with --part": "by dropping the file on this window",
    "--lora is given": "A LoRA is given",
    "--part is given": "A model part is given",
    "--reference is given": "A picture to edit is given",
    **{f"--{name.replace('_', '-')}": name.replace("_", " ") for name in _NUMBERS},
    "--cfg": "CFG",
    "--device": "Device",
    "--fast-decode": "Fast decoding",
    "--hires": "the high-resolution scale",
    "--memory": "the memory cap",
    "--reference": "pictures to edit",
    "--size": "the size",
}
_OPTION = re.compile(rf"(?<!\S)({'|'.join(_CONTROLS)})(?![\w-])")


class Remedy(Enum):
    """The one action that a message suggests. The value is its button's label."""

    CHOOSE_OUTPUT = "Choose a folder…"
    GET_MODELS = "Get models"
    RETRY = "Try again"
    EDIT_JOB = "Edit the job"
    RETRY_ON_CPU = "Try on the CPU"
    RESUME_QUEUE = "Resume"
    RESUME_DOWNLOAD = "Resume the download"
    SAVE_AGAIN = "Save again"
    UNDO_RESTORE = "Undo"


@dataclass(frozen=True)
class Message:
    text: str
    remedy: Remedy | None = None
    details: str = ""  # for "Copy diagnostics"
    fleeting: bool = False  # only confirms what the user did, and goes by itself


def in_window_terms(message: str) -> str:
    """The engine's messages name options of the command line; here they are controls."""

    def control(match: re.Match[str]) -> str:
        words = _CONTROLS[match[0]]
        return words if match.start() else words[0].upper() + words[1:]

    return _OPTION.sub(control, message)


def explain(error: Exception) -> str:
    if isinstance(error, CalotypeError):
        return in_window_terms(str(error))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs or choose a smaller size."
    return f"Something unexpected went wrong ({type(error).__name__}: {error})."


class Messages:
    def __init__(self) -> None:
        self.error = Observable[Message | None](None)
        self.notice = Observable[Message | None](None)

    def fail(self, error: Exception, remedy: Remedy | None = None, sequel: str = "") -> None:
        details = "".join(traceback.format_exception(error))
        self.error.set(Message(f"{explain(error)} {sequel}".strip(), remedy, details))

    def complain(self, text: str) -> None:
        self.error.set(Message(text))

    def tell(self, text: str, remedy: Remedy | None = None) -> None:
        self.notice.set(Message(text, remedy))

    def confirm(self, text: str) -> None:
        self.notice.set(Message(text, fleeting=True))

    def withdraw(self, remedy: Remedy) -> None:
        """Take down the messages that suggest what has now been done."""
        for slot in (self.error, self.notice):
            if slot.value and slot.value.remedy is remedy:
                slot.set(None)

    def clear(self) -> None:
        self.error.set(None)
        self.notice.set(None)
