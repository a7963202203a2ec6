"""The tool that paints an area with a prompt of its own, and the chips of those areas."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache, cached
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QImage, QPainter
from PySide6.QtWidgets import QLineEdit, QWidget

from calotype.request.items import MAX_PROMPT_CHARACTERS
from calotype.request.request import MAX_REGIONS
from calotype_app.canvas import edits
from calotype_app.canvas.document import PaintedRegion, State
from calotype_app.canvas.edits import MASK, Stroke
from calotype_app.canvas.painting_tools import RoundTool
from calotype_app.canvas.projection import rect_of
from calotype_app.canvas.raster import Raster, Tile, box_of, level_for
from calotype_app.canvas.tool import Touch, compact
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.widgets.basics import IconButton, describe
from calotype_app.core.widgets.tiles import fitted_tag, paint_tag
from calotype_app.editor.chips import Chip
from calotype_app.session import Session

if TYPE_CHECKING:
    from calotype_app.canvas.view import CanvasView

#: Okabe and Ito's, which also the colour-blind tell apart.
COLOURS = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2", "#999999")
ACTIVE_OPACITY, OPACITY = 0.55, 0.32
LABEL_WIDTH = 160
_KEPT_TILES = 512


class RegionTool(RoundTool):
    """Regions show only while it is in hand."""

    name, title, keys = "region", "Paint a region", ("R",)
    hint = "Paint an area, and give it a prompt of its own. Alt erases."
    share = 1 / 6

    def __init__(self, view: CanvasView, session: Session) -> None:
        super().__init__(view, session)
        self.prompt = QLineEdit(maxLength=MAX_PROMPT_CHARACTERS)
        self.prompt.setFixedWidth(190)
        describe(self.prompt, "The region's prompt", "What is here. It joins the plain prompt.")
        self.prompt.textEdited.connect(self._describe)
        self.prompt.returnPressed.connect(view.setFocus)
        self.new = IconButton("add", "New region", self._begin_another)

    def options(self) -> list[QWidget]:
        return [self.prompt, self.new, compact("Size", self.size, 56)]

    def display(self, state: State) -> None:
        super().display(state)
        region = state.region
        number = state.regions.index(region) if region else len(state.regions)
        self.prompt.setPlaceholderText(f"What is in region {number + 1}")
        text = region.prompt if region else ""
        if text != self.prompt.text() and not self.bench.working.value:
            self.prompt.setText(text)
        self.new.setEnabled(region is not None and len(state.regions) < MAX_REGIONS)

    def begin(self, touch: Touch) -> Stroke | None:
        state = self.document.state
        if touch.alt and state.region is None:
            return None
        raster = state.region.raster if state.region else Raster()
        return Stroke(raster, MASK, edits.erase(MASK) if touch.alt else edits.mark, state.frame)

    def with_raster(self, state: State, raster: Raster) -> State:
        return state.with_region(raster=raster)

    def release(self, touch: Touch) -> None:
        before = len(self.document.committed.regions)
        super().release(touch)
        if len(self.document.committed.regions) > before:
            self.prompt.setFocus()

    def draw(self, painter: QPainter, pointer: QPointF | None) -> None:
        state, to_widget = self.document.state, self.view.to_widget()
        level = level_for(1 / self.view.zoom)
        seen = to_widget.mapRect(rect_of(state.frame)) & QRectF(self.view.rect())
        painter.save()
        painter.setClipRect(seen)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)  # or tiles show seams
        for region, colour in zip(state.regions, COLOURS, strict=False):
            painter.setOpacity(ACTIVE_OPACITY if region is state.region else OPACITY)
            for cell, tile in region.raster.tiles.items():
                if (place := to_widget.mapRect(rect_of(box_of(cell)))).intersects(seen):
                    painter.drawImage(place, _tinted(tile, colour, level))
        painter.restore()
        for number, region in enumerate(self.document.committed.regions, 1):
            if box := region.raster.bounds:
                tag, text = fitted_tag(painter, _title(number, region), LABEL_WIDTH)
                tag.moveCenter(to_widget.map(rect_of(box).center()).toPoint())
                paint_tag(painter, tag, text)
        super().draw(painter, pointer)

    def _describe(self, text: str) -> None:
        self.bench.apply("Describe the region", lambda x: x.with_region(prompt=text), merges=True)

    def _begin_another(self) -> None:
        self.document.activate_region(None)
        self.view.setFocus()


def region_chips(bench: Workbench, view: CanvasView) -> Iterator[Chip]:
    def choose(region: PaintedRegion) -> None:
        if document := bench.document.value:
            bench.take(RegionTool.name)
            document.activate_region(region)
            view.setFocus()

    state = bench.committed.value
    for number, region in enumerate(state.regions if state else (), 1):
        swatch = QImage(8, 8, QImage.Format.Format_RGB32)
        swatch.fill(QColor(COLOURS[number - 1]))
        yield Chip(
            _title(number, region),
            "A region's prompt. Click to paint it or change it.",
            "region",
            swatch,
            partial(bench.apply, "Remove the region", partial(_without, region.id)),
            partial(choose, region),
            warns=not (region.prompt.strip() and region.raster),
        )


def _without(region_id: str, state: State) -> State:
    return replace(state, regions=tuple(each for each in state.regions if each.id != region_id))


def _title(number: int, region: PaintedRegion) -> str:
    return " ".join(region.prompt.split()) or f"Region {number}"


@cached(LRUCache(_KEPT_TILES), lambda tile, colour, level: (tile.key, colour, level))
def _tinted(tile: Tile, colour: str, level: int) -> QImage:
    amounts = np.ascontiguousarray(tile.values[:: 2**level, :: 2**level, 0])
    side = len(amounts)
    image = QImage(amounts.data, side, side, side, QImage.Format.Format_Indexed8)
    image.setColorTable(_shades(colour))
    return image.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)


@lru_cache(MAX_REGIONS)
def _shades(colour: str) -> list[int]:
    return [alpha << 24 | int(colour[1:], 16) for alpha in range(256)]
