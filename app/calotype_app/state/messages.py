"""Errors and notices, which the window shows inline."""

import traceback
from dataclasses import dataclass
from enum import Enum

from calotype import CalotypeError, errors
from calotype.request import OPTIONS
from calotype_app.state.observable import Observable

_REMEDIES = {
    errors.Remedy.USE_CPU: "Try the CPU, under Advanced.",
    errors.Remedy.CHOOSE_DEVICE: "Choose another under Advanced.",
    errors.Remedy.CHOOSE_MODEL: "Get models shows your folders.",
    errors.Remedy.DOWNLOAD: "Download it under Get models.",
    errors.Remedy.GIVE_PART: "Put what is missing beside the model, or drop it on this window.",
    errors.Remedy.GIVE_LORA: "Put it there, or remove the tag and drop the file on this window.",
    errors.Remedy.GIVE_IMAGE: "Drop one on this window.",
}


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
    return errors.worded(message, _words_for)


def _words_for(term: errors.Term) -> str:
    if isinstance(term, errors.OptionName):
        return OPTIONS[term.name].label if term.name in OPTIONS else term.name
    return _REMEDIES[term]


def explain(error: Exception) -> str:
    if isinstance(error, CalotypeError):
        return in_window_terms(error.message)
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
