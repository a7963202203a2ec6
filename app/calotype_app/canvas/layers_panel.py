"""A document's layers, and its history."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import QSignalBlocker, QSize, Qt, QTimer
from PySide6.QtGui import QIcon, QPainter, QPixmap, QResizeEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStackedWidget, QUndoView, QWidget

from calotype_app.canvas.commands import CanvasCommands
from calotype_app.canvas.document import BLENDS, NORMAL, Layer, Space, State
from calotype_app.canvas.projection import glimpse
from calotype_app.canvas.raster import Raster
from calotype_app.core.widgets import theme
from calotype_app.core.widgets.basics import IconButton, column, frame, row
from calotype_app.core.widgets.fields import ChoiceBox, Segments, SliderField
from calotype_app.core.widgets.picture_view import checkerboard
from calotype_app.core.widgets.tiles import rounded, within
from calotype_app.session import Session

SIDE = 28
ROOMY_WIDTH = 240
_Flag, _Check = Qt.ItemFlag, Qt.CheckState


class LayersPanel(QWidget):
    """In the list, Space shows or hides a layer and Enter renames it."""

    def __init__(self, session: Session, commands: CanvasCommands) -> None:
        super().__init__()
        self._bench, self._layers = session.bench, list[Layer]()
        self._icons: dict[Raster, QIcon] = {}
        self._drawing = QTimer(self, singleShot=True, interval=1)
        self._drawing.timeout.connect(self._draw_an_icon)
        self.list = QListWidget()
        self.list.setObjectName("layers")
        self.list.setAccessibleName("Layers")
        self.list.setIconSize(QSize(SIDE, SIDE))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setMinimumHeight(60)
        self.list.currentRowChanged.connect(self._activate)
        self.list.itemActivated.connect(self.list.editItem)
        self.list.itemChanged.connect(self._edited)
        self.opacity = SliderField(
            "Opacity",
            "The layer's opacity, in percent",
            lambda percent: self._change("Layer opacity", opacity=percent / 100),
            usual=(0, 100),
            caption="",
        )
        self.opacity.box.setFixedWidth(42)
        names = ((each, "Normal" if each == NORMAL else each.title()) for each in BLENDS)
        self.blend = ChoiceBox(
            "Blend mode", "", lambda blend: self._change("Blend mode", blend=blend), names
        )
        self.blend.setFixedWidth(88)
        self.history = QUndoView(emptyLabel="The start")
        self.history.setObjectName("history")
        self.history.setAccessibleName("History")
        self.history.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._pages = QStackedWidget()
        self._pages.addWidget(frame(column(row(self.blend, self.opacity), self.list, spacing=4)))
        self._pages.addWidget(self.history)
        self.tabs = Segments(
            "Layers or history", self._pages.setCurrentIndex, enumerate(("Layers", "History"))
        )
        self.tabs.display(0)
        self.more = IconButton.for_menu("more", "All commands for the layer", commands.layer_menu)
        actions = {"add": commands.new_layer, "trash": commands.delete}
        self._buttons = [IconButton.for_action(*each) for each in actions.items()]
        header = row(self.tabs, None, *self._buttons, self.more, spacing=0)
        self.setLayout(column(header, self._pages, spacing=6, margins=(10, 8, 8, 4)))
        self._bench.committed.watch(self._display)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The menu has every command."""
        for button in self._buttons:
            button.setVisible(self.width() >= ROOMY_WIDTH)

    def take_focus(self) -> None:
        (self.history if self._pages.currentIndex() else self.list).setFocus()

    def _display(self, state: State | None) -> None:
        document = self._bench.document.value
        if self.history.stack() is not (history := document.history if document else None):
            self.history.setStack(history)  # type: ignore[arg-type]
        self._layers = list(reversed(state.layers)) if state else []
        known, self._icons = self._icons, {}
        with QSignalBlocker(self.list):
            while self.list.count() > len(self._layers):
                self.list.takeItem(self.list.count() - 1)
            for place, layer in enumerate(self._layers):
                assert state
                item = self.list.item(place) or QListWidgetItem(self.list)
                item.setFlags(item.flags() | _Flag.ItemIsEditable | _Flag.ItemIsUserCheckable)
                item.setText(layer.name)
                item.setCheckState(_Check.Checked if layer.visible else _Check.Unchecked)
                if icon := known.get(layer.raster):
                    self._icons[layer.raster] = icon
                    item.setIcon(icon)
                if layer is state.layer:
                    self.list.setCurrentRow(place)
                    self.opacity.display(round(100 * layer.opacity))
                    self.blend.display(layer.blend)
        for control in (self.opacity, self.blend):
            control.setEnabled(bool(state and state.layer))
        self._drawing.start()

    def _draw_an_icon(self) -> None:
        """One at a time, since a document may have hundreds."""
        state = self._bench.committed.value
        for layer in self._layers:
            if state and layer.raster not in self._icons:
                self._icons[layer.raster] = _icon(layer.raster, state.space)
                self._display(state)
                return

    def _activate(self, place: int) -> None:
        if place >= 0 and (document := self._bench.document.value):
            document.activate(self._layers[place])

    def _change(self, name: str, **changes: Any) -> None:
        self._bench.apply(name, lambda state: state.with_active(**changes), merges=True)

    def _edited(self, item: QListWidgetItem) -> None:
        layer, visible = self._layers[self.list.row(item)], item.checkState() == _Check.Checked
        new = replace(layer, name=item.text(), visible=visible)
        verb = "Rename" if visible == layer.visible else "Show" if visible else "Hide"
        self._bench.apply(f"{verb} the layer", lambda state: state.with_layer(new))


def _icon(raster: Raster, space: Space) -> QIcon:
    pixmap, image = QPixmap(2 * SIDE, 2 * SIDE), glimpse(raster, space, 2 * SIDE)
    pixmap.fill(Qt.GlobalColor.transparent)
    whole = pixmap.rect().toRectF()
    with QPainter(pixmap) as painter:
        painter.setRenderHints(
            painter.RenderHint.Antialiasing | painter.RenderHint.SmoothPixmapTransform
        )
        area = whole if image.isNull() else within(whole, image.size().toSizeF())
        painter.setClipPath(rounded(area, 7))
        painter.fillRect(area, checkerboard())
        painter.drawImage(area, image)
    return theme.untinted(pixmap)
