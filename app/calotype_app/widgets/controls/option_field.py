"""The control for an option of `Request`, made from its declaration."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from calotype import Request
from calotype.request import OPTIONS, options
from calotype_app.state.session import Session
from calotype_app.widgets.basics import row, show_if
from calotype_app.widgets.controls.section import Section, in_effect
from calotype_app.widgets.fields import Choice, SliderField, Switch, captioned
from calotype_app.worker.facts import Facts


class OptionField(Section):
    """For a switch, a choice or a number. It shows while the chosen model heeds the option."""

    def __init__(
        self,
        session: Session,
        name: str,
        caption: str,
        hint: str = "",
        *,
        usual: tuple[float, float] | None = None,
        step: float = 0.05,
        when: Callable[[Request], bool] = lambda request: True,
        stays_when_set: bool = True,
    ) -> None:
        """`usual` is the slider's range, where that is narrower than the option's.

        An option that is set stays in sight, so that it can be unset, unless it then does nothing.
        """
        super().__init__(session)
        self._when, self._stays_when_set = when, stays_when_set
        self._option = option = OPTIONS[name]
        kind, edited, hint = option.kind, self.setter(name), hint or option.help
        self.control: Switch | Choice | SliderField
        shown: QWidget
        if isinstance(kind, options.Switch):
            self.control = shown = Switch(caption, hint, edited)
        elif isinstance(kind, options.Choice):
            self.control = Choice(caption, hint, edited, kind.labels.items())
            shown = captioned(caption, self.control)
        else:
            step = 1 if isinstance(kind, options.Whole) else step
            self.control = shown = SliderField(
                caption, hint, edited, usual=usual or option.limits, limits=option.limits, step=step
            )
        self.setLayout(row(shown))
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
        name = self._option.name
        stays = self._stays_when_set and getattr(request, name) != self._option.default
        show_if(self, stays or (facts.heeds(name) and self._when(request)))
        value = in_effect(request, facts, name)
        if isinstance(self.control, Switch):
            self.control.setChecked(bool(value))
        elif isinstance(self.control, Choice):
            self.control.display(value)
        else:
            self.control.display(self._option.limits[0] if value is None else value)
