"""The main window: three panes or the models page, above a status bar."""

import time
from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QMargins, QPoint, QRect, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDragMoveEvent, QDropEvent
from PySide6.QtWidgets import (
    QApplication,
    QFrame,
    QLineEdit,
    QMainWindow,
    QSplitter,
    QStackedWidget,
    QWidget,
)

from calotype_app.canvas.layers_panel import LayersPanel
from calotype_app.canvas.stage import CentrePane
from calotype_app.canvas.view import CanvasView
from calotype_app.commands import Commands, EditorCommands
from calotype_app.core.messages import Notification
from calotype_app.core.phrases import duration
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.banner import Banners
from calotype_app.core.widgets.basics import (
    ElidedLabel,
    ProgressBar,
    add_command,
    column,
    frame,
    row,
    set_tone,
)
from calotype_app.core.widgets.theme import application_icon
from calotype_app.editor.drop_overlay import DropOverlay
from calotype_app.editor.pane import ControlsPane
from calotype_app.gallery.info_panel import InfoPanel
from calotype_app.gallery.panel import GalleryPanel
from calotype_app.models.page import ModelsPage
from calotype_app.panes import Panes
from calotype_app.queue.memory_gauge import MemoryGauge
from calotype_app.queue.panel import QueuePanel
from calotype_app.queue.runner import JobProgress
from calotype_app.session import Session

WAY_BACK = Notification("F11 or Esc brings the panes back.", fleeting=True)
FIRST_SIZE = QSize(1280, 800)
FRAME = QMargins(8, 40, 8, 8)  # room for the title bar and edges that the desktop adds
FIRST_PANES = [300, 736, 244]
#: Of the right pane's height, as each appears, and the most that they take together.
SHARES, ALL_SHARES = {LayersPanel: 0.42, InfoPanel: 0.5, QueuePanel: 0.33}, 0.62


class MainWindow(QMainWindow):
    def __init__(self, session: Session) -> None:
        theme.prepare(session.preferences.value.theme)  # before any widget takes its font
        super().__init__()
        self.session = session
        self._theme = ""
        QApplication.styleHints().colorSchemeChanged.connect(self._follow_system)
        self.setWindowTitle("Calotype")
        self.setWindowIcon(application_icon())
        self.setAcceptDrops(True)

        self.canvas = CanvasView(session)
        self.commands = Commands(self, session, self.canvas)
        self.stage = CentrePane(session, self.canvas, self.commands)
        self.composer = self.stage.composer
        self.overlay = DropOverlay(self.stage, session)
        self.editor_commands = EditorCommands(self, session, self.commands, self.composer)
        self.controls = ControlsPane(session, self.composer.prompt.insert_phrase)
        self.queue = QueuePanel(session)
        self.gallery = GalleryPanel(session, self.commands)
        for widget in (self.canvas, self.gallery.thumbnails):
            self.commands.pictures.offer_menu(widget)
        self.info = InfoPanel(session, self.commands)
        self.models = ModelsPage(session)
        self.status = StatusBar(session)
        self._arrange()
        self._banners = Banners(self, session.messages, self.commands.copy_diagnostics.trigger)
        self.error, self.notice = self._banners.error, self._banners.notice
        self._add_commands()
        self.composer.request_chips.opened.connect(self._show_option)
        for edit in self.findChildren(QLineEdit):
            edit.setAcceptDrops(False)  # or it would take a dropped file's address as text

        session.page.watch(self._turn_to)
        session.preferences.watch(lambda preferences: self._use_theme(preferences.theme))
        self._restore_layout()
        session.bench.document.watch(lambda each: self._show_beside(self.stage.layers, bool(each)))
        self.stage.commands.layers.triggered.connect(self._go_to_layers)
        self.queue.wanted.watch(partial(self._show_beside, self.queue))
        session.preferences.watch(lambda each: self._show_beside(self.info, each.info_open))
        self.ensurePolished()  # the hidden page too, while no worker competes for the interpreter

    def open_files(self, files: list[Path]) -> None:
        """From `calotype FILE...`, also when that is run while the window is open."""
        self.setWindowState(self.windowState() & ~Qt.WindowState.WindowMinimized)
        self.raise_()
        self.activateWindow()
        if files:
            self.session.page.set("studio")
            self.session.editor.opener.take(files)

    def _arrange(self) -> None:
        # Layers, details and the queue come and go below the gallery, so that no thumbnail moves.
        self.side = QSplitter(Qt.Orientation.Vertical, handleWidth=1, childrenCollapsible=False)
        for panel in (self.gallery, self.stage.layers, self.info, self.queue):
            self.side.addWidget(panel)
        self.side.setStretchFactor(0, 1)
        self._right = frame(column(self.side), "panel")
        self._right.setMinimumWidth(200)
        self._panes = QSplitter(handleWidth=1, childrenCollapsible=False)
        for pane in (self.controls, self.stage, self._right):
            self._panes.addWidget(pane)
        self._panes.setStretchFactor(1, 1)
        self._pages = QStackedWidget()
        self._pages.addWidget(self._panes)
        self._pages.addWidget(self.models)
        self.setCentralWidget(frame(column(self._pages, self.status, spacing=0)))

    def _show_beside(self, panel: QWidget, wanted: bool) -> None:
        if wanted == panel.isHidden():
            panel.setVisible(wanted)
            if wanted and panel is self.info and self.isVisible():
                self.panes.unfold("gallery_open")
        elif self.isVisible():
            return
        shares = [
            SHARES.get(type(each), 0) * each.isVisibleTo(self.side)
            for each in (self.stage.layers, self.info, self.queue)
        ]
        sizes = [share / max(sum(shares) / ALL_SHARES, 1) for share in shares]
        self.side.setSizes([round(self.side.height() * each) for each in (1 - sum(sizes), *sizes)])

    def _add_commands(self) -> None:
        add = partial(add_command, self.commands.focus_section)
        add("Go to the prompt", self._write, "Ctrl+T")
        add("Search the gallery", self._search, "Ctrl+F")
        add("Go to the next pane", self._focus_next_pane, "F6")
        panes = {
            "controls_open": self.controls,
            "prompt_open": self.stage.prompt_pane,
            "gallery_open": self._right,
        }
        self.commands.focus_section.menu.insertSeparator(self.commands.focus_section.end)
        self.panes = Panes(self, self.session, self.commands.focus_section, panes, self._show_alone)
        self.panes.emptied.connect(self.canvas.setFocus)
        self.status.add_tools(self.panes.toolbar)

    def _write(self) -> None:
        self.panes.unfold("prompt_open")
        self.composer.prompt.setFocus()

    def _search(self) -> None:
        self.panes.unfold("gallery_open")
        self.gallery.search.setFocus()

    def _go_to_layers(self) -> None:
        self.panes.unfold("gallery_open")
        self.stage.layers.take_focus()

    def _show_option(self, option: str) -> None:
        self.panes.unfold("controls_open")
        self.controls.reveal(option)

    def _show_alone(self, alone: bool) -> None:
        for bar in (self.menuBar(), self.status):
            bar.setVisible(not alone)
        set_tone(self.stage, "alone" if alone else "")
        self.stage.show_alone(alone)
        if alone:
            self.canvas.setFocus()
            self.session.messages.notice.set(WAY_BACK)
        elif self.session.messages.notice.value is WAY_BACK:
            self.session.messages.notice.set(None)

    def _focus_next_pane(self) -> None:
        lists = (self.gallery.thumbnails, self.queue.jobs, self.controls.model.chooser)
        stops = (self.composer.prompt, self.canvas, *lists)
        shown = [widget for widget in stops if widget.isVisible()]
        if shown:
            place = next((n for n, widget in enumerate(shown, 1) if widget.hasFocus()), 0)
            shown[place % len(shown)].setFocus()

    def _restore_layout(self) -> None:
        preferences = self.session.preferences.value
        if not self.restoreGeometry(_from_text(preferences.geometry)):
            room = self.screen().availableGeometry()
            area = QRect(QPoint(), FIRST_SIZE.boundedTo(room.size().shrunkBy(FRAME)))
            area.moveCenter(room.marginsRemoved(FRAME).center())
            self.setGeometry(area)
        if not self._panes.restoreState(_from_text(preferences.panes)):
            self._panes.setSizes(FIRST_PANES)

    def _use_theme(self, name: str) -> None:
        if name != self._theme:
            self._theme = name
            theme.apply(name)

    def _follow_system(self) -> None:
        theme.apply(self._theme)

    def _turn_to(self, page: str) -> None:
        at_work = page == "studio"
        self._pages.setCurrentWidget(self._panes if at_work else self.models)
        self._banners.float_over(self.stage if at_work else self.models)
        if at_work:
            self.composer.prompt.setFocus()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        self.overlay.enter(event)

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        self.overlay.hover(event)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        self.overlay.hide()

    def dropEvent(self, event: QDropEvent) -> None:
        self.overlay.drop(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.session.preferences.update(
            geometry=_to_text(self.saveGeometry()),
            panes=_to_text(self._panes.saveState()),
        )
        if self.session.exporter.busy:  # which is waited for
            self.hide()
        self.session.close()


def _to_text(data: QByteArray) -> str:
    return data.toBase64().toStdString()


def _from_text(text: str) -> QByteArray:
    return QByteArray.fromBase64(text.encode(errors="replace"))


class StatusBar(QFrame):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.setObjectName("status")
        self.bar = ProgressBar("Progress")
        self.bar.setFixedWidth(150)
        self.text = ElidedLabel(tone="muted")
        self.memory = MemoryGauge(session)
        self._row = row(self.text, self.bar, self.memory, spacing=10, margins=(14, 1, 0, 1))
        self.setLayout(self._row)
        self._stage, self._since = "", time.monotonic()
        self._clock = QTimer(self, interval=1000)
        self._clock.timeout.connect(self._display)
        runner = session.runner
        watch_all(
            self._display,
            runner.progress,
            runner.last_run,
            session.editor.downloads.active,
            session.serving.url,
        )

    def add_tools(self, tools: QWidget) -> None:
        self._row.addWidget(tools)

    def _display(self) -> None:
        runner, download = self._session.runner, self._session.editor.downloads.active.value
        fraction = None
        if progress := runner.progress.value:
            text, fraction = self._progress_text(progress), progress.fraction
        elif download:
            doing = "Waiting to download" if download.waiting else "Downloading"
            text, fraction = f"{doing} {download.offer.title}", download.fraction
            if download.seconds_left:
                text += f" · {duration(download.seconds_left)} left"
        elif (run := runner.last_run.value) and run.pictures:
            text = run.summary
        else:
            text = "Ready"
        if fraction is None and (url := self._session.serving.url.value):
            text += f" · serving on {url}"
        self.text.setText(text)
        self.bar.setVisible(fraction is not None)
        is_unmeasured = progress is not None and progress.step is None
        self.bar.display(None if is_unmeasured else fraction or 0)
        if is_unmeasured:
            self._clock.start()
        else:
            self._stage = ""
            self._clock.stop()

    def _progress_text(self, progress: JobProgress) -> str:
        if progress.stopping:
            return "Stopping…"
        if progress.step is None or progress.seconds_left is None:
            if progress.stage != self._stage:
                self._stage, self._since = progress.stage, time.monotonic()
            seconds = time.monotonic() - self._since  # an upscale can be one long step
            return f"{progress.stage}…" + (f" {duration(seconds)} so far" if seconds > 2 else "")
        step, steps = progress.step
        left = self._session.runner.seconds_left()
        these = " of these pictures" if progress.pictures > 1 else " of this picture"
        whose = these if left is None else ""
        return (
            f"{progress.stage}, step {step} of {steps} · {progress.step_seconds:.2f} s a step · "
            f"{duration(left or progress.seconds_left)}{whose} left"
        )
