"""The list of models, shown as a card with the chosen one's picture and whole name."""

from pathlib import Path

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent

from calotype import demo
from calotype.library import family_title
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.fields import ChoiceBox
from calotype_app.core.widgets.tiles import name_lines, paint_name, paint_plate
from calotype_app.models.file_tile import paint_file
from calotype_app.models.library import DEMO_TITLE
from calotype_app.session import Session

PADDING = 6
WIDEST_LIST = 620


class ModelChooser(ChoiceBox):
    def __init__(self, session: Session) -> None:
        hint = "The models in your folders. You can also drop one."
        super().__init__("Model", hint, session.editor.opener.choose_model)
        self._session = session
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setFixedHeight(3 * self.fontMetrics().height() + 2 * PADDING)
        session.editor.previews.made.connect(self.update)
        session.gallery.found.changed.connect(self.update)

    def showPopup(self) -> None:
        longest = max(map(self.itemText, range(self.count())), key=len, default="")
        width = self.fontMetrics().horizontalAdvance(longest) + 48
        self.view().setMinimumWidth(min(width, WIDEST_LIST))
        super().showPopup()

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, model = theme.colours(), self._session.draft.request.value.model
        entry = self._session.editor.library.entry(model)
        name = DEMO_TITLE if model is None else entry.name if entry else Path(model).name
        kind = family_title(entry.family) if entry else "" if model else "Landscapes only"
        side = self.height() - 2 * PADDING
        text = self.rect().adjusted(side + PADDING + 10, 0, -24, 0)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_plate(painter, self, 9, colours.hover if self.underMouse() else colours.field)
            tile = QRect(PADDING, PADDING, side, side)
            paint_file(painter, tile, self._session, Path(model or demo.model_path()), 6)
            bold = theme.bold(self.font())
            lines = min(len(name_lines(name, bold, text.width())), 2) + bool(kind)
            text.setTop((self.height() - lines * self.fontMetrics().height()) // 2)
            painter.setFont(bold)
            painter.setPen(QColor(colours.text))
            text.setTop(text.top() + paint_name(painter, text, name))
            painter.setFont(theme.small(self.font()))
            painter.setPen(QColor(colours.muted))
            painter.drawText(text.adjusted(0, 1, 0, 0), kind)
            mark = QRect(self.width() - 22, (self.height() - 14) // 2, 14, 14)
            theme.icon("down", "muted").paint(painter, mark)
