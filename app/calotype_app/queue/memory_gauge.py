"""Memory: the live bar, the verdict on the next job, and the table behind both."""

from PySide6.QtCore import QPoint, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QWidget

from calotype import StageEvent
from calotype.events import Forecast, MemoryUse, StageForecast
from calotype.system.units import memory_size
from calotype_app.core.messages import in_window_terms
from calotype_app.core.watched import watch_all
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import (
    Button,
    ElidedLabel,
    Label,
    PaintedButton,
    column,
    describe,
    row,
    rule,
    set_tone,
)
from calotype_app.core.widgets.tiles import rounded
from calotype_app.session import Session

VERDICTS = {
    "fits": ("Fits", "good"),
    "streams": ("Streams, slower", "warning"),
    "cannot-run": ("Too large", "danger"),
}


def shares(use: MemoryUse) -> list[tuple[str, int, str]]:
    """The name, size and theme colour of each part of the device's memory."""
    return [
        ("Weights", use.weights, "accent"),
        ("Working memory", use.working + use.staging, "working"),
        ("Other programs", use.other_programs, "muted"),
    ]


class MemoryBar(PaintedButton):
    def __init__(self) -> None:
        super().__init__()
        self._use = MemoryUse()
        self.setFixedSize(110, 20)

    def display(self, use: MemoryUse) -> None:
        self._use = use
        lines = [f"{name}: {memory_size(size)}" for name, size, _ in shares(use)]
        describe(self, "Memory in use", "\n".join(lines))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.colours()
        area = QRectF(1, (self.height() - 6) / 2, self.width() - 2, 6)
        outline = rounded(area, 3)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, QColor(colours.border))
            left = area.left()
            for _, size, role in shares(self._use):
                if size and self._use.device_total:
                    width = max(3.0, area.width() * size / self._use.device_total)
                    piece = QPainterPath()
                    piece.addRect(left, 0, width, self.height())
                    painter.fillPath(outline.intersected(piece), QColor(getattr(colours, role)))
                    left += width
            if self.hasFocus():
                painter.strokePath(outline, QColor(colours.text))


class FitBadge(Button):
    """Says in words, as well as by colour, whether the next job fits."""

    def __init__(self, session: Session) -> None:
        super().__init__("", lambda: MemoryDetails(session, self).pop_up())
        describe(self, "Memory forecast", "What these settings will need. Click for each stage.")
        session.editor.forecaster.forecast.watch(self._display)

    def _display(self, forecast: Forecast | str | None) -> None:
        self.setEnabled(isinstance(forecast, Forecast))
        if isinstance(forecast, Forecast):
            verdict, tone = VERDICTS[forecast.verdict]
            needed, budget = memory_size(_needed(forecast)), memory_size(forecast.budget)
            self.setText(f"●  {verdict} · {needed} of {budget}")
        else:
            tone = "disclosure"
            self.setText("")
        self.setAccessibleDescription(self.text())
        set_tone(self, tone)


def _needed(forecast: Forecast) -> int:
    """The processor holds no weights, but is slow unless the system can cache their files."""
    stages = (each for each in forecast.stages if not each.on_cpu)
    cached = max((each.peak + each.from_files for each in stages), default=0)
    if forecast.verdict == "fits" and cached > forecast.budget:  # a cap does not bind that cache
        return forecast.peak_bytes
    return max(cached, forecast.peak_bytes)


class MemoryDetails(QFrame):
    def __init__(self, session: Session, anchor: QWidget) -> None:
        super().__init__(anchor.window(), Qt.WindowType.Popup)
        self._session, self._anchor = session, anchor
        self.setObjectName("popup")
        self.setAccessibleName("Memory details")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        now, stages = QGridLayout(), QGridLayout()
        self._list_use(now, session.memory.use.value)
        content = column(Label("In use now", "heading"), now, margins=(16, 14, 16, 14))
        forecast = session.editor.forecaster.forecast.value
        if isinstance(forecast, Forecast):
            self._list_stages(stages, forecast)
            content.addWidget(rule())
            content.addWidget(Label("Forecast for these settings", "heading"))
            content.addLayout(stages)
            pictures = f"The pictures take up to {memory_size(forecast.picture_bytes)} of RAM."
            content.addWidget(Label(pictures, "muted"))
            if any(stage.from_files and not stage.on_cpu for stage in forecast.stages):
                cached = "The weights stay in the system's file cache, so no peak counts them."
                content.addWidget(Label(cached, "muted", wrap=True))
            if forecast.advice:
                content.addWidget(Label(in_window_terms(forecast.advice), "warning", wrap=True))
        self.setLayout(content)
        self.setMinimumWidth(360)

    def pop_up(self) -> None:
        self.adjustSize()
        window = self._anchor.window()
        place = self._anchor.mapTo(window, QPoint(0, self._anchor.height() + 4))
        if place.y() + self.height() > window.height():
            place.setY(place.y() - self._anchor.height() - self.height() - 12)
        place.setX(min(place.x(), window.width() - self.width() - 8))
        self.move(window.mapToGlobal(place))
        self.show()

    def _list_use(self, grid: QGridLayout, use: MemoryUse) -> None:
        for line, (name, size, role) in enumerate([*shares(use), ("RAM of Calotype", use.ram, "")]):
            swatch = Label("●" if role else "")
            swatch.setStyleSheet(f"color: {getattr(theme.colours(), role or 'text')}")
            grid.addWidget(swatch, line, 0)
            grid.addWidget(Label(name), line, 1)
            grid.addWidget(Label(memory_size(size)), line, 2, Qt.AlignmentFlag.AlignRight)
        grid.setColumnStretch(1, 1)

    def _list_stages(self, grid: QGridLayout, forecast: Forecast) -> None:
        runner, model = self._session.runner, self._session.draft.request.value.model
        peaks = runner.stage_peaks.value if runner.measured_model == model else {}
        table = [("Stage", "Weights", "Working", "Peak", "Last job")]
        for stage in forecast.stages:
            sizes = (stage.weights or stage.from_files, stage.working + stage.staging, stage.peak)
            measured = memory_size(peaks[stage.name]) if stage.name in peaks else "–"
            weights, working, peak = map(memory_size, sizes)
            table.append((_stage_title(stage), weights, working, peak, measured))
        grid.setHorizontalSpacing(18)
        for line, cells in enumerate(table):
            for place, cell in enumerate(cells):
                side = Qt.AlignmentFlag.AlignRight if place else Qt.AlignmentFlag.AlignLeft
                grid.addWidget(Label(cell, "" if line else "muted"), line, place, side)


def _stage_title(stage: StageForecast) -> str:
    traits = {"streamed": stage.streamed, "tiled": stage.tiled, "on the CPU": stage.on_cpu}
    return ", ".join([StageEvent(stage.name).label, *filter(traits.get, traits)])


class MemoryGauge(QWidget):
    """The right half of the status bar."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.device = ElidedLabel(tone="muted", keeps_width=True)
        self.bar = MemoryBar()
        self.bar.clicked.connect(lambda: MemoryDetails(session, self.bar).pop_up())
        self.amount = ElidedLabel(tone="muted", keeps_width=True)
        self.unload = Button(
            "Unload", session.memory.unload, "plain", "Give the model's memory back (Ctrl+U)"
        )
        self.setLayout(row(self.device, self.bar, self.amount, self.unload, spacing=10))
        memory = session.memory
        watch_all(self._display, memory.use, memory.device, session.runner.progress)

    def _display(self) -> None:
        use, device = self._session.memory.use.value, self._session.memory.device.value
        self.device.setText(device.name[:40] if device else "")
        self.bar.display(use)
        total = f" of {memory_size(use.device_total)}" if use.device_total else ""
        said = f"{memory_size(use.device)}{total} · RAM {memory_size(use.ram)}"
        self.amount.setText(said if use.ram else "")
        self.unload.setEnabled(use.device > 0 and not self._session.runner.progress.value)
