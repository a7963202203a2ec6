"""Controls that fold into one line, which states their values."""

from PySide6.QtCore import QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QLayout, QWidget

from calotype_app.core.watched import Watched
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import PaintedButton, column, frame, tooltip

PADDING = 7


class FoldHeader(PaintedButton):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.summary = ""
        self.setText(title)
        self.setCheckable(True)

    def state(self, summary: str) -> None:
        self.summary = summary
        self.setToolTip(tooltip(summary))
        self.setAccessibleDescription(summary)
        self.updateGeometry()
        self.update()

    def sizeHint(self) -> QSize:
        lines = 2 if self.summary else 1  # also while it is open, so that nothing moves
        return QSize(1, lines * self.fontMetrics().height() + 2 * PADDING)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.colours()
        line = QRect(0, PADDING, self.width() - 24, self.fontMetrics().height())
        with QPainter(self) as painter:
            painter.setFont(theme.bold(self.font()))
            painter.setPen(QColor(colours.accent if self.hasFocus() else colours.text))
            painter.drawText(line, self.text())
            painter.setFont(theme.small(self.font()))
            painter.setPen(QColor(colours.muted))
            elide = painter.fontMetrics().elidedText
            words = elide(self.summary, Qt.TextElideMode.ElideRight, line.width())
            painter.drawText(line.translated(0, line.height() + 2), words)
            role = "accent" if self.hasFocus() else "text" if self.underMouse() else "muted"
            mark = QRect(self.width() - 22, (self.height() - 14) // 2, 14, 14)
            theme.icon("down" if self.isChecked() else "right", role).paint(painter, mark)


class Fold(QWidget):
    opened = Signal()

    def __init__(self, title: str, is_open: Watched[bool], content: QLayout) -> None:
        super().__init__()
        self.is_open = is_open
        self.header = FoldHeader(title)
        content.setContentsMargins(0, 0, 0, 6)
        self.body = frame(content)
        self.setLayout(column(self.header, self.body, spacing=2))
        self.header.clicked.connect(self._toggle)
        is_open.watch(self._display)

    def _toggle(self) -> None:
        self.is_open.toggle()
        if self.is_open.value:
            self.opened.emit()

    def _display(self, is_open: bool) -> None:
        self.header.setChecked(is_open)
        self.body.setVisible(is_open)
