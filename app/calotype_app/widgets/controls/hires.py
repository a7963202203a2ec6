"""The high-resolution second pass."""

from calotype import Request
from calotype.request import OPTIONS
from calotype_app.state.forecaster import Facts
from calotype_app.state.session import Session
from calotype_app.widgets.basics import Label, column, frame, row, show_if
from calotype_app.widgets.controls.section import Section, in_effect
from calotype_app.widgets.fields import SliderField, Switch

DEFAULT_SCALE = 1.5


class HiresSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.switch = Switch(
            "",
            "Enlarge the finished picture and draw over it again, for more detail",
            lambda on: self.draft.edit(hires=DEFAULT_SCALE if on else None),
        )
        self.switch.setAccessibleName("High-resolution pass")
        self.switch.setFixedSize(28, 26)
        self.final_size = Label(tone="muted")
        self.scale = SliderField(
            "Enlargement",
            "How many times as wide and high the result is",
            self.setter("hires"),
            usual=(1.25, 4),
            limits=(1.05, OPTIONS["hires"].limits[1]),
            step=0.25,
            caption="Scale",
        )
        self.strength = SliderField(
            "Strength of the second pass",
            "Low keeps the picture as it is; high invents more",
            self.setter("hires_strength"),
            usual=OPTIONS["hires_strength"].limits,
            step=0.05,
            caption="Strength",
        )
        self.steps = SliderField(
            "Steps of the second pass",
            "Only the share of them that the strength gives is run",
            self.setter("hires_steps"),
            usual=(1, 50),
            limits=OPTIONS["hires_steps"].limits,
            caption="Steps",
        )
        self._fields = frame(column(self.scale, self.strength, self.steps, spacing=6))
        header = row(Label("High resolution", "heading"), self.final_size, None, self.switch)
        self.setLayout(column(header, self._fields, spacing=4))
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
        show_if(self, request.mask is None)  # what lies outside a mask must stay as it is
        self.switch.setChecked(request.hires is not None)
        self._fields.setVisible(request.hires is not None)
        size = facts.final_size if request.hires else None
        self.final_size.setText("{} × {}".format(*size) if size else "")
        if request.hires is not None:
            self.scale.display(request.hires)
            self.strength.display(request.hires_strength)
            self.steps.display(request.hires_steps or in_effect(request, facts, "steps") or 1)
