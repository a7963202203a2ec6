"""The thumbnails of the output folder, with a search box."""

from pathlib import Path

from PySide6.QtCore import (
    QEvent,
    QModelIndex,
    QPersistentModelIndex,
    QRectF,
    QSize,
    QStringListModel,
    Qt,
)
from PySide6.QtGui import QColor, QHelpEvent, QPainter, QPainterPath, QPen, QResizeEvent
from PySide6.QtWidgets import (
    QLineEdit,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
    QWidget,
)

from calotype_app.state.gallery import Gallery
from calotype_app.state.viewer import Viewer
from calotype_app.state.watched import watch_all
from calotype_app.widgets import theme
from calotype_app.widgets.basics import IconButton, Label, column, describe, row, tooltip
from calotype_app.widgets.desktop import drag_file, open_folder

SMALLEST_CELL = 92
GAP = 3

Index = QModelIndex | QPersistentModelIndex


class _Thumbnail(QStyledItemDelegate):
    def __init__(self, view: QListView, gallery: Gallery) -> None:
        super().__init__(view)
        self._view, self._gallery = view, gallery

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._view.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours = theme.colours()
        area = QRectF(option.rect).adjusted(GAP, GAP, -GAP, -GAP)
        outline = QPainterPath()
        outline.addRoundedRect(area, 6, 6)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        image = self._gallery.thumbnail(self._gallery.names.value[index.row()])
        if image is None or image.isNull():
            painter.fillPath(outline, QColor(colours.hover))
        else:  # as a brush, so that the round corners are smooth
            scale = self._view.devicePixelRatioF()
            fitted = image.scaled(
                (area.size() * scale).toSize(), mode=Qt.TransformationMode.SmoothTransformation
            )
            fitted.setDevicePixelRatio(scale)
            painter.setBrushOrigin(area.topLeft())
            painter.fillPath(outline, fitted)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(QPen(QColor(colours.accent), 2))
            painter.drawRoundedRect(area.adjusted(-2, -2, 2, 2), 8, 8)
        painter.restore()


class Thumbnails(QListView):
    """The model is Qt's own list of names, so that laying out 10,000 cells calls no Python.

    Files are found by row, since Qt drops the bytes of a name that are not valid UTF-8.
    """

    def __init__(self, gallery: Gallery, viewer: Viewer) -> None:
        super().__init__()
        self._gallery, self._viewer = gallery, viewer
        self._names = QStringListModel(self)
        self._following_viewer = False
        self.setAccessibleName("Gallery")
        self.setModel(self._names)
        self.setItemDelegate(_Thumbnail(self, gallery))
        self.setFlow(self.Flow.LeftToRight)
        self.setWrapping(True)
        self.setUniformItemSizes(True)
        self.setResizeMode(self.ResizeMode.Adjust)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setDragDropMode(self.DragDropMode.DragOnly)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

        self.selectionModel().selectionChanged.connect(self._picked)
        self.verticalScrollBar().valueChanged.connect(self._scrolled)
        gallery.names.watch(self._list)
        gallery.thumbnails_made.changed.connect(lambda: self.viewport().update())
        viewer.view.changed.connect(lambda: self._select(viewer.path))

    def resizeEvent(self, event: QResizeEvent) -> None:
        width = self.viewport().width() - 1
        side = width // max(1, width // SMALLEST_CELL)
        self.setGridSize(QSize(side, side))
        super().resizeEvent(event)

    def updateGeometries(self) -> None:
        super().updateGeometries()
        self.verticalScrollBar().setSingleStep(SMALLEST_CELL // 3)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ToolTip and isinstance(event, QHelpEvent):
            name = self.indexAt(event.pos()).data() or ""
            QToolTip.showText(event.globalPos(), tooltip(name), self)
            return True
        return super().viewportEvent(event)

    def startDrag(self, actions: Qt.DropAction) -> None:
        name = self._gallery.names.value[self.currentIndex().row()]
        drag_file(self, self._gallery.path(name), self._gallery.thumbnail(name))

    def _list(self, names: tuple[str, ...]) -> None:
        self._names.setStringList(names)
        self._select(self._viewer.path)

    def _select(self, path: Path | None) -> None:
        names = self._gallery.names.value
        self._following_viewer = True
        if path and path.parent == self._gallery.folder.value and path.name in names:
            self.setCurrentIndex(self._names.index(names.index(path.name)))
        else:
            self.clearSelection()
        self._following_viewer = False

    def _picked(self) -> None:
        if not self._following_viewer and (picked := self.selectedIndexes()):
            self._viewer.browse(self._gallery.path(self._gallery.names.value[picked[0].row()]))

    def _scrolled(self) -> None:
        self._gallery.forget_wanted()
        self.viewport().update()


class GalleryPanel(QWidget):
    def __init__(self, gallery: Gallery, viewer: Viewer) -> None:
        super().__init__()
        self._gallery = gallery
        self.count = Label(tone="muted")
        self.search = QLineEdit(placeholderText="Search prompts", clearButtonEnabled=True)
        describe(
            self.search, "Search the gallery", "Words of the prompt, model or file name (Ctrl+F)"
        )
        self.search.setAcceptDrops(False)
        self.search.addAction(theme.grey_icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.search.textChanged.connect(gallery.query.set)
        self.empty = Label(tone="muted", wrap=True)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self.empty.setContentsMargins(10, 24, 20, 0)
        self.thumbnails = Thumbnails(gallery, viewer)
        folder = IconButton(
            "folder", "Open the output folder", lambda: open_folder(gallery.folder.value)
        )
        header = column(
            row(Label("Gallery", "heading"), self.count, None, folder),
            self.search,
            spacing=6,
            margins=(GAP, 0, 10 + GAP, 0),
        )
        self.setLayout(column(header, self.empty, self.thumbnails, margins=(9, 8, 0, 0)))
        watch_all(self._display, gallery.names, gallery.total)

    def _display(self) -> None:
        shown, total = len(self._gallery.names.value), self._gallery.total.value
        self.count.setText(f"{shown:,} of {total:,}" if shown < total else f"{total:,}")
        if shown:
            self.empty.say("")
        else:
            self.empty.say("No picture matches." if total else "Your pictures will appear here.")
