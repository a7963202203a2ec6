"""The gallery's thumbnails, any number of which can be selected."""

from itertools import pairwise

from PySide6.QtCore import (
    QEvent,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QRect,
    QSize,
    QSizeF,
    QStringListModel,
    Qt,
)
from PySide6.QtGui import (
    QColor,
    QFontMetrics,
    QHelpEvent,
    QMouseEvent,
    QPainter,
    QPen,
    QResizeEvent,
)
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QToolTip

from calotype_app.canvas.openraster import is_document
from calotype_app.core.phrases import day_name
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import tooltip
from calotype_app.core.widgets.dialogs import drag_files
from calotype_app.core.widgets.tiles import SHADE, paint_tag, paint_tile, rounded, within
from calotype_app.gallery.index import IndexedPicture, SearchResult
from calotype_app.session import Session

#: The least width of a cell. Cells grow to fill their row.
CELLS = {"small": 56, "medium": 92, "large": 180}
GAP = 3
RADIUS = 6
BADGE = 18
LEAF = 3  # how far each of a closed stack's two leaves stands out
MOUNT = QColor(128, 128, 128, 24)  # around a picture that is not square
MAX_DRAGGED = 1000

Index = QModelIndex | QPersistentModelIndex


class _Cell(QStyledItemDelegate):
    def __init__(self, grid: "ThumbnailGrid", session: Session) -> None:
        super().__init__(grid)
        self._grid, self._session = grid, session

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._grid.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours, found = theme.colours(), self._grid.found
        picture, cell = found.pictures[index.row()], option.rect.adjusted(GAP, GAP, -GAP, -GAP)
        hidden = self._session.gallery.under(picture)
        is_selected = option.state & QStyle.StateFlag.State_Selected
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if not hidden and (picture in found.stacks or picture in found.covers):
            painter.fillRect(option.rect, QColor(colours.hover))  # a band joins an open stack
        painter.fillPath(rounded(cell, RADIUS), MOUNT)
        side = round(cell.width() * self._grid.devicePixelRatioF())
        image = self._session.thumbnails.get(picture, side)
        if image is not None and not image.isNull():
            room = cell.adjusted(0, 2 * LEAF * bool(hidden), 0, 0)
            area = within(room.toRectF(), QSizeF(image.size())).toRect()
            for depth, colour in ((2, colours.border), (1, colours.faint)) if hidden else ():
                leaf = area.adjusted(5 * depth, -LEAF * depth, -5 * depth, -LEAF)
                painter.fillPath(rounded(leaf, 4), QColor(colour))
            paint_tile(painter, area, image, 4)
        self._paint_badges(painter, cell, picture)
        if is_selected or option.state & QStyle.StateFlag.State_HasFocus:
            line = Qt.PenStyle.SolidLine if is_selected else Qt.PenStyle.DotLine
            ring = rounded(cell.adjusted(-2, -2, 2, 2), RADIUS + 2)
            painter.strokePath(ring, QPen(QColor(colours.accent), 2, line))
        painter.restore()

    def _paint_badges(self, painter: QPainter, cell: QRect, picture: IndexedPicture) -> None:
        found, words = self._grid.found, self._grid.found.words.get(picture)
        painter.setFont(theme.small(self._grid.font()))
        if picture in found.stars:
            disc = QRect(cell.right() - BADGE - 2, cell.top() + 3, BADGE, BADGE)
            painter.fillPath(rounded(disc, BADGE / 2), SHADE)
            theme.icon_on_shade("starred", lit=True).paint(painter, disc.adjusted(3, 3, -3, -3))
        if members := found.stacks.get(picture):
            area = count_area(cell, painter.fontMetrics(), len(members))
            paint_tag(painter, area, f"{len(members) + 1}", "stack")
        deed = "Document" if is_document(picture.name) else words.deed if words else ""
        width = painter.fontMetrics().horizontalAdvance(deed) + 12
        if deed and width + 6 <= cell.width():
            paint_tag(
                painter, QRect(cell.left() + 3, cell.bottom() - BADGE - 2, width, BADGE), deed
            )


def count_area(cell: QRect, metrics: QFontMetrics, descendants: int) -> QRect:
    width = metrics.horizontalAdvance(f"{descendants + 1}") + BADGE + 8
    return QRect(cell.left() + 3, cell.top() + 3, width, BADGE)


class ThumbnailGrid(QListView):
    """The model is Qt's own list of names, so that laying out 50,000 cells calls no Python.

    Files are found by row, since Qt drops the bytes of a name that are not valid UTF-8.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._gallery, self._viewer = session, session.gallery, session.viewer
        self.found = SearchResult()
        self._names = QStringListModel(self)
        self._is_following = False  # the selection is being made to match the state
        self.setAccessibleName("Gallery")
        self.setModel(self._names)
        self.setItemDelegate(_Cell(self, session))
        self.setFlow(self.Flow.LeftToRight)
        self.setWrapping(True)
        self.setUniformItemSizes(True)
        self.setResizeMode(self.ResizeMode.Adjust)
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setDragDropMode(self.DragDropMode.DragOnly)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

        self.selectionModel().selectionChanged.connect(self._picked)
        self.verticalScrollBar().valueChanged.connect(self._scrolled)
        session.thumbnails.made.connect(self.viewport().update)
        session.preferences.changed.connect(self._fit_cells)
        self._gallery.found.watch(self._list)
        self._viewer.view.changed.connect(self._follow_viewer)

    def top_picture(self) -> IndexedPicture | None:
        row = self.indexAt(QPoint(GAP, self.gridSize().height() // 2)).row()
        return self.found.pictures[max(row, 0)] if self.found.pictures else None

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_cells()
        super().resizeEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """A stack's count opens and closes it."""
        place = event.position().toPoint()
        index = self.indexAt(place)
        picture = self.found.pictures[index.row()] if index.isValid() else None
        members = self.found.stacks.get(picture, ()) if picture else ()
        cell = self.visualRect(index).adjusted(GAP, GAP, -GAP, -GAP)
        super().mousePressEvent(event)
        if (
            picture
            and members
            and count_area(cell, self.fontMetrics(), len(members)).contains(place)
        ):
            self._gallery.toggle_stack(picture)

    def selectAll(self) -> None:
        """All means all, so the stacks open first."""
        self._gallery.open_stacks()
        super().selectAll()

    def updateGeometries(self) -> None:
        super().updateGeometries()
        self.verticalScrollBar().setSingleStep(CELLS["medium"] // 3)

    def selectionChanged(self, selected: QItemSelection, deselected: QItemSelection) -> None:
        self.viewport().update()  # Qt's own would work out the place of every selected cell

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ToolTip and isinstance(event, QHelpEvent):
            row, text = self.indexAt(event.pos()).row(), ""
            if row >= 0:
                picture = self.found.pictures[row]
                words = self.found.words.get(picture)
                facts = filter(None, [day_name(picture.day), words and words.deed])
                text = f"{picture.name}\n{' · '.join(map(str, facts))}"
            QToolTip.showText(event.globalPos(), tooltip(text), self)
            return True
        return super().viewportEvent(event)

    def startDrag(self, actions: Qt.DropAction) -> None:
        pictures = self._gallery.selected.value
        if len(pictures) > MAX_DRAGGED:
            self._session.messages.complain(f"Drag {MAX_DRAGGED:,} at most, or use Export.")
        elif pictures:
            image = self._session.thumbnails.get(pictures[0], self.gridSize().width() - 2 * GAP)
            drag_files(self, list(map(self._gallery.path, pictures)), image)

    def _fit_cells(self) -> None:
        least = CELLS.get(self._session.preferences.value.thumbnails, CELLS["medium"])
        width = self.viewport().width() - 1
        side = width // max(1, width // least)
        if side != self.gridSize().width():
            self.setGridSize(QSize(side, side))

    def _list(self, found: SearchResult) -> None:
        before, self.found = self.found, found
        self.viewport().update()
        if found.pictures == before.pictures:
            return
        if before.pictures and found.pictures[1:] == before.pictures:  # as after each new picture
            self._is_following = True
            self._names.insertRow(0)
            self._is_following = False
            self._names.setData(self._names.index(0), found.pictures[0].name)
            self._follow_viewer()
            return
        self._is_following = True
        self._names.setStringList(list(found.rows))
        self._is_following = False
        selected = self._gallery.selected.value
        rows = [found.rows[each.name] for each in selected if each.name in found.rows]
        if len(selected) > 1 and rows:
            self._select(rows, self._gallery.row_of(self._viewer.path), reveal=False)
        else:
            self._select_shown(reveal=not selected)

    def _follow_viewer(self) -> None:
        """Several stay selected for as long as the canvas shows one of them."""
        shown = self._gallery.picture_at(self._viewer.path)
        if shown is None or shown not in self._gallery.selected.value:
            self._select_shown(reveal=True)

    def _select_shown(self, *, reveal: bool) -> None:
        row = self._gallery.row_of(self._viewer.path)
        self._select([] if row is None else [row], row, reveal=reveal)

    def _select(self, rows: list[int], current: int | None, *, reveal: bool) -> None:
        selection, index = QItemSelection(), self._names.index
        starts = [n for n, row in enumerate(rows) if n == 0 or row != rows[n - 1] + 1]
        for start, end in pairwise([*starts, len(rows)]):
            selection.select(index(rows[start]), index(rows[end - 1]))
        flags, self._is_following = QItemSelectionModel.SelectionFlag, True
        self.setAutoScroll(reveal)
        if current is not None:
            self.selectionModel().setCurrentIndex(index(current), flags.NoUpdate)
        self.selectionModel().select(selection, flags.ClearAndSelect)
        self.setAutoScroll(True)
        self._is_following = False
        self._gallery.selected.set([self.found.pictures[row] for row in rows])

    def _picked(self) -> None:
        if self._is_following:
            return
        selection, pictures = self.selectionModel().selection(), self.found.pictures
        ranges = map(selection.at, range(selection.size()))
        runs = sorted((each.top(), each.bottom()) for each in ranges)
        selected = [each for top, bottom in runs for each in pictures[top : bottom + 1]]
        self._gallery.selected.set(selected)
        if selected:
            current = self.currentIndex()
            is_in = self.selectionModel().isSelected(current)
            self._viewer.browse(
                self._gallery.path(pictures[current.row()] if is_in else selected[0])
            )

    def _scrolled(self) -> None:
        self._session.thumbnails.forget_wanted()
        self.viewport().update()
