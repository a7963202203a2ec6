"""One row for each LoRA: switch, strength, report and trigger words."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from calotype import Lora, LoraReport, Request
from calotype.library import Entry, display_name
from calotype.request.items import MAX_LORA_STRENGTH
from calotype_app.core.phrases import clipped
from calotype_app.core.widgets.basics import (
    Button,
    FlowLayout,
    IconButton,
    Label,
    clear,
    column,
    discard,
    row,
    tooltip,
)
from calotype_app.core.widgets.fields import BareSwitch, SliderField
from calotype_app.core.widgets.tiles import NameLabel
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import PaneSection
from calotype_app.models.file_tile import FileTile
from calotype_app.session import Session

SHOWN_TRIGGERS = 8
TRIGGER_LENGTH = 30
TILE_SIDE = 52


class LoraRow(QFrame):
    chips_changed = Signal()

    def __init__(self, file: str, session: Session, insert: Callable[[str], object]) -> None:
        super().__init__()
        self._file, self._insert, draft = file, insert, session.draft
        self._words: tuple[str, ...] = ()
        name = display_name(Path(file))
        self.setObjectName("row")
        self.switch = BareSwitch(
            f"Use {name}", "Switch it on or off", lambda on: draft.switch_lora(file, on=on)
        )
        self.name = NameLabel(name)
        self.tile = FileTile(session, Path(file), TILE_SIDE)
        self.remove = IconButton("close", f"Remove {name}", partial(draft.remove_lora, file))
        limits = -MAX_LORA_STRENGTH, MAX_LORA_STRENGTH
        slider = partial(SliderField, usual=(-1, 2), limits=limits, step=0.05)
        self.strength = slider(
            f"Strength of {name}",
            "1 is as trained; below 0 it works in reverse",
            lambda strength: draft.change_lora(file, strength=strength),
            caption="",
        )
        self.text_strength = slider(
            f"Text strength of {name}",
            "Its strength on the text encoder",
            lambda strength: draft.change_lora(file, text_strength=strength),
            caption="Text",
        )
        self.apart = IconButton(
            "sliders",
            f"Two strengths for {name}",
            lambda: draft.change_lora(
                file, text_strength=self.strength.box.value() if self.apart.isChecked() else None
            ),
            "Give the text encoder a strength of its own",
        )
        self.apart.setCheckable(True)
        self.report = Label(wrap=True)
        self.triggers = FlowLayout(4)
        title = row(self.name, self.apart, self.switch, self.remove, spacing=2)
        self.setLayout(
            column(
                row(column(self.tile, None), column(title, self.strength, spacing=2)),
                self.text_strength,
                self.report,
                self.triggers,
                spacing=4,
                margins=(8, 8, 6, 8),
            )
        )

    def display(self, lora: Lora, muted: bool, facts: ModelStatus, entry: Entry | None) -> None:
        report, refusal = facts.loras.get(self._file), facts.refusal(self._file)
        self.switch.setChecked(not muted and not refusal)
        self.switch.setEnabled(not refusal)
        for widget in (self.tile, self.name, self.strength, self.text_strength):
            widget.setEnabled(self.switch.isChecked())
        self.strength.setVisible(not refusal)
        self.strength.display(lora.strength)
        self.apart.setChecked(lora.text_strength is not None)
        self.text_strength.setVisible(lora.text_strength is not None and not refusal)
        self.text_strength.display(lora.text_strength or 0)
        words: tuple[str, ...] = ()
        if refusal:
            self.report.say(
                f"Not used. {refusal.replace(self._file, Path(self._file).name)}", "warning"
            )
        elif isinstance(report, LoraReport):
            if entry and entry.lineage:
                report = replace(report, made_for=entry.lineage)
            self.report.say(_summary(report), "warning" if report.unmatched else "caption")
            self.report.setToolTip(tooltip(report.warning or report.summary))
            words = tuple((entry or report).trigger_words[:SHOWN_TRIGGERS])
        else:
            self.report.say("")
        if words != self._words:
            self._words = words
            clear(self.triggers)
            for word in words:
                self.triggers.addWidget(self._chip(word))
            self.chips_changed.emit()

    def _chip(self, word: str) -> Button:
        text = clipped(word, TRIGGER_LENGTH)
        return Button(text, partial(self._insert, word), "chip", f"Add to the prompt: {word}")


def _summary(report: LoraReport) -> str:
    """The report on one line, so with only the commonest kind of adapter."""
    return replace(report, kinds=report.kinds[:1]).summary


class LoraSection(PaneSection):
    def __init__(
        self, session: Session, insert: Callable[[str], object], browse: Callable[[], object]
    ) -> None:
        super().__init__(session)
        self._insert = insert
        self.rows: dict[str, LoraRow] = {}
        self.add = IconButton(
            "add",
            "Add a LoRA",
            browse,
            "Add a LoRA from your folders (Ctrl+Shift+L), or drop its file on the window",
        )
        self._list = column(row(Label("LoRAs", "heading"), None, self.add), spacing=4)
        self.setLayout(self._list)
        self.follow(self.draft.muted, session.editor.library.listing)

    def display(self, request: Request, facts: ModelStatus) -> None:
        loras = {str(lora.file): lora for lora in request.loras}
        for file in self.rows.keys() - loras.keys():
            discard(self.rows.pop(file))
        for file, lora in loras.items():
            if file not in self.rows:
                self.rows[file] = LoraRow(file, self.session, self._insert)
                self._list.addWidget(self.rows[file])
                self.rows[file].chips_changed.connect(self.rearranged)
                self.grown.emit(self.rows[file])
            entry = self.session.editor.library.entry(file)
            self.rows[file].display(lora, file in self.draft.muted.value, facts, entry)
