"""One row for each control: its map, what it keeps, its file, and when and how much it steers."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFrame

from calotype import Request, demo
from calotype.request import AS_REFERENCE, Control
from calotype.request.items import MAX_THRESHOLD
from calotype.request.request import MAX_CONTROLS
from calotype_app.core.messages import in_window_terms
from calotype_app.core.widgets import dialogs
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    column,
    discard,
    frame,
    row,
)
from calotype_app.core.widgets.fields import (
    BareSwitch,
    ChoiceBox,
    NumberBox,
    SliderField,
    captioned,
)
from calotype_app.core.widgets.tiles import Thumbnail
from calotype_app.editor.drop_overlay import Zone, accept_drops
from calotype_app.editor.model_status import ControlReport, Keep, ModelStatus, keep_of
from calotype_app.editor.section import PaneSection, with_file_names
from calotype_app.models.download_offer import DownloadOffer
from calotype_app.session import Session

MAP_SIDE = 76
KEEPS = {
    "edges": "Keep its edges",
    "depth": "Keep its depth",
    "style": "Keep its style",
    "map": "It is a map",
}


class ControlRow(QFrame):
    def __init__(self, session: Session, place: int) -> None:
        super().__init__()
        self._session, self._place = session, place
        self._keeps: Keep = "edges"
        draft = session.draft
        self.setObjectName("row")
        self.switch = BareSwitch(
            f"Use control {place + 1}",
            "Switch it on or off",
            lambda on: draft.switch_control(place, on=on),
        )
        self.name = ElidedLabel(tone="heading")
        self.remove = IconButton(
            "close", "Remove this control", partial(draft.remove_control, place)
        )
        self.map = Thumbnail(MAP_SIDE, "The map", "What the model is shown", self._show_map)
        self.keep = ChoiceBox(
            "What to keep",
            "A map, such as a pose or a drawing of white lines on black, is used as it is",
            self._choose_keep,
            KEEPS.items(),
        )
        self.file = ChoiceBox("Control file", "The ControlNet or IP-Adapter", self._choose_file)
        self.type = ChoiceBox(
            "Type", "What this file takes from the picture", partial(self._change, "type")
        )
        self.type.setPlaceholderText("Choose what it shows")
        self._type_row = captioned("Type", self.type)
        self.strength = SliderField(
            "Strength",
            "How closely the picture is followed",
            partial(self._change, "strength"),
            usual=(0, 2),
            limits=(-10, 10),
            step=0.05,
        )
        self.start, self.end = (
            NumberBox(name.title(), hint, partial(self._set_share, name), (0, 100), 5)
            for name, hint in (
                ("start", "The share of the steps after which it begins to steer"),
                ("end", "Ending early leaves the details to the prompt"),
            )
        )
        for box in (self.start, self.end):
            box.setSuffix("%")
        steps = captioned("Steps", self.start, Label("to", "muted"), self.end)
        self._amounts = frame(column(self.strength, steps, spacing=6))
        self.low, self.high = (
            SliderField(
                f"{name.title()} threshold",
                hint,
                partial(self._set_threshold, name),
                usual=(0, 500),
                limits=(0, MAX_THRESHOLD),
                caption=f"Canny {name}",
            )
            for name, hint in (
                ("low", "Lower follows each edge further into faint parts"),
                ("high", "Lower finds more edges; higher keeps only the strongest"),
            )
        )
        self._thresholds = frame(column(self.low, self.high, spacing=6))
        self.report = Label(wrap=True)
        self.refit = Button("Find one for this model", self._refit)
        self.download = DownloadOffer(session.editor.downloads, "primary")
        self.setLayout(
            column(
                row(self.name, self.switch, self.remove, spacing=2),
                row(self.map, column(None, self.keep, self.file, None, spacing=6)),
                *(self._type_row, self._amounts, self._thresholds),
                *(self.report, self.refit, self.download),
                spacing=6,
                margins=(8, 4, 6, 8),
            )
        )

    def display(self, control: Control, muted: bool, facts: ModelStatus) -> None:
        report = facts.control(control)
        self._keeps = keep_of(control, report.kind)
        self.switch.setChecked(not muted and not report.refusal)
        self.switch.setEnabled(not report.refusal)
        self.name.setText(Path(str(control.picture)).name)
        self.name.setEnabled(self.switch.isChecked())
        self.keep.display(self._keeps)
        self._display_file(control, facts)
        self._display_type(control, report)
        self._amounts.setVisible(control.file != AS_REFERENCE and not report.refusal)
        self._amounts.setEnabled(not muted)
        self.strength.display(control.strength)
        self.start.display(control.start * 100)
        self.end.display(control.end * 100)
        self._thresholds.setVisible(control.map == "canny" and not report.refusal)
        self.low.display(control.low)
        self.high.display(control.high)
        self.refit.setVisible(bool(report.refusal))
        lacking = None if report.refusal else report.lacking
        self.download.display(lacking, f"This needs {lacking.title}." if lacking else "")

        made = self._session.editor.controls.map_of(control)
        self.map.display(made if isinstance(made, QImage) else QImage())
        self.map.setEnabled(not self.map.image.isNull())
        is_spatial = self._keeps != "style" and control.file != AS_REFERENCE
        canvas = self._session.bench.committed.value  # it covers that, whichever part is painted
        shape = canvas.frame.size if canvas else facts.final.size if facts.final else None
        self.map.crop_to(shape if is_spatial else None)
        request = self._session.draft.request.value
        if report.refusal:
            refusal = with_file_names(in_window_terms(report.refusal), request)
            self.report.say(f"Not used. {refusal}", "warning")
        elif isinstance(made, str):
            self.report.say(with_file_names(made, request), "danger")
        else:
            self.report.say("Making the map…" if made is None else "", "muted")

    def _display_file(self, control: Control, facts: ModelStatus) -> None:
        listing, model = self._session.editor.library.listing.value, facts.description
        files = {AS_REFERENCE: "As a reference"} if facts.heeds("references") else {}
        if model and model.is_demo:
            files[str(demo.control_path())] = demo.control_path().stem
        elif model:
            entries = (listing.entries[file] for file in listing.controls)
            fitting = (each for each in entries if each.family in (model.family, None))
            files |= {str(each.path): each.name for each in fitting}
        files.setdefault(str(control.file), Path(control.file).stem)
        self.file.offer(files.items())
        self.file.display(control.file)

    def _display_type(self, control: Control, report: ControlReport) -> None:
        types: dict[str | None, str] = {}
        if report.kind == "ip-adapter":
            types = {"style": "Style only", None: "Style and subject"}
        elif control.map == "none" or control.type is not None:
            types = {each: each.capitalize() for each in report.types}
        self._type_row.setVisible(bool(types) and not report.refusal)
        self.type.offer(types.items())
        self.type.display(control.type)

    def _change(self, field: str, value: object) -> None:
        self._session.draft.change_control(self._place, **{field: value})

    def _set_share(self, field: str, percent: float) -> None:
        self._change(field, percent / 100)
        control = self._session.draft.request.value.controls[self._place]
        getattr(self, field).display(getattr(control, field) * 100)  # it may have been refused

    def _set_threshold(self, field: str, value: int) -> None:
        """It pushes the other along."""
        control = self._session.draft.request.value.controls[self._place]
        both = {"low": min(control.low, value), "high": max(control.high, value), field: value}
        self._session.draft.change_control(self._place, **both)

    def _choose_file(self, file: str) -> None:
        editor = self._session.editor
        if entry := editor.library.entry(file):
            editor.controls.use_file(entry, self._place)
        else:  # one that Calotype would pick
            self._refit()

    def _choose_keep(self, keep: Keep) -> None:
        self.keep.display(self._keeps)  # until a file has been found that does it
        self._session.editor.controls.keep(self._place, keep)

    def _refit(self) -> None:
        self._session.editor.controls.keep(self._place, self._keeps)

    def _show_map(self) -> None:
        dialogs.show_picture(self, "What the model is shown", self.map.image)


class ControlSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        controls = session.editor.controls
        self.rows: list[ControlRow] = []
        self.add = IconButton(
            "add", "Add a control", self._choose, "Follow a picture's edges, depth or style"
        )
        self.waiting = Label(tone="muted", wrap=True)
        forget = IconButton("close", "Do not use this file", lambda: controls.waiting.set(None))
        waiting = row(self.waiting, forget, margins=(8, 4, 4, 4))
        waiting.setStretch(0, 1)
        self._waiting_row = frame(waiting, "row")
        header = row(Label("Control", "heading"), None, self.add)
        self._list = column(header, self._waiting_row, spacing=4)
        self.setLayout(self._list)
        accept_drops(self, Zone.CONTROL)
        listing = session.editor.library.listing
        self.follow(self.draft.muted_controls, controls.maps, controls.waiting, listing)

    def display(self, request: Request, facts: ModelStatus) -> None:
        waiting = self.session.editor.controls.waiting.value
        self._waiting_row.setVisible(waiting is not None)
        self.waiting.setText(f"{waiting.name} waits for a picture." if waiting else "")
        self.add.setEnabled(len(request.controls) < MAX_CONTROLS)
        while len(self.rows) > len(request.controls):
            discard(self.rows.pop())
        for place, control in enumerate(request.controls):
            if place == len(self.rows):
                self.rows.append(ControlRow(self.session, place))
                self._list.addWidget(self.rows[place])
                self.grown.emit(self.rows[place])
            self.rows[place].display(control, place in self.draft.muted_controls.value, facts)

    def _choose(self) -> None:
        for file in dialogs.choose_pictures(self, "Choose a picture to follow"):
            self.session.editor.controls.add(file)
