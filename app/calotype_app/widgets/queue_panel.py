"""The list of jobs, which can be paused, reordered and cancelled."""

from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QDropEvent, QKeyEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QWidget

from calotype_app.state.observable import Observable, watch_all
from calotype_app.state.queue import Job
from calotype_app.state.session import Session
from calotype_app.widgets import theme
from calotype_app.widgets.basics import IconButton, Label, column, row, rule, show_if, tooltip
from calotype_app.widgets.wording import counted

VISIBLE_JOBS = 4
JOB_ID = Qt.ItemDataRole.UserRole


class JobList(QListWidget):
    def __init__(self, move: Callable[[int], object], cancel: Callable[[], object]) -> None:
        super().__init__()
        self._move, self._cancel = move, cancel
        self.setAccessibleName("Queue")
        self.setDragDropMode(self.DragDropMode.DragDrop)
        self.setUniformItemSizes(True)
        self.setIconSize(QSize(theme.ICON_SIZE, theme.ICON_SIZE))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def dropEvent(self, event: QDropEvent) -> None:
        """The queue is reordered, and the list follows it."""
        target = self.indexAt(event.position().toPoint())
        event.setDropAction(Qt.DropAction.CopyAction)  # so that Qt removes no row itself
        event.accept()
        self.setState(self.State.NoState)
        self._move(target.row() if target.isValid() else self.count())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Delete:
            self._cancel()
        else:
            super().keyPressEvent(event)


class QueuePanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._queue = session, session.queue
        self._running = Observable[int | None](None)
        self.status = Label(tone="muted")
        self.jobs = JobList(self._move, lambda: self._with_job(self._cancel))
        self.pause = IconButton("pause", "Pause the queue", session.toggle_pause)
        self.earlier = IconButton("up", "Run earlier", lambda: self._shift(-1))
        self.later = IconButton("down", "Run later", lambda: self._shift(1))
        self.edit = IconButton(
            "reuse", "Copy the job's settings to the controls", lambda: self._with_job(self._copy)
        )
        self.retry = IconButton("play", "Try again", lambda: self._with_job(session.runner.retry))
        self.cancel = IconButton("close", "Cancel the job", lambda: self._with_job(self._cancel))
        header = row(Label("Queue", "heading"), self.status, None, self.pause, margins=(3, 0, 3, 0))
        tools = row(self.earlier, self.later, None, self.retry, self.edit, self.cancel, spacing=2)
        content = column(header, self.jobs, tools, spacing=2, margins=(9, 8, 10, 6))
        self.setLayout(column(content, rule(), spacing=0))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)

        self.jobs.currentRowChanged.connect(self._enable_tools)
        self.jobs.itemClicked.connect(lambda: self._with_job(self._watch))
        session.runner.progress.on_change(
            lambda now: self._running.set(now.job_id if now else None)
        )
        watch_all(self._display, self._queue.jobs, self._queue.paused, self._running)

    def _selected(self) -> Job | None:
        item = self.jobs.currentItem()
        return self._queue.find(item.data(JOB_ID)) if item else None

    def _with_job(self, action: Callable[[Job], object]) -> None:
        if job := self._selected():
            action(job)

    def _move(self, position: int) -> None:
        self._with_job(lambda job: self._queue.move(job.id, position))

    def _shift(self, places: int) -> None:
        self._move(self.jobs.currentRow() + places)

    def _cancel(self, job: Job) -> None:
        self._session.runner.cancel(job.id)

    def _copy(self, job: Job) -> None:
        self._session.draft.restore(job.request)

    def _watch(self, job: Job) -> None:
        if job.id == self._running.value:
            self._session.viewer.following = True

    def _display(self) -> None:
        jobs, paused = self._queue.jobs.value, self._queue.paused.value
        selected = self._selected()
        position = jobs.index(selected) if selected else max(self.jobs.currentRow(), 0)
        while self.jobs.count() > len(jobs):
            self.jobs.takeItem(len(jobs))
        for index, job in enumerate(jobs):
            if index == self.jobs.count():
                self.jobs.addItem("")
            self._describe(self.jobs.item(index), job)
        self.jobs.setCurrentRow(min(position, len(jobs) - 1))
        self.jobs.setFixedHeight(min(len(jobs), VISIBLE_JOBS) * max(self.jobs.sizeHintForRow(0), 0))

        self.status.setText("paused" if paused else counted(len(jobs), "job"))
        self.pause.show_icon("play" if paused else "pause", "accent" if paused else "text")
        name = "Resume the queue" if paused else "Pause the queue after this picture"
        self.pause.setAccessibleName(name)
        self.pause.setToolTip(tooltip(f"{name} (Ctrl+P)"))
        # A lone picture is told of by the status bar, and should not push the gallery about.
        lone = sum(job.total for job in jobs) <= 1 and not any(job.failure for job in jobs)
        show_if(self, paused or not lone)
        self._enable_tools()

    def _describe(self, item: QListWidgetItem, job: Job) -> None:
        if job.failure:
            state, icon = "Failed", theme.icon("alert", "danger")
        elif job.id == self._running.value:
            state, icon = "Running", theme.icon("play", "accent")
        else:
            state, icon = "Waiting", theme.grey_icon("clock")
        place = f"picture {job.made + 1} of {job.total}"
        detail = place if job.total > 1 else f"seed {job.request.seed}"
        title = " ".join(job.request.prompt[:200].split()) or "No prompt"
        item.setData(JOB_ID, job.id)
        item.setText(f"{title}\n{state} · {detail}")
        item.setIcon(icon)
        item.setToolTip(tooltip(job.failure or job.request.prompt))

    def _enable_tools(self) -> None:
        job, position = self._selected(), self.jobs.currentRow()
        for button in (self.earlier, self.later, self.edit, self.cancel):
            button.setVisible(job is not None)
        self.earlier.setEnabled(position > 0)
        self.later.setEnabled(position < self.jobs.count() - 1)
        self.retry.setVisible(bool(job and job.failure))
