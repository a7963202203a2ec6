"""Steps, guidance, the sampler, the number of pictures and the seed."""

from PySide6.QtCore import QRegularExpression
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import QLineEdit

from calotype import Request
from calotype.request import OPTIONS
from calotype.request.request import MAX_SEED
from calotype_app.state.session import Session
from calotype_app.widgets.basics import IconButton, column, describe, frame, row
from calotype_app.widgets.controls.option_field import OptionField
from calotype_app.widgets.controls.section import Section, in_effect
from calotype_app.widgets.fields import SliderField, captioned
from calotype_app.worker.facts import Facts


class SamplingSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.steps = SliderField(
            "Steps",
            "More steps take longer and, up to a point, add detail",
            self.setter("steps"),
            usual=(1, 50),
            limits=OPTIONS["steps"].limits,
        )
        self.cfg = SliderField(
            "CFG",
            "How strictly the prompt is followed. At 1 a step takes half as long, "
            "and the negative prompt has no effect.",
            self.setter("cfg"),
            usual=(1, 15),
            limits=OPTIONS["cfg"].limits,
            step=0.5,
        )
        self.guidance = SliderField(
            "Guidance",
            "How strictly the prompt is followed, at no cost in time",
            self.setter("guidance"),
            usual=(1, 10),
            limits=OPTIONS["guidance"].limits,
            step=0.1,
        )
        self.sampler = OptionField(session, "sampler", "Sampler", "How the noise is removed")
        self.schedule = OptionField(session, "schedule", "Schedule", "How the steps are spaced")
        self.count = SliderField(
            "Pictures",
            "How many pictures a job makes, each with the next seed",
            self.setter("count"),
            usual=(1, 16),
            limits=OPTIONS["count"].limits,
        )
        self.seed = QLineEdit()
        describe(self.seed, "Seed", "The same seed and settings give the same picture")
        self.seed.setValidator(
            QRegularExpressionValidator(QRegularExpression(r"\s*(-1?|\d{0,20})\s*"))
        )
        self.seed.textEdited.connect(self._seed_typed)
        self.lock = IconButton(
            "unlocked",
            "Lock the seed",
            self.draft.toggle_seed_lock,
            "Keep the last seed for the next pictures (Ctrl+L)",
        )
        self.lock.setCheckable(True)
        seed = captioned("Seed", self.seed, self.lock)
        self.variation = SliderField(
            "Variation",
            "Turn this seed's picture a little, or far, towards another's",
            self.draft.vary,
            usual=(0, 1),
            step=0.01,
        )
        self.another = IconButton("dice", "Another variation", self._vary_anew)
        self._variation_row = frame(row(self.variation, self.another, spacing=6))
        fields = (self.steps, self.cfg, self.guidance, self.sampler, self.schedule, self.count)
        self.setLayout(column(*fields, seed, self._variation_row, spacing=6))
        self.follow(self.draft.last_seed)

    def display(self, request: Request, facts: Facts) -> None:
        for name, field in (("steps", self.steps), ("cfg", self.cfg), ("guidance", self.guidance)):
            value = in_effect(request, facts, name)
            field.setEnabled(facts.description is not None)
            if value is not None:
                field.display(value)
        self.guidance.setVisible(facts.heeds("guidance"))
        self.count.display(request.count)

        locked, last = request.seed is not None, self.draft.last_seed.value
        if request.seed != _parsed(self.seed.text()):
            self.seed.setText(str(request.seed) if locked else "")
        self.seed.setPlaceholderText("Random" if last is None else f"Random · {last}")
        self.lock.setChecked(locked)
        self.lock.show_icon(*(("locked", "accent") if locked else ("unlocked", "muted")))
        self._variation_row.setVisible(locked or request.variation is not None)
        self.variation.display(request.variation[1] if request.variation else 0)
        self.another.setEnabled(request.variation is not None)
        hint = f"Another than that of seed {request.variation[0]}" if request.variation else ""
        describe(self.another, "Another variation", hint)

    def _vary_anew(self) -> None:
        self.draft.vary(self.variation.box.value(), anew=True)

    def _seed_typed(self, text: str) -> None:
        seed = _parsed(text)
        if seed is not None and seed > MAX_SEED:
            self.seed.undo()
        else:
            self.draft.edit(seed=seed)


def _parsed(seed: str) -> int | None:
    """Nothing, and the -1 of other programs, mean a random seed."""
    return int(seed) if seed.strip().isdecimal() else None
