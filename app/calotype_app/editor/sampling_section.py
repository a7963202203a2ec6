"""The picture's size, steps, guidance, the sampler, the number of pictures and the seed."""

import math

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen

from calotype import Request
from calotype.request import OPTIONS
from calotype.request.request import MAX_SIDE, MIN_SIDE
from calotype_app.core.phrases import size_text, value_text
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    IconButton,
    Label,
    PaintedButton,
    column,
    describe,
    frame,
    row,
    show_if,
    tooltip,
)
from calotype_app.core.widgets.fields import NumberBox, SeedBox, SliderField, captioned
from calotype_app.core.widgets.fold import Fold
from calotype_app.core.widgets.tiles import paint_plate
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import OptionField, PaneSection, in_effect
from calotype_app.session import Session

SHAPES = ((9, 16), (2, 3), (3, 4), (4, 5), (1, 1), (4, 3), (3, 2), (16, 9))
ICON_AREA = 200  # of a shape's outline, in square pixels


def preset_size(shape: tuple[int, int], side: int, multiple: int) -> tuple[int, int]:
    """About the area that the model was trained at, in the steps that training buckets use."""
    step = max(multiple, 64 if side >= 1024 else side // 16 // multiple * multiple)
    if shape == (4, 5):  # which those steps would make 3:4
        step = max(multiple, step // 2)
        unit = max(round(side / math.sqrt(20) / step), 1) * step
        return 4 * unit, 5 * unit
    stretch = math.sqrt(shape[0] / shape[1])
    return round(side * stretch / step) * step, round(side / stretch / step) * step


class ShapeButton(PaintedButton):
    """An aspect ratio, drawn as itself."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self._stretch = math.sqrt(shape[0] / shape[1])
        self.setText("{}:{}".format(*shape))
        self.setCheckable(True)
        self.setMinimumSize(28, 30 + self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, side = theme.colours(), math.sqrt(ICON_AREA)
        outline = QRectF(0, 0, round(side * self._stretch), round(side / self._stretch))
        outline.moveCenter(QPointF(self.width() / 2, 16))
        hover = colours.hover if self.underMouse() else None
        ink = colours.accent if self.isChecked() else colours.muted
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_plate(painter, self, 7, colours.accent_wash if self.isChecked() else hover)
            painter.setPen(QPen(QColor(ink if self.isEnabled() else colours.faint), 1.3))
            painter.drawRoundedRect(outline, 2.5, 2.5)
            painter.setFont(theme.small(self.font()))
            label = self.rect().adjusted(0, 28, 0, -2)
            painter.drawText(label, Qt.AlignmentFlag.AlignCenter, self.text())


class SizeSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._presets: dict[tuple[int, int], tuple[int, int]] = {}
        self.shapes = {}
        for shape in SHAPES:
            self.shapes[shape] = ShapeButton(shape)
            self.shapes[shape].clicked.connect(lambda _, shape=shape: self._choose(shape))
        limits = (MIN_SIDE, MAX_SIDE)
        self.width_box = NumberBox("Width", "Width in pixels", self._typed, limits, 64)
        self.height_box = NumberBox("Height", "Height in pixels", self._typed, limits, 64)
        swap = IconButton("swap", "Swap width and height", self._swap)
        boxes = captioned("Size", self.width_box, swap, self.height_box)
        (self.caption,) = boxes.findChildren(Label)
        self.note = Label(tone="warning", wrap=True)
        self.setLayout(column(row(*self.shapes.values(), spacing=1), boxes, self.note, spacing=6))
        self.follow()

    def display(self, request: Request, facts: ModelStatus) -> None:
        description = facts.description
        self.setEnabled(description is not None)
        show_if(self, not request.upscale)
        if description is None:
            self.note.hide()
            return
        # A part is painted at the model's own size, whatever the picture's.
        paints_part = request.extend is not None or in_effect(request, facts, "only_masked")
        usual = (description.defaults.size,) * 2 if paints_part else description.size
        size = request.size or usual
        self.width_box.display(size[0])
        self.height_box.display(size[1])
        multiple = description.size_multiple
        for shape, button in self.shapes.items():
            self._presets[shape] = preset = preset_size(shape, description.defaults.size, multiple)
            describe(button, f"Shape {button.text()}", size_text(preset))
        off = {shape: abs(size[0] * h / size[1] / w - 1) for shape, (w, h) in self._presets.items()}
        for shape, button in self.shapes.items():
            button.setChecked(off[shape] == min(off.values()) < 0.03)
        is_rounded = size != description.size and (size[0] % multiple or size[1] % multiple)
        used = size_text(description.size)
        # In the caption, since a line that came and went with each selection would move the rows.
        self.caption.setText("Paints at" if paints_part else "Size")
        hint = "The model paints at this size. The picture keeps its own."
        self.caption.setToolTip(tooltip(hint if paints_part else ""))
        if paints_part:
            self.note.hide()
        else:
            said = f"Becomes {used}: this model works in steps of {multiple}."
            self.note.say(said if is_rounded else "", "warning")

    def _choose(self, shape: tuple[int, int]) -> None:
        self.shapes[shape].setChecked(True)
        self.draft.edit(size=self._presets[shape])

    def _shown(self) -> tuple[int, int]:
        return round(self.width_box.value()), round(self.height_box.value())

    def _typed(self, _: float) -> None:
        self.draft.edit(size=self._shown())

    def _swap(self) -> None:
        self.draft.edit(size=self._shown()[::-1])


class SamplingSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.steps = self.slider(
            "steps",
            "Steps",
            "More steps take longer and, up to a point, add detail",
            usual=(1, 50),
        )
        self.cfg = self.slider(
            "cfg",
            "CFG",
            "How strictly the prompt is followed. At 1 a step takes half as long, "
            "and the negative prompt has no effect.",
            usual=(1, 15),
            step=0.5,
        )
        self.guidance = self.slider(
            "guidance",
            "Guidance",
            "How strictly the prompt is followed, at no cost in time",
            usual=(1, 10),
            step=0.1,
        )
        self.sampler = OptionField(session, "sampler", "Sampler", "How the noise is removed")
        self.schedule = OptionField(session, "schedule", "Schedule", "How the steps are spaced")
        self.count = self.slider(
            "count",
            "Pictures",
            "How many pictures a job makes, each with the next seed",
            usual=(1, 16),
        )
        self.shift = SliderField(
            "Shift",
            "A higher one spends more steps on the layout. At 0 it is the model's own.",
            lambda shift: self.draft.edit(shift=shift or None),
            usual=(0, 10),
            limits=(0, OPTIONS["shift"].limits[1]),
            step=0.1,
        )
        self.shift.box.setSpecialValueText("Auto")
        hint = "The same seed and settings give the same picture"
        self.seed = SeedBox("Seed", hint, self.setter("seed"))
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
        fields = (self.steps, self.cfg, self.guidance, self.sampler, self.schedule, self.shift)
        #: The pane puts it with the other folds.
        self.fold = Fold("Sampling", session.editor.sampling_open, column(*fields, spacing=6))
        self.setLayout(column(self.count, seed, self._variation_row, spacing=6))
        self.follow(self.draft.last_seed)

    def display(self, request: Request, facts: ModelStatus) -> None:
        for name, field in (("steps", self.steps), ("cfg", self.cfg), ("guidance", self.guidance)):
            value = in_effect(request, facts, name)
            field.setEnabled(facts.description is not None)
            if value is not None:
                field.display(value)
        self.guidance.setVisible(facts.heeds("guidance"))
        self.shift.setVisible(facts.heeds("shift") or request.shift is not None)
        self.shift.display(request.shift or 0)
        self.count.display(request.count)
        self.fold.header.state(_summary(request, facts))

        locked, last = request.seed is not None, self.draft.last_seed.value
        self.seed.display(request.seed)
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


def _summary(request: Request, facts: ModelStatus) -> str:
    chief = "guidance" if facts.heeds("guidance") else "cfg"
    forms = {"steps": "{} steps", chief: "CFG {}" if chief == "cfg" else "guidance {}"}
    values = {name: in_effect(request, facts, name) for name in (*forms, "sampler", "schedule")}
    forms["steps"] = "1 step" if values["steps"] == 1 else forms["steps"]
    forms["shift"], values["shift"] = "shift {}", request.shift
    said = (
        forms.get(name, "{}").format(value_text(name, value))
        for name, value in values.items()
        if value is not None
    )
    return " · ".join(said)
