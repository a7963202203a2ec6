"""The main window: three panes or the models page, above a status bar."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QMargins, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDragLeaveEvent, QDragMoveEvent, QDropEvent
from PySide6.QtWidgets import (
    QApplication,
    QFrame,
    QLineEdit,
    QMainWindow,
    QSplitter,
    QStackedWidget,
)

from calotype_app.canvas.comparing_view import ComparingView
from calotype_app.canvas.stage import CentrePane
from calotype_app.commands import Commands, EditorCommands
from calotype_app.core.phrases import duration
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.banner import Banner
from calotype_app.core.widgets.basics import (
    ElidedLabel,
    ProgressBar,
    add_command,
    column,
    frame,
    row,
)
from calotype_app.core.widgets.theme import application_icon
from calotype_app.editor.drop_overlay import DropOverlay
from calotype_app.editor.pane import ControlsPane
from calotype_app.gallery.panel import GalleryPanel
from calotype_app.models.page import ModelsPage
from calotype_app.queue.memory_gauge import MemoryGauge
from calotype_app.queue.panel import QueuePanel
from calotype_app.queue.runner import JobProgress
from calotype_app.session import Session

FIRST_SIZE = QSize(1280, 800)
FRAME = QMargins(8, 40, 8, 8)  # room for the title bar and edges that the desktop adds
FIRST_PANES = [312, 700, 268]
FIRST_LISTS = [450, 250]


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

        self.canvas = ComparingView()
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
        self.models = ModelsPage(session)
        self.status = StatusBar(session)
        messages = session.messages
        self.error = Banner(messages.error, self.commands.copy_diagnostics.trigger)
        self.notice = Banner(messages.notice)
        self._banners = frame(column(self.error, self.notice, spacing=6, margins=(0, 10, 0, 0)))
        self._arrange()
        for banner in (self.error, self.notice):
            banner.refresh()
        self._add_commands()
        for edit in self.findChildren(QLineEdit):
            edit.setAcceptDrops(False)  # or it would take a dropped file's address as text

        session.page.watch(self._turn_to)
        watch_all(self._show_banners, messages.error, messages.notice)
        session.preferences.watch(lambda preferences: self._use_theme(preferences.theme))
        self._restore_layout()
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
        # The queue comes and goes below the gallery, so that no thumbnail moves.
        self._lists = QSplitter(Qt.Orientation.Vertical, handleWidth=1, childrenCollapsible=False)
        self._lists.addWidget(self.gallery)
        self._lists.addWidget(self.queue)
        self._lists.setStretchFactor(0, 1)
        self._lists.setSizes(FIRST_LISTS)
        self.queue.wanted.watch(self._show_queue)
        right = frame(column(self._lists), "panel")
        right.setMinimumWidth(200)
        self._panes = QSplitter(handleWidth=1, childrenCollapsible=False)
        for pane in (self.controls, self.stage, right):
            self._panes.addWidget(pane)
        self._panes.setStretchFactor(1, 1)
        self._pages = QStackedWidget()
        self._pages.addWidget(self._panes)
        self._pages.addWidget(self.models)
        self.setCentralWidget(frame(column(self._pages, self.status, spacing=0)))

    def _show_queue(self, wanted: bool) -> None:
        self.queue.setVisible(wanted)
        room = self._lists.height()
        # On a small screen, the pictures matter more.
        if wanted and self.isVisible() and room < 0.8 * sum(FIRST_LISTS):
            self._lists.setSizes([room * share // sum(FIRST_LISTS) for share in FIRST_LISTS])

    def _add_commands(self) -> None:
        add = partial(add_command, self.commands.focus_section)
        add("Search the gallery", self.gallery.search.setFocus, "Ctrl+F")
        add("Go to the next pane", self._focus_next_pane, "F6")

    def _focus_next_pane(self) -> None:
        stops = (self.composer.prompt, self.canvas, self.gallery.thumbnails, self.queue.jobs)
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
        self._lists.restoreState(_from_text(preferences.lists))

    def _use_theme(self, name: str) -> None:
        if name != self._theme:
            self._theme = name
            theme.apply(name)

    def _follow_system(self) -> None:
        theme.apply(self._theme)

    def _turn_to(self, page: str) -> None:
        at_work = page == "studio"
        self._pages.setCurrentWidget(self._panes if at_work else self.models)
        (self.stage if at_work else self.models).banners.addWidget(self._banners)
        self._show_banners()
        if at_work:
            self.composer.prompt.setFocus()

    def _show_banners(self) -> None:
        messages = self.session.messages
        self._banners.setVisible(bool(messages.error.value or messages.notice.value))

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
            lists=_to_text(self._lists.saveState()),
        )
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
        self.setLayout(row(self.bar, self.text, self.memory, spacing=10, margins=(14, 4, 14, 4)))
        runner = session.runner
        watch_all(
            self._display,
            runner.progress,
            runner.last_run,
            session.editor.downloads.active,
            session.serving.url,
        )

    def _display(self) -> None:
        runner, download = self._session.runner, self._session.editor.downloads.active.value
        fraction = None
        if progress := runner.progress.value:
            text, fraction = self._progress_text(progress), progress.fraction
        elif download:
            text, fraction = f"Downloading {download.offer.title}", download.fraction
        elif (run := runner.last_run.value) and run.pictures:
            text = run.summary
        else:
            text = "Ready"
        if fraction is None and (url := self._session.serving.url.value):
            text += f" · serving on {url}"
        self.text.setText(text)
        self.bar.setVisible(fraction is not None)
        self.bar.display(fraction or 0)

    def _progress_text(self, progress: JobProgress) -> str:
        if progress.stopping:
            return "Stopping…"
        if progress.step is None or progress.seconds_left is None:
            return f"{progress.stage}…"
        step, steps = progress.step
        left = self._session.runner.seconds_left()
        whose = " of this picture" if left is None else ""
        return (
            f"{progress.stage}, step {step} of {steps} · {progress.step_seconds:.2f} s a step · "
            f"{duration(left or progress.seconds_left)}{whose} left"
        )
