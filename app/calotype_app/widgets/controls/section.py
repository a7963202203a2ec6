"""What the sections of the left pane share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from calotype import Request
from calotype_app.state.session import Session
from calotype_app.state.watched import Watched, watch_all
from calotype_app.worker.facts import Facts


class Section(QWidget):
    """Subclasses build their controls, then call `follow`."""

    grown = Signal(object)  # it has gained or opened this widget, which should come into sight
    rearranged = Signal()  # it has gained controls

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.draft = session.draft

    def follow(self, *others: Watched[Any]) -> None:
        request, facts = self.draft.request, self.session.editor.forecaster.facts
        watch_all(lambda: self.display(request.value, facts.value), request, facts, *others)

    def display(self, request: Request, facts: Facts) -> None:
        raise NotImplementedError

    def setter(self, field: str) -> Callable[[object], None]:
        return lambda value: self.draft.edit(**{field: value})


def in_effect(request: Request, facts: Facts, field: str) -> Any:
    """The user's value, or else the model's; None while neither is known."""
    # A plain upscale fills in nothing of the model's, which only the first pass then knows.
    described = (each.request for each in (facts.final, facts.description) if each)
    values = (getattr(each, field) for each in (request, *described))
    return next((value for value in values if value is not None), None)


def without_folders(message: str, request: Request) -> str:
    """The pane is too narrow for whole paths."""
    controls = (each for control in request.controls for each in (control.file, control.picture))
    files = (request.model, request.image, request.mask, request.upscaler, *controls)
    for file in filter(None, (*files, *request.parts, *request.references)):
        message = message.replace(str(file), Path(str(file)).name)
    return message
