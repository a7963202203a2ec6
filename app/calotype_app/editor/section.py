"""What the sections of the left pane share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from calotype import Request
from calotype.request import OPTIONS, options, rules
from calotype_app.core.watched import Watched, watch_all
from calotype_app.core.widgets.basics import row, show_if
from calotype_app.core.widgets.fields import ChoiceBox, SliderField, SwitchBox, captioned
from calotype_app.editor.model_status import ModelStatus
from calotype_app.session import Session


class PaneSection(QWidget):
    """Subclasses build their controls, then call `follow`."""

    grown = Signal(object)  # it has gained or opened this widget, which should come into sight
    rearranged = Signal()  # it has gained controls

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.draft = session.draft
        self.in_use = Watched(False)  # it holds the present task, and so comes first

    def follow(self, *others: Watched[Any]) -> None:
        request, facts = self.draft.request, self.session.editor.forecaster.facts
        watch_all(lambda: self.display(request.value, facts.value), request, facts, *others)

    def display(self, request: Request, facts: ModelStatus) -> None:
        raise NotImplementedError

    def setter(self, field: str) -> Callable[[object], None]:
        return lambda value: self.draft.edit(**{field: value})

    def slider(self, option: str, name: str, hint: str, **looks: Any) -> SliderField:
        """For an option, within its limits."""
        return SliderField(name, hint, self.setter(option), limits=OPTIONS[option].limits, **looks)


def in_effect(request: Request, facts: ModelStatus, field: str) -> Any:
    """The user's value, or else the model's; None while neither is known."""
    # A plain upscale fills in nothing of the model's, which only the first pass then knows.
    described = (each.request for each in (facts.final, facts.description) if each)
    values = (getattr(each, field) for each in (request, *described))
    return next((value for value in values if value is not None), None)


def with_file_names(message: str, request: Request) -> str:
    """The pane is too narrow for whole paths."""
    for _, _, file in request.files():
        message = message.replace(str(file), Path(str(file)).name)
    return message


class OptionField(PaneSection):
    """For a switch, a choice or a number. It shows while the chosen model heeds the option."""

    def __init__(
        self,
        session: Session,
        name: str,
        caption: str,
        hint: str = "",
        *,
        usual: tuple[float, float] | None = None,
        when: Callable[[Request], bool] = lambda request: True,
        stays_when_set: bool = True,
    ) -> None:
        """`usual` is the slider's range, where that is narrower than the option's.

        An option that is set stays in sight, so that it can be unset, unless it then does nothing.
        """
        super().__init__(session)
        self.name, self._when, self._stays_when_set = name, when, stays_when_set
        self._option = option = OPTIONS[name]
        kind, edited, hint = option.kind, self.setter(name), hint or option.help
        self.control: SwitchBox | ChoiceBox | SliderField
        shown: QWidget
        if isinstance(kind, options.Switch):
            self.control = shown = SwitchBox(caption, hint, edited)
        elif isinstance(kind, options.Choice):
            self.control = ChoiceBox(caption, hint, edited, kind.labels.items())
            shown = captioned(caption, self.control)
        else:
            step = 1 if isinstance(kind, options.Whole) else 0.05
            usual = usual or option.limits
            self.control = shown = self.slider(name, caption, hint, usual=usual, step=step)
        self.setLayout(row(shown))
        self.follow()

    def display(self, request: Request, facts: ModelStatus) -> None:
        name = self.name
        stays = self._stays_when_set and bool(rules.changed(request, [name]))
        show_if(self, stays or (facts.heeds(name) and self._when(request)))
        value = in_effect(request, facts, name)
        if isinstance(self.control, SwitchBox):
            self.control.setChecked(bool(value))
        elif isinstance(self.control, ChoiceBox):
            self.control.display(value)
        else:
            self.control.display(self._option.limits[0] if value is None else value)
