"""The middle of the window: messages, the canvas with its tools, and the prompt."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QKeySequence, QShortcut
from PySide6.QtWidgets import QFrame, QSlider, QStackedWidget, QWidget

from calotype import demo
from calotype.provenance import Settings
from calotype_app.state.mask import Mask
from calotype_app.state.session import Session
from calotype_app.state.viewer import View, Viewer
from calotype_app.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    column,
    describe,
    frame,
    row,
    tooltip,
)
from calotype_app.widgets.canvas import Canvas
from calotype_app.widgets.commands import Commands
from calotype_app.widgets.composer import Composer
from calotype_app.widgets.desktop import drag_file
from calotype_app.widgets.drop_overlay import DropOverlay
from calotype_app.widgets.logo import Logo

BRUSH_WIDTHS = (4, 200)


class Blank(QWidget):
    """Stands in for the canvas until there is a picture."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.examples = [
            Button(prompt, partial(self._try, session, prompt), "chip")
            for prompt in demo.EXAMPLE_PROMPTS[:4]
        ]
        examples = frame(
            column(
                row(None, *self.examples[:2], None, spacing=6),
                row(None, *self.examples[2:], None, spacing=6),
                spacing=6,
                margins=(0, 12, 0, 0),
            )
        )
        title = Label("Describe a picture, then press Generate", "subtitle")
        hint = Label("Or drop a picture, a model or a LoRA anywhere on this window.", "muted")
        centred = (row(None, each, None) for each in (Logo(56), title, hint))
        self.setLayout(column(None, *centred, examples, None))
        self.setMinimumSize(1, 1)
        session.outlook.facts.watch(
            lambda facts: examples.setVisible(bool(facts.description and facts.description.is_demo))
        )

    @staticmethod
    def _try(session: Session, prompt: str) -> None:
        session.draft.edit(prompt=prompt)
        session.generate()


class PictureTools(QWidget):
    def __init__(self, canvas: Canvas, commands: Commands) -> None:
        super().__init__()
        self.caption = ElidedLabel(tone="muted")
        self.zoom = Button("", canvas.toggle_zoom, "plain")
        describe(self.zoom, "Zoom", "Switch between the whole picture and its true size")
        canvas.zoomed.connect(lambda: self.zoom.setText(f"{canvas.zoom:.0%}"))
        self.buttons = {
            icon: IconButton.for_action(icon, action)
            for icon, action in (
                ("reuse", commands.reuse),
                ("picture", commands.start_from),
                ("copy", commands.copy),
                ("export", commands.export),
                ("folder", commands.reveal),
                ("trash", commands.trash),
            )
        }
        self.setLayout(row(self.caption, self.zoom, *self.buttons.values(), spacing=2))

    def display(self, view: View) -> None:
        if view.size or view.image.isNull():
            self.caption.setText(view.path.name if view.path else "Preview")
            return
        size = f"{view.image.width()} × {view.image.height()}"
        self.caption.setText(" · ".join([size, *_facts(view.settings)]))
        if view.settings:
            self.caption.setToolTip(tooltip(f"{view.settings.prompt}\n\n{self.caption.text()}"))


def _facts(settings: Settings | None) -> list[str]:
    if settings is None:
        return []
    facts = [] if settings.seed is None else [f"seed {settings.seed}"]
    if settings.steps:
        facts.append(f"{settings.steps} steps")
    return [*facts, settings.prompt] if settings.prompt else facts


class MaskTools(QWidget):
    def __init__(self, canvas: Canvas, viewer: Viewer) -> None:
        super().__init__()
        self._canvas, self._viewer = canvas, viewer
        self.brush = IconButton("brush", "Brush", partial(self._erase, False))
        self.eraser = IconButton(
            "eraser", "Eraser", partial(self._erase, True), "Eraser (or hold the right button)"
        )
        self.brush_width = QSlider(Qt.Orientation.Horizontal)
        describe(self.brush_width, "Brush size", "Brush size ([ and ])")
        self.brush_width.setRange(*BRUSH_WIDTHS)
        self.brush_width.setValue(round(canvas.brush_width))
        self.brush_width.setFixedWidth(110)
        self.brush_width.valueChanged.connect(self._resize_brush)
        self.undo = IconButton("undo", "Undo", partial(self._change, Mask.undo), "Undo (Ctrl+Z)")
        self.invert = IconButton("invert", "Invert the mask", partial(self._change, Mask.invert))
        self.clear = IconButton("trash", "Clear the mask", partial(self._change, Mask.clear))
        self.done = Button("Done", viewer.leave_mask)
        hint = ElidedLabel("Paint over what should change", "muted")
        tools = (self.brush, self.eraser, self.brush_width, self.undo, self.invert, self.clear)
        self.setLayout(row(hint, *tools, self.done, spacing=4))
        for button in (self.brush, self.eraser):
            button.setCheckable(True)
        self._erase(False)
        canvas.stroke_ended.connect(viewer.keep_mask)
        canvas.escaped.connect(viewer.leave_mask)
        self._bind(QKeySequence.StandardKey.Undo, self.undo.click)
        self._bind("[", lambda: self.brush_width.setValue(round(canvas.brush_width / 1.25)))
        self._bind("]", lambda: self.brush_width.setValue(round(canvas.brush_width * 1.25)))

    def _bind(self, keys: QKeySequence.StandardKey | str, action: Callable[[], object]) -> None:
        QShortcut(QKeySequence(keys), self).activated.connect(action)

    def _erase(self, erasing: bool) -> None:
        self._canvas.erasing = erasing
        self.brush.setChecked(not erasing)
        self.eraser.setChecked(erasing)

    def _resize_brush(self, width: int) -> None:
        self._canvas.brush_width = width
        self._canvas.update()

    def _change(self, change: Callable[[Mask], None]) -> None:
        if mask := self._viewer.mask:
            change(mask)
            self._viewer.keep_mask()
            self._canvas.update()


class Stage(QFrame):
    def __init__(self, session: Session, canvas: Canvas, commands: Commands) -> None:
        super().__init__()
        self._viewer = session.viewer
        self.setObjectName("stage")
        self.setMinimumWidth(420)
        self.canvas = canvas
        canvas.dragged_out.connect(self._drag_out)
        self.blank = Blank(session)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.blank)
        self._pages.addWidget(canvas)
        self.picture_tools = PictureTools(canvas, commands)
        self.mask_tools = MaskTools(canvas, session.viewer)
        self.composer = Composer(session, commands.generate.trigger)
        self.banners = column(margins=(14, 0, 14, 0))
        below = column(
            self.picture_tools, self.mask_tools, self.composer, spacing=6, margins=(14, 0, 14, 14)
        )
        layout = column(self.banners, self._pages, below, spacing=0)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self.overlay = DropOverlay(self)
        session.viewer.view.watch(self._display)

    def _display(self, view: View | None) -> None:
        masking = bool(view and view.mask)
        self._pages.setCurrentWidget(self.canvas if view else self.blank)
        self.picture_tools.setVisible(view is not None and not masking)
        self.mask_tools.setVisible(masking)
        if view is None:
            self.canvas.display(QImage())
            return
        self.canvas.display(view.image, view.size, view.mask)
        self.picture_tools.display(view)
        if masking:
            self.canvas.setFocus()

    def _drag_out(self) -> None:
        if path := self._viewer.path:
            drag_file(self.canvas, path, self.canvas.image)
