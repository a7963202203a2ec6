"""What stands in for the canvas until there is a picture."""

from PySide6.QtCore import QRect
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QWidget

from calotype import demo
from calotype.system.files import asset
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import Label, PaintedButton, column, describe, frame, row
from calotype_app.core.widgets.theme import Logo
from calotype_app.core.widgets.tiles import paint_name, paint_tile, rounded
from calotype_app.session import Session

SAMPLES = ("calotype-demo", "example-1", "example-2", "example-3")  # of the first example prompts
SIDE = 160
GAP = 12
HEIGHT_FOR_LOGO, HEIGHT_FOR_EXAMPLES = 380, 290


class Example(PaintedButton):
    """One of the demo's pictures. A click makes another with its prompt."""

    def __init__(self, session: Session, prompt: str, sample: str) -> None:
        super().__init__()
        self._editor, self._file = session.editor, asset("samples", f"{sample}.jpg")
        self.setText(prompt)
        describe(self, prompt, "Make a picture with this prompt")
        self.setFixedSize(SIDE, SIDE + 2 * self.fontMetrics().height() + 8)
        self.clicked.connect(self._try)
        self._editor.previews.made.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, is_lit = theme.colours(), self.hasFocus() or self.underMouse()
        area, image = QRect(1, 1, SIDE - 2, SIDE - 2), self._editor.previews.get(self._file, 256)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if image and not image.isNull():
                paint_tile(painter, area, image, 10)
            if is_lit:
                painter.strokePath(rounded(area, 10), QPen(QColor(colours.accent), 2))
            painter.setFont(theme.small(self.font()))
            painter.setPen(QColor(colours.text if is_lit else colours.muted))
            paint_name(painter, self.rect().adjusted(3, SIDE + 5, -3, 0), self.text())

    def _try(self) -> None:
        self._editor.draft.edit(prompt=self.text())
        self._editor.generate()


class Blank(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        pairs = zip(demo.EXAMPLE_PROMPTS, SAMPLES, strict=False)
        self.examples = [Example(session, *pair) for pair in pairs]
        examples = frame(row(None, *self.examples, None, spacing=GAP, margins=(0, 14, 0, 0)))
        self._logo = Logo(56)
        title = Label("Describe a picture, then press Generate", "subtitle")
        hint = Label("Or drop a picture, a model or a LoRA on this window.", "muted")
        centred = (row(None, each, None) for each in (self._logo, title, hint))
        self.setLayout(column(None, *centred, examples, None))
        self.setMinimumSize(1, 1)
        session.editor.forecaster.facts.watch(
            lambda facts: examples.setVisible(bool(facts.description and facts.description.is_demo))
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._logo.setVisible(self.height() >= HEIGHT_FOR_LOGO)
        fitting = self.width() // (SIDE + GAP) if self.height() >= HEIGHT_FOR_EXAMPLES else 0
        for place, example in enumerate(self.examples):
            example.setVisible(place < fitting)
