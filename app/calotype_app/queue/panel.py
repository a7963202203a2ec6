"""The list of jobs, which can be paused, reordered and cancelled."""

from collections.abc import Callable
from operator import attrgetter

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QDropEvent, QKeyEvent, QResizeEvent, QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QListView, QWidget

from calotype_app.core.phrases import counted, differing, distinct_part, duration
from calotype_app.core.watched import Watched, watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    IconButton,
    Label,
    column,
    row,
    tooltip,
)
from calotype_app.queue.jobs import QueuedJob
from calotype_app.session import Session


class JobList(QListView):
    """Its rows are blank until they come into sight, so that 10,000 jobs cost no more than ten."""

    dropped_at = Signal(int)
    delete_pressed = Signal()
    uncovered = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows = QStandardItemModel(0, 1, self)
        self.setObjectName("jobs")
        self.setMinimumHeight(44)
        self.setAccessibleName("Queue")
        self.setModel(self.rows)
        self.setDragDropMode(self.DragDropMode.DragDrop)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setUniformItemSizes(True)
        self.setIconSize(QSize(theme.ICON_SIZE, theme.ICON_SIZE))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().valueChanged.connect(self.uncovered)

    def rows_in_sight(self) -> range:
        first = self.verticalScrollBar().value()
        most = self.height() // (2 * self.fontMetrics().height()) + 2
        return range(first, min(first + most, self.rows.rowCount()))

    def item(self, place: int) -> QStandardItem:
        return self.rows.itemFromIndex(self.rows.index(place, 0))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.uncovered.emit()

    def dropEvent(self, event: QDropEvent) -> None:
        """The queue is reordered, and the list follows it."""
        target = self.indexAt(event.position().toPoint())
        event.setDropAction(Qt.DropAction.CopyAction)  # so that Qt removes no row itself
        event.accept()
        self.setState(self.State.NoState)
        self.dropped_at.emit(target.row() if target.isValid() else self.rows.rowCount())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Delete:
            self.delete_pressed.emit()
        else:
            super().keyPressEvent(event)


class QueuePanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._queue, runner = session, session.queue, session.runner
        self._running = Watched[int | None](None)
        self.wanted = Watched(False)  # whether it is worth its room
        self._listed: tuple[QueuedJob, ...] = ()
        self.status = ElidedLabel(tone="muted")
        self.jobs = JobList()
        self.pause = IconButton("pause", "Pause the queue", session.queue.paused.toggle)
        self.clear = Button("Clear", runner.clear, "plain", "Remove every job. It can be undone.")
        self.earlier = IconButton("up", "Run earlier", lambda: self._shift(-1))
        self.later = IconButton("down", "Run later", lambda: self._shift(1))
        self.edit = IconButton(
            "reuse", "Copy the job's settings to the controls", self._for_job(self._copy_settings)
        )
        self.retry = IconButton("play", "Try again", self._for_job(lambda j: runner.retry(j.id)))
        remove = self._for_job(lambda job: runner.cancel_with_undo([job.id]))
        self.cancel = IconButton("close", "Remove the job", remove)
        header = row(Label("Queue", "heading"), None, self.clear, self.pause, margins=(3, 0, 3, 0))
        tools = row(self.earlier, self.later, None, self.retry, self.edit, self.cancel, spacing=2)
        status = row(self.status, margins=(3, 0, 3, 2))
        self.setLayout(column(header, status, self.jobs, tools, spacing=0, margins=(9, 6, 10, 4)))

        self.jobs.selectionModel().currentChanged.connect(self._enable_tools)
        self.jobs.clicked.connect(self._for_job(self._watch))
        self.jobs.dropped_at.connect(self._move)
        self.jobs.delete_pressed.connect(remove)
        self.jobs.uncovered.connect(self._describe_rows)
        runner.progress.watch(lambda now: self._running.set(now.job_id if now else None))
        runner.progress.changed.connect(self._tell_time)
        watch_all(self._display, self._queue.jobs, self._queue.paused, self._running)

    def _selected(self) -> QueuedJob | None:
        place = self.jobs.currentIndex().row()
        return self._listed[place] if 0 <= place < len(self._listed) else None

    def _for_job(self, action: Callable[[QueuedJob], object]) -> Callable[[], None]:
        def run() -> None:
            if job := self._selected():
                action(job)

        return run

    def _move(self, place: int) -> None:
        if job := self._selected():
            self._queue.move(job.id, place)

    def _shift(self, places: int) -> None:
        self._move(self.jobs.currentIndex().row() + places)

    def _copy_settings(self, job: QueuedJob) -> None:
        draft = self._session.draft
        draft.undoably("The settings are those of the job.", lambda: draft.restore(job.settings))

    def _watch(self, job: QueuedJob) -> None:
        if job.id == self._running.value:
            self._session.viewer.follow()

    def _display(self) -> None:
        jobs, paused = self._queue.jobs.value, self._queue.paused.value
        self._list(jobs)
        self._tell_time()
        self.pause.show_icon("play" if paused else "pause", "accent" if paused else "text")
        name = "Resume the queue" if paused else "Pause the queue after this picture"
        self.pause.setAccessibleName(name)
        self.pause.setToolTip(tooltip(f"{name} (Ctrl+P)"))
        self.clear.setEnabled(bool(jobs))
        # A lone picture is told of by the status bar.
        lone = len(jobs) <= 1 and all(job.total == 1 and not job.failure for job in jobs)
        self.wanted.set(paused or not lone)
        self._enable_tools()

    def _tell_time(self) -> None:
        pictures, paused = self._queue.pictures_waiting(), self._queue.paused.value
        seconds = self._session.runner.seconds_left() if pictures else None
        facts = (paused and "Paused", counted(pictures, "picture"), seconds and duration(seconds))
        self.status.setText(" · ".join(fact for fact in facts if fact))

    def _list(self, jobs: tuple[QueuedJob, ...]) -> None:
        if jobs is not self._listed:
            selected, place = self._selected(), max(self.jobs.currentIndex().row(), 0)
            if selected and self._queue.find(selected.id):
                place = list(map(attrgetter("id"), jobs)).index(selected.id)
            self._listed = jobs
            self.jobs.setAutoScroll(False)  # a finished job must not move what the user looks at
            self.jobs.rows.setRowCount(len(jobs))
            self.jobs.setCurrentIndex(self.jobs.rows.index(min(place, len(jobs) - 1), 0))
            self.jobs.setAutoScroll(True)
        self._describe_rows()

    def _describe_rows(self) -> None:
        for place in self.jobs.rows_in_sight():
            if place < len(self._listed):
                near = self._listed[max(place - 2, 0) : place + 3]
                self._describe(self.jobs.item(place), self._listed[place], near)

    def _describe(self, item: QStandardItem, job: QueuedJob, near: tuple[QueuedJob, ...]) -> None:
        request, others = job.request, [other.request for other in near if other is not job]
        facts = differing(request, others)
        if job.total > 1:
            facts.insert(0 if job.made else min(len(facts), 1), _place_in(job))
        elif not facts:
            facts.append(f"seed {request.seed}")
        if job.failure:
            facts.insert(0, "Waits for a file" if job.awaited_file else "Failed")
            icon = theme.icon("alert", "danger")
        elif job.id == self._running.value:
            icon = theme.icon("play", "accent")
        else:
            icon = theme.grey_icon("clock")
        prompt = distinct_part(request.prompt, [other.prompt for other in others])
        title = " ".join(str(job.notes.get("title") or prompt)[:200].split()) or "No prompt"
        detail = " ".join(" · ".join(facts).split())
        item.setText(f"{title}\n{detail}")
        item.setIcon(icon)
        item.setToolTip(tooltip(job.failure or f"{detail}\n\n{request.prompt}"))

    def _enable_tools(self) -> None:
        job, place = self._selected(), self.jobs.currentIndex().row()
        self.cancel.setEnabled(job is not None)
        self.edit.setEnabled(job is not None and job.lasting)
        self.earlier.setEnabled(place > 0)
        self.later.setEnabled(0 <= place < len(self._listed) - 1)
        self.retry.setVisible(bool(job and job.failure))


def _place_in(job: QueuedJob) -> str:
    return f"picture {job.made + 1} of {job.total}" if job.made else f"{job.total} pictures"
