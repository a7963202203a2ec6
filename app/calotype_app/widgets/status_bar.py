"""The bottom line: what the engine is doing, and the memory it holds."""

from PySide6.QtWidgets import QFrame

from calotype_app.state.runner import Progress
from calotype_app.state.session import Session
from calotype_app.state.watched import watch_all
from calotype_app.widgets.basics import ElidedLabel, ProgressBar, row
from calotype_app.widgets.memory import MemoryGauge
from calotype_app.wording import duration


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

    def _progress_text(self, progress: Progress) -> str:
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
