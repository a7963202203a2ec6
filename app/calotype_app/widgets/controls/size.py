"""The picture's shape and size."""

import math
from functools import partial

from calotype import Request
from calotype.request.request import MAX_SIDE, MIN_SIDE
from calotype_app.state.session import Session
from calotype_app.widgets.basics import Button, IconButton, Label, column, describe, row, show_if
from calotype_app.widgets.controls.section import Section, in_effect
from calotype_app.widgets.fields import NumberBox, captioned
from calotype_app.worker.facts import Facts

SHAPES = ((1, 1), (4, 3), (3, 2), (16, 9), (2, 3), (9, 16))


def preset_size(shape: tuple[int, int], side: int, multiple: int) -> tuple[int, int]:
    """About the area that the model was trained at, in the steps that training buckets use."""
    step = max(multiple, 64 if side >= 1024 else side // 16 // multiple * multiple)
    stretch = math.sqrt(shape[0] / shape[1])
    return round(side * stretch / step) * step, round(side / stretch / step) * step


class SizeSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._presets: dict[tuple[int, int], tuple[int, int]] = {}
        self.shapes = {}
        for shape in SHAPES:
            button = Button("{}:{}".format(*shape), partial(self._choose, shape), "choice")
            button.setCheckable(True)
            self.shapes[shape] = button
        limits = (MIN_SIDE, MAX_SIDE)
        self.width_box = NumberBox("Width", "Width in pixels", self._typed, limits, 64)
        self.height_box = NumberBox("Height", "Height in pixels", self._typed, limits, 64)
        swap = IconButton("swap", "Swap width and height", self._swap)
        self.note = Label(tone="warning", wrap=True)
        self.setLayout(
            column(
                row(*self.shapes.values(), spacing=4),
                captioned("Size", self.width_box, swap, self.height_box),
                self.note,
            )
        )
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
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
            button.setChecked(math.isclose(size[0] / size[1], preset[0] / preset[1], rel_tol=0.03))
            describe(button, f"Shape {button.text()}", "{} × {}".format(*preset))
        rounded = size != description.size and (size[0] % multiple or size[1] % multiple)
        used = "{} × {}".format(*description.size)
        if paints_part:
            self.note.say("The model paints at this size. The picture keeps its own.", "muted")
        else:
            said = f"Becomes {used}: this model works in steps of {multiple}."
            self.note.say(said if rounded else "", "warning")

    def _choose(self, shape: tuple[int, int]) -> None:
        self.shapes[shape].setChecked(True)
        self.draft.edit(size=self._presets[shape])

    def _shown(self) -> tuple[int, int]:
        return round(self.width_box.value()), round(self.height_box.value())

    def _typed(self, _: float) -> None:
        self.draft.edit(size=self._shown())

    def _swap(self) -> None:
        self.draft.edit(size=self._shown()[::-1])
