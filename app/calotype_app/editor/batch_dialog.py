"""Many pictures at once: a list of prompts, wildcards, and a grid over one or two options."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from calotype import LoraReport, Request, demo
from calotype.request import OPTIONS, options
from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype_app.core.phrases import capitalised, option_label
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import Button, Label, column, describe, frame, row
from calotype_app.core.widgets.fields import ChoiceBox, SwitchBox, captioned
from calotype_app.editor.batches import LORA, Estimate
from calotype_app.editor.editor import SAMPLE_PROMPT
from calotype_app.editor.prompt_text import list_template
from calotype_app.session import Session

#: The options that people compare most come first, each with values to begin from.
USUAL_VALUES = {
    "cfg": "3, 5, 7",
    "steps": "10, 20, 30",
    "sampler": "euler, euler-a, dpmpp-2m",
    "schedule": "normal, karras",
    "seed": "1, 2, 3",
    "guidance": "2, 3.5, 5",
    "size": "512x512, 768x512",
    "strength": "0.3, 0.5, 0.7",
    "styles": "none, Photograph, Ink, Watercolour",
}
_NOT_VARIED = ("idea", "writer", "controls", "sigmas", "upscale")
WILDCARDS_HINT = "Each picture takes one of {a|b}, and a line of the file name.txt for __name__"


class AxisRow(QWidget):
    def __init__(self, caption: str, offered: dict[str, str], edited: Callable[[], object]) -> None:
        super().__init__()
        self._edited = edited
        self.option = ChoiceBox(caption, "The option that is varied", self._choose, offered.items())
        self.option.setFixedWidth(210)
        self.values = QLineEdit()
        describe(self.values, f"Values {caption.lower()}", 'One with a comma goes in "quotes"')
        self.values.textEdited.connect(lambda: edited())
        self.setLayout(row(captioned(caption, self.option, self.values)))

    @property
    def axis(self) -> tuple[str, str]:
        return str(self.option.chosen()), self.values.text()

    def display(self, option: str, values: str) -> None:
        self.option.display(option)
        if self.option.currentIndex() < 0:  # such as a LoRA that has been removed since
            self.display("", "")
            return
        self.values.setText(values)
        self.values.setEnabled(bool(option))
        self.values.setPlaceholderText("Values, with commas between them" if option else "")

    def _choose(self, option: str) -> None:
        self.display(option, _first_values(option))
        self._edited()


class BatchDialog(dialogs.Dialog):
    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent, "Many pictures", (680, 460))
        self._draft, self._batches = session.draft, session.editor.batches
        batch, forecaster = self._batches.batch.value, session.editor.forecaster
        self.prompts = QPlainTextEdit(batch.prompts, tabChangesFocus=True)
        self.prompts.setAccessibleName("Prompts")
        self.prompts.setPlaceholderText("One a line. With none, the window's prompt is used.")
        self.load = Button("Open a list…", self._load, "link")
        self.wildcards = SwitchBox("Wildcards", WILDCARDS_HINT, self._switch_wildcards)
        self.wildcards.setChecked(self._draft.wildcards.value)
        hint = "One picture for each way to choose, in place of choices by chance"
        self.combinations = SwitchBox("Every combination", hint, self._switch_combinations)
        self.combinations.setChecked(batch.combinations)
        self.combinations.setEnabled(self.wildcards.isChecked())
        self.template = QLineEdit(_template(session), maxLength=MAX_PROMPT_CHARACTERS)
        self.template.setPlaceholderText("Words that every line shares, such as a trigger word")
        describe(self.template, "With each", "Each line follows these words, or stands at {prompt}")
        offered = _offered(forecaster.request(), forecaster.facts.value.heeds)
        self.across, self.down = (
            AxisRow(each, offered, self._edited) for each in ("Across", "Down")
        )
        self.across.display(*batch.axes[0])
        self.down.display(*batch.axes[1])
        self.summary = Label(wrap=True)
        self.start = Button("Add to the queue", self._start, "primary")

        bottom = row(self.summary, Button("Close", self.reject), self.start)
        bottom.setStretch(0, 1)
        switches = self.wildcards, self.combinations
        layout = column(
            row(Label("Prompts", "heading"), None, *switches, self.load, spacing=14),
            frame(row(self.prompts, margins=(4, 4, 4, 4)), "row"),
            captioned("With each", self.template),
            row(Label("Grid", "heading"), Label("The same seed at each value", "muted"), None),
            *(self.across, self.down, bottom),
            margins=(14, 12, 14, 12),
        )
        layout.setStretch(1, 1)
        layout.insertSpacing(6, 6)
        self.setLayout(layout)
        self.start.setDefault(True)
        self.prompts.setFocus()
        self.prompts.textChanged.connect(self._edited)
        self.template.textChanged.connect(self._edited)
        self._batches.batch.changed.connect(self._show_prompts)
        self._batches.estimate.changed.connect(self._show_estimate)
        self._edited()
        self._show_estimate()

    def _edited(self) -> None:
        axes = self.across.axis, self.down.axis
        prompts = self.prompts.toPlainText()
        self.template.setEnabled(bool(prompts.strip()))
        self._batches.batch.update(prompts=prompts, axes=axes, template=self.template.text())
        self._batches.refresh()

    def _switch_wildcards(self, on: bool) -> None:
        self._draft.wildcards.set(on)
        self.combinations.setEnabled(on)
        self._batches.refresh()

    def _switch_combinations(self, on: bool) -> None:
        self._batches.batch.update(combinations=on)
        self._batches.refresh()

    def _show_prompts(self) -> None:
        if (prompts := self._batches.batch.value.prompts) != self.prompts.toPlainText():
            self.prompts.setPlainText(prompts)

    def _show_estimate(self) -> None:
        estimate = self._batches.estimate.value
        self.start.setEnabled(isinstance(estimate, Estimate))
        if isinstance(estimate, Estimate):
            self.summary.say(self._batches.summary(estimate), "")
        else:
            self.summary.say(estimate or "Counting…", "danger" if estimate else "muted")

    def _load(self) -> None:
        if file := dialogs.choose_file(self, "Open a list of prompts", dialogs.TEXTS):
            self._batches.open_file(file, self._batches.refuse)

    def _start(self) -> None:
        self._batches.start()
        self.accept()


def _template(session: Session) -> str:
    editor, prompt = session.editor, session.draft.request.value.prompt
    reports = editor.forecaster.facts.value.loras.values()
    words = [word for lora in editor.library.listing.value.loras for word in lora.trigger_words]
    words += [w for each in reports if isinstance(each, LoraReport) for w in each.trigger_words]
    is_finished = prompt in (SAMPLE_PROMPT, *demo.EXAMPLE_PROMPTS, *editor.history.prompts.value)
    return list_template(prompt, words, is_finished=is_finished)


def _offered(request: Request, heeds: Callable[[str], bool]) -> dict[str, str]:
    def applies(name: str) -> bool:
        group = OPTIONS[name].group
        needs_image = group == "start" and name not in ("image", "references")
        is_varied = group not in ("machine", "upscale") and name not in _NOT_VARIED
        return is_varied and heeds(name) and not (needs_image and request.image is None)

    offered = {"": "Nothing"}
    offered |= {
        f"{LORA}{each.file}": f"Strength of {Path(each.file).stem}" for each in request.loras
    }
    for name in filter(applies, dict.fromkeys([*USUAL_VALUES, *OPTIONS])):
        offered[name] = capitalised(option_label(name))
    return offered


def _first_values(option: str) -> str:
    if option.startswith(LORA):
        return "0, 0.5, 1"
    kind = OPTIONS[option].kind if option else None
    listed = ", ".join(kind.names) if isinstance(kind, options.Choice) else ""
    return USUAL_VALUES.get(option, "off, on" if isinstance(kind, options.Switch) else listed)
