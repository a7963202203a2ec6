"""The middle of the window: the canvas with its tools, and the prompt."""

from functools import partial

from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QStackedWidget, QWidget

from calotype_app.canvas.blank import Blank
from calotype_app.canvas.commands import CanvasCommands
from calotype_app.canvas.layers_panel import LayersPanel
from calotype_app.canvas.live_pane import LivePane
from calotype_app.canvas.painting_tools import deselect
from calotype_app.canvas.rail import TOOLS, DocumentBar, Rail, Strip
from calotype_app.canvas.region_tool import region_chips
from calotype_app.canvas.selection_bar import SelectionBar
from calotype_app.canvas.view import CanvasView
from calotype_app.canvas.viewer import ViewState
from calotype_app.commands import Commands
from calotype_app.core.phrases import size_text
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    MenuButton,
    column,
    describe,
    frame,
    row,
    tooltip,
)
from calotype_app.core.widgets.dialogs import drag_files
from calotype_app.core.widgets.picture_view import PictureView
from calotype_app.editor.chips import Chip
from calotype_app.editor.composer import Composer
from calotype_app.gallery.info_panel import changes, facts_of
from calotype_app.session import Session

ROOMY_WIDTH = 520
BAR_HEIGHT = 38


class CentrePane(QFrame):
    """The bar under the picture keeps its height, whichever of the three it is."""

    def __init__(self, session: Session, canvas: CanvasView, commands: Commands) -> None:
        super().__init__()
        self._viewer, self._bench = session.viewer, session.bench
        self._candidates = candidates = session.candidates
        self.setObjectName("stage")
        self.setMinimumWidth(420)
        self.canvas = canvas
        canvas.tools = {kind.name: kind(canvas, session) for group in TOOLS for kind in group}
        self.commands = CanvasCommands(self, session, commands.canvas_menu, canvas)
        canvas.dragged_out.connect(self._drag_out)
        canvas.stepped.connect(lambda places: session.picture_files.step(places))
        canvas.cleared.connect(self.commands.clear.trigger)
        self.selection_bar = SelectionBar(session, canvas, self.commands.select_menu)
        self.rail = Rail(session, self.commands)
        self.layers = LayersPanel(session, self.commands)  # for the window to place
        self.blank = Blank(session)
        self.picture_tools = PictureTools(canvas, commands)
        self.document_bar = DocumentBar(session, canvas, self.commands, commands.pictures)
        self.strip = Strip(session)
        self._bars, self._pages = QStackedWidget(), QStackedWidget()
        for bar in (self.picture_tools, self.document_bar, self.strip):
            self._bars.addWidget(bar)
        self._bars.setFixedHeight(BAR_HEIGHT)
        self._bars.setContentsMargins(14, 0, 14, 0)
        self._bars.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        for page in (self.blank, canvas):
            self._pages.addWidget(page)
        self._side = frame(column(None, self.rail, None, spacing=0, margins=(8, 0, 0, 0)))
        self._side.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Ignored)
        self.composer = Composer(session, commands.generate.trigger)
        self.prompt_pane = frame(column(self.composer, margins=(12, 2, 12, 10)))
        self.live = LivePane(session, self.commands.keep_frame)
        pictures = row(self._side, self._pages, self.live, spacing=0)
        for place in (1, 2):
            pictures.setStretch(place, 1)
        layout = column(pictures, self._bars, self.prompt_pane, spacing=0)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self._is_alone = False
        watch_all(self._display, session.viewer.view, self._bench.document, candidates.offered)
        candidates.verb.watch(self.composer.generate.setText)
        candidates.asked.connect(canvas.setFocus)
        self.live.keep.clicked.connect(canvas.setFocus)
        self.live.reseed.clicked.connect(canvas.setFocus)
        for chips in (self._chips, partial(region_chips, self._bench, canvas)):
            self.composer.chips.add_source(chips, self._bench.committed)

    def show_alone(self, alone: bool) -> None:
        self._is_alone = alone
        self._display()

    def _display(self) -> None:
        view, document = self._viewer.view.value, self._bench.document.value
        bar = self.strip if self._candidates.offered.value else self.document_bar
        self._bars.setCurrentWidget(bar if document else self.picture_tools)
        self._pages.setCurrentWidget(self.canvas if view or document else self.blank)
        self._bars.setVisible(bool(view or document) and not self._is_alone)
        self._side.setVisible(not self._is_alone)
        if view and not document:
            self.picture_tools.display(view)

    def _chips(self) -> list[Chip]:
        state = self._bench.committed.value
        if not (state and state.selection):
            return []
        hint = "Only this part changes"
        return [Chip("Selection", hint, "marquee", remove=partial(deselect, self._bench))]

    def _drag_out(self) -> None:
        if path := self._viewer.path:
            drag_files(self.canvas, [path], self.canvas.image)


class PictureTools(QWidget):
    def __init__(self, canvas: PictureView, commands: Commands) -> None:
        super().__init__()
        pictures = commands.pictures
        self.caption = ElidedLabel(tone="muted")
        self.zoom = Button("", canvas.toggle_zoom, "plain")
        describe(self.zoom, "Zoom", "Switch between the whole picture and its true size")
        canvas.zoomed.connect(lambda: self.zoom.setText(f"{canvas.zoom:.0%}"))
        self.vary = self._menu_button("Vary", "Pictures like this one", pictures.variations)
        self.enhance = self._menu_button(
            "Enhance", "Upscale, fix faces, or remove the background", pictures.enhancements
        )
        self.slider = Button("", pictures.slider.trigger, "plain")
        self.done = Button("Done", pictures.compare.trigger, "plain", "Stop comparing (Ctrl+K)")
        self.buttons = {
            icon: IconButton.for_action(icon, action)
            for icon, action in (
                ("star", pictures.star),
                ("reuse", pictures.reuse),
                ("export", pictures.export),
                ("trash", pictures.trash),
                ("info", commands.info),
            )
        }
        self.more = IconButton.for_menu("more", "All commands for the picture", pictures.menu)
        words = (self.zoom, self.slider, self.done, self.vary, self.enhance)
        self.setLayout(row(self.caption, *words, *self.buttons.values(), self.more, spacing=1))

    def display(self, view: ViewState) -> None:
        for widget in (self.slider, self.done):
            widget.setVisible(view.before is not None)
        for widget in (self.vary, self.enhance):
            widget.setVisible(view.before is None)
        self.slider.setText("Side by side" if view.slider else "Slider")
        if view.size or view.image.isNull():
            self.caption.setText(view.path.name if view.path else "Preview")
        elif view.before:
            self.caption.setText(_differences(view.before, view))
        else:
            self.caption.setText(" · ".join([_size(view), *_chief_facts(view)]))
            if view.settings:
                self.caption.setToolTip(tooltip(f"{view.settings.prompt}\n\n{self.caption.text()}"))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The caption keeps some room. The menu has every command."""
        for widget in (self.zoom, *map(self.buttons.__getitem__, ("reuse", "export", "trash"))):
            widget.setVisible(self.width() >= ROOMY_WIDTH)

    def _menu_button(self, text: str, hint: str, actions: list[QAction]) -> Button:
        button = MenuButton(text, hint)
        button.choices.addActions(actions)
        button.setEnabled(actions[0].isEnabled())
        actions[0].enabledChanged.connect(button.setEnabled)
        return button


def _size(view: ViewState) -> str:
    return size_text((view.image.width(), view.image.height()))


def _chief_facts(view: ViewState) -> list[str]:
    facts = facts_of(view.settings)
    forms = {"Seed": "seed {}", "LoRAs": "{}", "Steps": "{} steps", "Prompt": "{}"}
    if view.settings and view.settings.steps == 1:
        forms["Steps"] = "1 step"
    return [form.format(facts[label].text) for label, form in forms.items() if label in facts]


def _differences(before: ViewState, after: ViewState) -> str:
    if _size(before) != _size(after):
        return f"{_size(before)} | {_size(after)}"
    pairs = sorted(changes(before.settings, after.settings).items(), key=lambda x: x[0] == "Prompt")
    return " · ".join(f"{label}: {old} | {new}" for label, (old, new) in pairs) or "Same settings"
