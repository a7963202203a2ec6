"""What the sections of the left pane share."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QWidget

from calotype import Request
from calotype_app.state.forecaster import Facts
from calotype_app.state.session import Session
from calotype_app.state.watched import Watched, watch_all


class Section(QWidget):
    """Subclasses build their controls, then call `follow`."""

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
    value = getattr(request, field)
    if value is None and facts.description:
        return getattr(facts.description.request, field)
    return value
