"""Above the settings: what the model suggests, and what a restored picture has brought along."""

from functools import partial
from typing import Any

from PySide6.QtWidgets import QFrame

from calotype import Request, demo
from calotype.request import OPTIONS
from calotype_app.differences import option_label, value_text
from calotype_app.state.session import Session
from calotype_app.widgets.basics import Button, IconButton, Label, column, frame, row, show_if
from calotype_app.widgets.controls.section import Section
from calotype_app.worker.facts import Facts

#: Options with no control of their own, each with those that only it uses.
WITHOUT_CONTROL = {
    "upscale": ("scale", "redraw", "upscaler"),
    "sigmas": (),
    "old_prompt_rules": (),
    "kernels": (),
    "max_buffer": (),
}
_SENTENCES = {
    "upscale": "The start image is upscaled",
    "sigmas": "Listed noise levels replace the steps and the schedule",
    "old_prompt_rules": "The prompt is read as the first Calotype read it, until you edit it",
}


def phrase(request: Request, name: str) -> str:
    value = getattr(request, name)
    return option_label(name) + ("" if value is True else f" {value_text(name, value)}")


def changed(request: Request, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if getattr(request, name) != OPTIONS[name].default]


class NotesSection(Section):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._suggested: dict[str, Any] = {}
        self.demo = Label(demo.NOTICE, "muted", wrap=True)
        self.suggestion = Label(wrap=True)
        self.accept = Button("Use these settings", self._accept, "link")
        self._offer = frame(
            column(self.suggestion, row(self.accept, None), spacing=2, margins=(8, 6, 8, 6)), "row"
        )
        self.texts = {name: Label(wrap=True) for name in WITHOUT_CONTROL}
        self.removers = {
            name: IconButton(
                "close", f"Do without {OPTIONS[name].label}", partial(self.draft.reset, name)
            )
            for name in WITHOUT_CONTROL
        }
        self._rows: dict[str, QFrame] = {}
        for name, text in self.texts.items():
            layout = row(text, self.removers[name], margins=(8, 4, 4, 4))
            layout.setStretch(0, 1)
            self._rows[name] = frame(layout, "row")
        self.setLayout(column(self.demo, self._offer, *self._rows.values(), spacing=6))
        self.follow()

    def display(self, request: Request, facts: Facts) -> None:
        brought = changed(request, tuple(WITHOUT_CONTROL))
        for name, its_row in self._rows.items():
            its_row.setVisible(name in brought)
        for name in brought:
            details = [phrase(request, each) for each in changed(request, WITHOUT_CONTROL[name])]
            said = _SENTENCES.get(name) or phrase(request, name).capitalize()
            self.texts[name].setText(", ".join([said, *details]) + ".")
        self.demo.setVisible(request.model is None)
        self._display_suggestion(facts)
        show_if(self, bool(brought or self._suggested or request.model is None))

    def _display_suggestion(self, facts: Facts) -> None:
        self._suggested = {}
        if facts.description and (preset := facts.description.preset):
            names = ("steps", "cfg", "sampler", "schedule")
            values = {n: getattr(preset, n) for n in names if getattr(preset, n) is not None}
            used = facts.description.request
            # Whoever has set few steps and a low CFG knows, and may differ in the rest.
            if (used.steps or 0) > 2 * preset.steps or (used.cfg or 0) > 2 * (preset.cfg or 100):
                self._suggested = values
                listed = ", ".join(phrase(Request(**values), name) for name in values)
                self.suggestion.setText(f"By its name, this is {preset.title}. It wants {listed}.")
        self._offer.setVisible(bool(self._suggested))

    def _accept(self) -> None:
        self.draft.edit(**self._suggested)
