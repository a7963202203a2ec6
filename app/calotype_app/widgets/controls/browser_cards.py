"""The browser's grid of cards, which draws only those in sight."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QResizeEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from calotype.library import family_title
from calotype_app.state.session import Session
from calotype_app.widgets import theme
from calotype_app.widgets.basics import tooltip
from calotype_app.worker.listing import Card

LEAST_WIDTH = 124
PREVIEW_SIDE = 160
GAP = 4

Index = QModelIndex | QPersistentModelIndex


def preview_of(session: Session, card: Card) -> Path | None:
    return card.entry.preview or session.gallery.latest_with(card.entry.name)


class CardModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.cards: Sequence[Card] = ()

    def show(self, cards: Sequence[Card]) -> None:
        self.beginResetModel()
        self.cards = cards
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.cards)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        card = self.cards[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return tooltip(f"{card.title}\n{card.entry.path}")
        return card.title if role == Qt.ItemDataRole.DisplayRole else None


class CardView(QListView):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setAccessibleName("Files")
        self.list = CardModel()
        self.setModel(self.list)
        self.setItemDelegate(_CardPainter(session, self))
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(LEAST_WIDTH + 20)
        self._previews = session.editor.previews
        self._previews.made.connect(self._repaint)
        self.verticalScrollBar().valueChanged.connect(self._scrolled)

    @property
    def card(self) -> Card | None:
        index = self.currentIndex()
        return self.list.cards[index.row()] if index.isValid() else None

    def display(self, cards: Sequence[Card], current: Path | None) -> None:
        self.list.show(cards)
        places = (place for place, card in enumerate(cards) if card.entry.path == current)
        self.setCurrentIndex(self.list.index(next(places, 0)))

    def resizeEvent(self, event: QResizeEvent) -> None:
        room = self.viewport().width() - 1
        width = room // max(room // LEAST_WIDTH, 1)
        self.setGridSize(QSize(width, width + 2 * self.fontMetrics().height() + 2 * GAP))
        super().resizeEvent(event)
        self.verticalScrollBar().setSingleStep(24)

    def _repaint(self) -> None:
        self.viewport().update()

    def _scrolled(self) -> None:
        self._previews.forget_wanted()
        self._repaint()  # which asks again for those in sight


class _CardPainter(QStyledItemDelegate):
    def __init__(self, session: Session, view: CardView) -> None:
        super().__init__(view)
        self._session, self._view = session, view

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._view.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        card, colours = self._view.list.cards[index.row()], theme.colours()
        is_current = bool(option.state & QStyle.StateFlag.State_Selected)
        area = option.rect.adjusted(GAP, GAP, -GAP, -GAP)
        picture = QRect(area.topLeft(), QSize(area.width(), area.width()))
        outline = QPainterPath()
        outline.addRoundedRect(area, 8, 8)
        painter.save()
        painter.setRenderHints(
            QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
        )
        painter.fillPath(outline, QColor(colours.accent_wash if is_current else colours.field))
        painter.setClipPath(outline, Qt.ClipOperation.IntersectClip)
        self._paint_preview(painter, picture, card)
        metrics = option.fontMetrics
        line = QRect(area.left() + 6, picture.bottom() + 3, area.width() - 12, metrics.height())
        kind = "Built in" if card.is_built_in else family_title(card.entry.family)
        for text, colour in ((card.title, colours.text), (kind, colours.muted)):
            painter.setPen(QColor(colour))
            painter.drawText(
                line, metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, line.width())
            )
            line.translate(0, metrics.height())
        edge = QPen(QColor(colours.accent), 4) if is_current else QPen(QColor(colours.border), 2)
        painter.strokePath(outline, edge)
        painter.restore()

    def _paint_preview(self, painter: QPainter, area: QRect, card: Card) -> None:
        file, side = preview_of(self._session, card), PREVIEW_SIDE * self._view.devicePixelRatio()
        image = self._session.editor.previews.get(file, round(side)) if file else None
        painter.fillRect(area, QColor(theme.colours().hover))
        if image and not image.isNull():
            painter.drawImage(area, image)
        else:
            mark = QRect(0, 0, 32, 32)
            mark.moveCenter(area.center())
            theme.icon("picture", "faint").paint(painter, mark)
