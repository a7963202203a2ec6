"""How the picture on the canvas was made. Each setting can be reused by itself."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import zip_longest
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from calotype import InputError, provenance
from calotype.provenance import Resource, Settings
from calotype.request import OPTIONS, Control
from calotype.system.units import file_size
from calotype_app.canvas.document import State
from calotype_app.canvas.viewer import ViewState
from calotype_app.commands import Commands
from calotype_app.core import pictures
from calotype_app.core.phrases import (
    capitalised,
    clipped,
    counted,
    day_name,
    option_label,
    size_text,
    value_text,
)
from calotype_app.core.widgets.basics import (
    Button,
    FlowLayout,
    IconButton,
    Label,
    clear,
    column,
    frame,
    row,
)
from calotype_app.core.widgets.tiles import Thumbnail
from calotype_app.session import Session

LABEL_WIDTH = 66
ONE_LINE = 20  # characters of a value that fit beside its label
MAX_CHARACTERS = 1500
MAX_FACTS = 60
INPUT_SIDE = 48


class Fact(NamedTuple):
    text: str
    options: tuple[str, ...] = ()  # the fields of Request that reusing it sets


_PLAIN = {
    "Seed": "seed",
    "Size": "size",
    "Steps": "steps",
    "CFG": "cfg",
    "Guidance": "guidance",
    "Sampler": "sampler",
    "Schedule": "schedule",
    "Clip skip": "clip_skip",
}
INPUTS = {
    "image": ("Start image", ("image", "strength")),
    "mask": ("Mask", ("mask", "image", "strength")),
    "references": ("References", ("references",)),
}
_HIRES = ("hires", "hires_strength", "hires_steps")
_TOLD_OTHERWISE = {"prompt", "negative", "strength", *_HIRES, *_PLAIN.values()}


def facts_of(settings: Settings | None) -> dict[str, Fact]:
    """By label. What the picture does not say is left out."""
    if settings is None:
        return {}
    facts = {
        "Prompt": Fact(settings.prompt, ("prompt",)),
        "Negative prompt": Fact(settings.negative, ("negative",)),
        "Model": Fact(settings.model.name if settings.model else "", ("model", "parts")),
        "LoRAs": Fact(", ".join(map(_with_strength, settings.loras)), ("loras",)),
    }
    facts |= _inputs(settings)
    for label, name in _PLAIN.items():
        if (value := getattr(settings, name)) is not None:
            facts[label] = Fact(value_text(name, value), (name,))
    if settings.hires:
        facts["High resolution"] = Fact(f"{settings.hires:g}×", _HIRES)
    if settings.strength is not None:
        facts["Strength"] = Fact(f"{settings.strength:g}")
    parts = filter(None, [settings.vae, *settings.parts])
    facts["Parts"] = Fact(", ".join(part.name for part in parts))
    facts["Upscaler"] = Fact(settings.upscaler.name if settings.upscaler else "")
    facts |= _further_options(settings)
    if settings.request is None:
        facts |= {key: Fact(text) for key, text in settings.others.items() if key not in facts}
    return {label: fact for label, fact in facts.items() if fact.text}


def changes(before: Settings | None, after: Settings | None) -> dict[str, tuple[str, str]]:
    old, new, absent = facts_of(before), facts_of(after), Fact("–")
    labels = new | old if "Steps" in new else new  # a plain upscaling has no settings to compare
    pairs = {key: (old.get(key, absent).text, new.get(key, absent).text) for key in labels}
    inputs = {label for label, _ in INPUTS.values()}  # which have no words to compare
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1] and key not in inputs}


def _with_strength(lora: Resource) -> str:
    return lora.name if lora.strength is None else f"{lora.name} {lora.strength:g}"


def _inputs(settings: Settings) -> dict[str, Fact]:
    """A record knows its pictures by their content, and so has no names for them."""
    facts = {}
    for role, (label, options) in INPUTS.items():
        if count := len(settings.files(role)):
            facts[label] = Fact(counted(count, "picture") if count > 1 else "Yes", options)
    prompts = (str(region.get("prompt")) for region in settings.items("regions"))
    facts["Regions"] = Fact("\n".join(prompts), ("regions",))
    names = [str(each.get("name", "")) for each in settings.files("controls")]
    controls = settings.items("controls")
    if lines := [_control_text(*pair) for pair in zip_longest(controls, names) if pair[0]]:
        facts["Controls"] = Fact("\n".join(lines), ("controls",))
    return facts


def _control_text(record: Mapping[str, Any], name: str | None) -> str:
    try:
        fields: dict[str, Any] = {**record, "file": "file", "picture": "picture"}
        control = Control(**fields)
    except (InputError, TypeError):
        return name or "unreadable"
    said = [f"{PurePath(name or 'control').stem} {control.strength:g}"]
    if control.map != "none":
        said.append(
            f"Canny {control.low}–{control.high}" if control.map == "canny" else control.map
        )
    if (control.start, control.end) != (0, 1):
        said.append(f"steps {control.start:.0%}–{control.end:.0%}")
    return ", ".join([*said, *filter(None, [control.type])])


def _input_pictures(picture: Path) -> dict[str, list[tuple[Path, QImage]]]:
    """Those that can still be found, by the labels of their facts."""
    request = provenance.restore(picture).request
    files = {
        "Start image": [request.image],
        "Mask": [request.mask],
        "References": request.references,
        "Controls": [control.picture for control in request.controls],
        "Regions": [region.mask for region in request.regions],
    }
    paths = {
        key: [Path(x) for x in each if isinstance(x, str | Path)] for key, each in files.items()
    }
    return {
        label: [(path, pictures.reduced(path, 2 * INPUT_SIDE)[0]) for path in each]
        for label, each in paths.items()
    }


def _further_options(settings: Settings) -> dict[str, Fact]:
    """Any other option of Calotype's own that is not at its default."""
    facts = {}
    for name, option in OPTIONS.items():
        if name in _TOLD_OTHERWISE or option.file_kinds:
            continue
        with suppress(InputError):  # anyone can write a picture's record
            given = (settings.request or {}).get(name)
            if given is not None and (value := option.checked(given)) != option.default:
                stands_alone = option.group in ("model", "picture") or name == "fix_faces"
                fact = Fact(value_text(name, value), (name,) if stands_alone else ())
                facts[capitalised(option_label(name))] = fact
    return facts


class InfoPanel(QFrame):
    def __init__(self, session: Session, commands: Commands) -> None:
        super().__init__()
        self._session = session
        self._shown: ViewState | None = None
        self.values: dict[str, Label] = {}
        self.reuse: dict[str, IconButton] = {}
        self.inputs: dict[str, FlowLayout] = {}
        self.setMinimumHeight(64)
        self.title = Label(tone="heading")
        reuse_all = commands.pictures.reuse
        self.reuse_all = Button(
            "Reuse all", reuse_all.trigger, "plain", "All its settings (Ctrl+R)"
        )
        close = IconButton("close", "Close the details", commands.info.trigger)
        self._rows = column(spacing=0)
        content = QWidget()
        content.setLayout(column(self._rows, None, margins=(12, 0, 2, 8)))
        scroller = QScrollArea(widgetResizable=True)
        scroller.setAccessibleName("Details of the picture")
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setWidget(content)
        header = row(self.title, None, self.reuse_all, close, spacing=2, margins=(12, 6, 8, 0))
        self.setLayout(column(header, scroller, spacing=6))
        session.viewer.view.changed.connect(self._display)

    def showEvent(self, event: object) -> None:
        self._display()

    def _display(self) -> None:
        view = self._session.viewer.view.value or ViewState(QImage())
        if not self.isVisible() or view is self._shown:
            return
        if view.path is None and self._shown and self._shown.path is None:
            return  # one preview after another
        self._shown, self.values, self.reuse, self.inputs = view, {}, {}, {}
        self.title.setText("Differences" if view.before else "Details")
        self.reuse_all.setVisible(view.settings is not None and view.before is None)
        clear(self._rows)
        lines = _lines(view, self._session.bench.committed.value)
        for label, fact in list(lines.items())[:MAX_FACTS]:
            self._rows.addWidget(self._row(view, label, fact))
        if self.inputs and view.path:
            find, show = partial(_input_pictures, view.path), partial(self._show_inputs, view)
            self._session.input_finder.submit(find, show, lambda _: None, key=self)

    def _show_inputs(self, view: ViewState, found: dict[str, list[tuple[Path, QImage]]]) -> None:
        for label, strip in self.inputs.items() if view is self._shown else ():
            for path, image in found[label]:
                show = partial(self._session.viewer.browse, path)
                tile = Thumbnail(INPUT_SIDE, label, f"Show {path.name}", show)
                tile.display(image)
                strip.addWidget(tile)
            if label not in ("Controls", "Regions"):  # whose words say more
                self.values[label].say("" if found[label] else "Not found")

    def _row(self, view: ViewState, label: str, fact: Fact) -> QWidget:
        self.values[label] = value = Label(clipped(fact.text, MAX_CHARACTERS), wrap=True)
        value.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        caption = Label(label[:30], "muted")
        caption.setMinimumSize(LABEL_WIDTH, 26)
        buttons = []
        if fact.options and view.path:
            reuse = partial(self._session.reuse.take, view.path, fact.options, label)
            self.reuse[label] = IconButton("reuse", f"Reuse: {label}", reuse)
            self.reuse[label].show_role("muted")
            buttons.append(self.reuse[label])
        if fact.options[:1] and fact.options[0] in (*INPUTS, "controls", "regions"):
            self.inputs[label] = strip = FlowLayout(4)
            return frame(column(row(caption, None, *buttons), value, strip, spacing=2))
        if len(label) + len(fact.text) > ONE_LINE + 6 or "\n" in fact.text:
            value.setContentsMargins(0, 0, 8, 4)
            return frame(column(row(caption, None, *buttons), value, spacing=0))
        line = row(caption, value, *buttons, spacing=6)
        line.setStretch(1, 1)
        return frame(line)


def _lines(view: ViewState, canvas: State | None) -> dict[str, Fact]:
    if view.path is None or view.status is None:
        return {"": Fact("They show once the picture is saved.")}
    if view.before:
        pairs = changes(view.before.settings, view.settings)
        lines = {label: Fact(_both(*pair)) for label, pair in pairs.items()}
        return lines or {"Settings": Fact("The same")}
    saved = datetime.fromtimestamp(max(view.status.st_mtime, 0))
    pixels = canvas.frame.size if canvas else (view.image.width(), view.image.height())
    return facts_of(view.settings) | {
        "Date": Fact(f"{day_name(saved.date())}, {saved:%H:%M}"),
        "File": Fact(f"{view.path.name}\n{size_text(pixels)} · {file_size(view.status.st_size)}"),
    }


def _both(left: str, right: str) -> str:
    if len(left) + len(right) < ONE_LINE:
        return f"{left} | {right}"
    return f"Left: {left}\nRight: {right}"
