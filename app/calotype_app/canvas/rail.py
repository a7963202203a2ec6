"""The tool rail, and the bar under a document: the tool's options, or the candidates."""

from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QIcon, QPixmap, QResizeEvent
from PySide6.QtWidgets import (
    QFrame,
    QListWidget,
    QListWidgetItem,
    QSizePolicy,
    QSlider,
    QStackedWidget,
    QWidget,
)

from calotype_app.canvas.commands import CanvasCommands
from calotype_app.canvas.document import Layer
from calotype_app.canvas.framing_tools import Crop, Move
from calotype_app.canvas.object_tool import ObjectTool
from calotype_app.canvas.painting_tools import Brush, Eraser, Lasso, Marquee, Picker, SelectionBrush
from calotype_app.canvas.projection import glimpse_of_layers
from calotype_app.canvas.region_tool import RegionTool
from calotype_app.canvas.tool import CanvasTool
from calotype_app.canvas.view import CanvasView
from calotype_app.canvas.workbench import LOOK
from calotype_app.core.phrases import size_text
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    column,
    describe,
    frame,
    row,
    rule,
)
from calotype_app.gallery.commands import PictureCommands
from calotype_app.session import Session

#: In the rail's groups.
TOOLS: tuple[tuple[type[CanvasTool], ...], ...] = (
    (Move,),
    (ObjectTool, SelectionBrush, Lasso, Marquee),
    (Brush, Picker, Eraser, RegionTool),
    (Crop,),
)
ICON_SIDE = 18
THUMBNAIL_SIDE = 32


class Rail(QFrame):
    def __init__(self, session: Session, commands: CanvasCommands) -> None:
        super().__init__()
        self.setObjectName("floating")
        self.buttons: dict[str, IconButton] = {}
        layout = column(spacing=1, margins=(3, 4, 3, 4))
        for number, group in enumerate(TOOLS):
            layout.addWidget(rule() if number else self._button(LOOK, commands, "Look and pan"))
            for kind in group:
                layout.addWidget(self._button(kind.name, commands, kind.hint))
        self.live = IconButton.for_action("live", commands.live)
        self.live.setIconSize(QSize(ICON_SIDE, ICON_SIDE))
        self.live.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.live.setCheckable(True)
        session.live.on.watch(self.live.setChecked)
        layout.addWidget(self.live)
        self.setLayout(layout)
        self._tool = session.bench.tool
        self._tool.watch(lambda _: self._display())

    def _button(self, name: str, commands: CanvasCommands, hint: str) -> IconButton:
        action = commands.tools[name]
        title = f"{action.text()} ({action.shortcut().toString()})"
        button = IconButton(name, action.text(), action.trigger, f"{title}\n{hint}")
        button.setIconSize(QSize(ICON_SIDE, ICON_SIDE))
        button.setCheckable(True)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.clicked.connect(lambda: self._display())  # the state decides, and not the click
        self.buttons[name] = button
        return button

    def _display(self) -> None:
        for name, button in self.buttons.items():
            button.setChecked(name == self._tool.value)
            button.show_icon(name, "accent" if button.isChecked() else "text")


class DocumentBar(QWidget):
    def __init__(
        self,
        session: Session,
        view: CanvasView,
        commands: CanvasCommands,
        pictures: PictureCommands,
    ) -> None:
        super().__init__()
        self._bench, self._view = session.bench, view
        self._options = QStackedWidget()
        self._options.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.caption = ElidedLabel(tone="muted")
        self._pages: dict[str, QWidget] = {LOOK: self.caption}
        self._widths: dict[QWidget, int] = {}  # that each page needs when all of it shows
        self._options.addWidget(self.caption)
        self.undo = IconButton.for_action("undo", commands.undo)
        self.redo = IconButton.for_action("redo", commands.redo)
        self.earlier = IconButton.for_action("stack", commands.earlier)
        self.export = IconButton.for_action("export", pictures.export)
        self.more = IconButton.for_menu("more", "All commands for the picture", pictures.menu)
        self.done = Button("Done", commands.done.trigger, "plain", "Back to looking (Ctrl+W)")
        buttons = (self.undo, self.redo, self.earlier, self.export, self.more, self.done)
        layout = row(self._options, *buttons, spacing=1)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        watch_all(self._display, self._bench.tool, self._bench.committed)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def _fit(self) -> None:
        """What gives way has a command in the menus, or like a slider a box for its number."""
        page = self._options.currentWidget() or self.caption
        first: list[QWidget] = [self.earlier, self.export, self.redo, self.undo]
        spare = [*first, *page.findChildren(QSlider), self.more, self.done]
        buttons = (*first, self.more, self.done)
        needed = sum(each.sizeHint().width() + 1 for each in buttons) + self._widths.get(page, 0)
        for each in spare:
            each.setVisible(fits := needed <= self.width())
            needed -= 0 if fits else min(each.sizeHint().width(), each.maximumWidth())

    def _display(self) -> None:
        if (state := self._bench.committed.value) is None:
            return
        name = self._bench.tool.value
        if tool := self._view.tools.get(name):
            if name not in self._pages:
                options = row(*tool.options(), None, spacing=4)
                options.setSizeConstraint(options.SizeConstraint.SetMinimumSize)
                self._pages[name] = frame(options)
                self._options.addWidget(self._pages[name])
                self._pages[name].ensurePolished()
                self._widths[self._pages[name]] = options.sizeHint().width()
            tool.display(state)
        self.caption.setText(size_text(state.frame.size))
        self._options.setCurrentWidget(self._pages[name])
        self._fit()


class Strip(QWidget):
    """The candidates. Their keys go to the picture, which keeps the focus."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._candidates = candidates = session.candidates
        self._bench, self._icons = session.bench, dict[Layer, QIcon]()
        self.list = QListWidget()
        self.list.setFlow(QListWidget.Flow.LeftToRight)
        self.list.setObjectName("strip")
        describe(self.list, "Candidates", "Left and Right flip through them")
        self.list.setIconSize(QSize(THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setFixedHeight(THUMBNAIL_SIDE + 6)
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.itemPressed.connect(self._choose)
        self.list.itemPressed.connect(lambda _: candidates.asked.emit())
        self.before = Button("Before", lambda: None, "plain", "Hold to see what was there (\\)")
        self.before.pressed.connect(partial(candidates.peeking.set, True))
        self.before.released.connect(partial(candidates.peeking.set, False))
        self.reject = IconButton("trash", "Reject", candidates.reject, "Reject this one (Delete)")
        self.again = Button("Again", candidates.again, hint="Make more, from new seeds")
        self.keep = Button("Keep", candidates.keep, "primary", "Keep this one as a layer (Enter)")
        self.dismiss = IconButton("close", "Keep none", candidates.dismiss, "Keep none (Esc)")
        buttons = (self.before, self.reject, self.again, self.keep, self.dismiss)
        self.setLayout(row(self.list, *buttons, spacing=4))
        watch_all(self._display, candidates.offered, candidates.shown, candidates.awaited)

    def _choose(self, item: QListWidgetItem) -> None:
        self._candidates.show(self._candidates.offered.value[self.list.row(item)])

    def _display(self) -> None:
        offered, shown = self._candidates.offered.value, self._candidates.shown.value
        self._icons = {each: self._icons.get(each) or self._icon(each) for each in offered}
        self.list.clear()
        for number, each in enumerate(offered, 1):
            item = QListWidgetItem(self._icons[each], "", self.list)
            item.setData(Qt.ItemDataRole.AccessibleTextRole, f"Candidate {number}")
            item.setSizeHint(QSize(THUMBNAIL_SIDE + 8, THUMBNAIL_SIDE + 6))
        if awaited := self._candidates.awaited.value:
            QListWidgetItem(f"{awaited:,} to come", self.list).setFlags(Qt.ItemFlag.NoItemFlags)
        if shown in offered:
            self.list.setCurrentRow(offered.index(shown))

    def _icon(self, candidate: Layer) -> QIcon:
        """In its place, since it may be only thin strips."""
        assert self._bench.document.value
        state = self._bench.document.value.committed.with_layer(candidate)
        box = candidate.raster.bounds or state.frame
        image = glimpse_of_layers(state, box, 2 * THUMBNAIL_SIDE)
        return theme.untinted(QPixmap.fromImage(image))
