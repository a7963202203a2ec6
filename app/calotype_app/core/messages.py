"""Errors and notices, which the window shows inline."""

import logging
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from calotype import CalotypeError, errors
from calotype.request import OPTIONS
from calotype_app.core.watched import Watched

UNDO_STEPS = 50
LONG_NOTICE = 20_000  # characters; the banner shows the start, and the rest on request

_REMEDIES = {
    errors.Remedy.USE_CPU: "Try the CPU, under Advanced.",
    errors.Remedy.CHOOSE_DEVICE: "Choose another under Advanced.",
    errors.Remedy.CHOOSE_MODEL: "Get models shows your folders.",
    errors.Remedy.DOWNLOAD: "Download it under Get models.",
    errors.Remedy.GIVE_PART: "Put what is missing beside the model, or drop it on this window.",
    errors.Remedy.GIVE_LORA: "Put it there, or remove the tag and drop the file on this window.",
    errors.Remedy.RETRY_GPU: "The Generate menu can try the GPU again.",
    errors.Remedy.GIVE_IMAGE: "Drop one on this window.",
    errors.Remedy.EXPAND_WILDCARDS: "The switch under the prompt expands wildcards.",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Action:
    """The one thing that a message suggests, as a button."""

    label: str
    run: Callable[[], object]


@dataclass(frozen=True, eq=False)  # so that the same words said again show again
class Notification:
    text: str
    action: Action | None = None
    topic: object = None  # whoever sees the cause mended withdraws the message by this
    details: str = ""  # for "Copy diagnostics"
    fleeting: bool = False  # only confirms what the user did, and goes by itself


def in_window_terms(message: str) -> str:
    return errors.worded(message, _words_for)


def _words_for(term: errors.Term) -> str:
    if isinstance(term, errors.OptionName):
        return OPTIONS[term.name].label if term.name in OPTIONS else term.name
    return _REMEDIES.get(term, term.value)


def explain(error: BaseException) -> str:
    if isinstance(error, CalotypeError):
        return in_window_terms(error.message)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs or choose a smaller size."
    return f"Something unexpected went wrong ({type(error).__name__}: {error})."


class Messages:
    def __init__(self) -> None:
        self.error = Watched[Notification | None](None)
        self.notice = Watched[Notification | None](None)
        self.undoable = Watched("")  # what `undo` would take back, in the words that told of it
        self._undos: deque[Action] = deque(maxlen=UNDO_STEPS)

    def fail(
        self,
        error: BaseException,
        action: Action | None = None,
        sequel: str = "",
        *,
        topic: object = None,
    ) -> None:
        details = "".join(traceback.format_exception(error))
        # An InputError may quote a prompt, which the log never holds.
        logger.error(
            "%s", type(error).__name__ if isinstance(error, errors.InputError) else details
        )
        self.error.set(Notification(f"{explain(error)} {sequel}".strip(), action, topic, details))

    def complain(self, text: str, action: Action | None = None, *, topic: object = None) -> None:
        self.error.set(Notification(text, action, topic))

    def tell(self, text: str, action: Action | None = None, *, topic: object = None) -> None:
        self.notice.set(Notification(text, action, topic))

    def tell_also(self, text: str) -> None:
        """Beside the notice that is showing, whose button stays."""
        shown = self.notice.value
        if shown is None or shown.fleeting or len(shown.text) + len(text) > LONG_NOTICE:
            self.tell(text)
        else:
            self.notice.update(text=f"{shown.text} {text}")

    def confirm(self, text: str) -> None:
        self.notice.set(Notification(text, fleeting=True))

    def offer_undo(self, text: str, undo: Callable[[], object]) -> None:
        """Tell of something done, which the notice's button or a later `undo` takes back."""
        what = text.partition(". ")[0].removesuffix(".")
        self._undos.append(Action(what, undo))
        self.undoable.set(what)
        self.tell(text, Action("Undo", self.undo), topic=self._undos)

    def undo(self) -> None:
        if self._undos:
            step = self._undos.pop()
            self.confirm(f"Undone: {step.label}.")
            step.run()
        self.undoable.set(self._undos[-1].label if self._undos else "")

    def offers_undo(self, message: Notification) -> bool:
        """And says no more: a second sentence tells of something that was lost or changed."""
        return message.topic is self._undos and ". " not in message.text

    def withdraw(self, topic: object) -> None:
        for slot in (self.error, self.notice):
            if slot.value and slot.value.topic is topic:
                slot.set(None)

    def clear(self) -> None:
        self.error.set(None)
        self.notice.set(None)
