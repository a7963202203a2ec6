"""A picture that is being worked on: its layers, its selection, its candidates and its history."""

import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from calotype import InputError
from calotype.images import Photo, Traits
from calotype.images.blend import Box
from calotype.images.headers import MAX_PIXELS, MAX_SIDE
from calotype.images.photo import Values
from calotype.request.request import MAX_REGIONS, MAX_RESULT_SIDE
from calotype_app.canvas.raster import SIDE, Cell, Raster, Tile, overlaps

MAX_LAYERS = 256
MAX_LAYER_PIXELS = 2**31  # in the rectangles of all layers together
MAX_CANDIDATES = 100
UNDO_STEPS = 1000
SELECTION = "selection"  # in place of a layer's id

#: By OpenRaster's names: what lies below, and the layer's colours.
BLENDS: Mapping[str, Callable[[Values, Values], Values]] = {
    "src-over": lambda below, own: own,
    "multiply": np.multiply,
    "screen": lambda below, own: below + own - below * own,
    "overlay": lambda below, own: np.where(
        below <= 0.5, 2 * below * own, 1 - 2 * (1 - below) * (1 - own)
    ),
    "darken": np.minimum,
    "lighten": np.maximum,
}
NORMAL = "src-over"


def new_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(frozen=True)
class Space:
    """How all layers of a document hold their pixels: as the picture that it began from does."""

    dtype: str = "uint8"
    channels: int = 4  # with alpha; 2 is grey
    traits: Traits = field(default_factory=Traits)

    @classmethod
    def of(cls, photo: Photo) -> "Space":
        """Plain greys can take colour, as that changes none of them."""
        is_grey = photo.is_grey and photo.traits.profile is not None
        return cls(photo.values.dtype.name, 2 if is_grey else 4, photo.traits)

    @property
    def white(self) -> float:
        return self._sample.white

    def values_of(self, photo: Photo) -> Values:
        """With alpha. A photo in another colour space comes by way of sRGB."""
        own = photo.traits.profile == self.traits.profile
        if not own or photo.is_grey != (self.channels == 2):
            return self._sample.from_srgb(photo.in_srgb(photo.values.dtype).values)
        return Photo(self._sample.values).from_srgb(photo.values)  # only the depth, and alpha

    def raster_of(self, photo: Photo, left: int = 0, top: int = 0) -> Raster:
        form = photo.values.dtype.name, photo.values.shape[2] + 1, photo.traits.profile
        if form == (self.dtype, self.channels, self.traits.profile):
            return Raster.of(photo.values, left, top, opaque=True)
        return Raster.of(self.values_of(photo), left, top)

    def read(self, raster: Raster, box: Box) -> Photo:
        return Photo(raster.read(box, self.dtype, self.channels), self.traits)

    def stored(self, floats: Values) -> Values:
        """From 0 to 1."""
        if self.dtype == "float32":
            return floats.astype(np.float32)
        return np.asarray(np.rint(floats.clip(0, 1) * np.float32(self.white)), self.dtype)

    def floats(self, values: Values) -> Values:
        return values / np.float32(self.white)

    @property
    def _sample(self) -> Photo:
        return Photo(np.zeros((1, 1, self.channels), self.dtype), self.traits)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    raster: Raster = field(default_factory=Raster)
    opacity: float = 1.0
    visible: bool = True
    blend: str = NORMAL
    takes_paint: bool = False  # or the brush begins a layer of its own
    fields: Mapping[str, str] = field(default_factory=dict)  # the settings that generated it
    id: str = field(default_factory=new_id)

    @property
    def shows(self) -> bool:
        return self.visible and self.opacity > 0

    def hides(self, cell: Cell) -> bool:
        """Whether nothing below it shows there."""
        tile = self.raster.tiles.get(cell)
        return bool(tile and tile.is_solid and self.opacity == 1 and self.blend == NORMAL)


@dataclass(frozen=True, eq=False)
class PaintedRegion:
    """An area with a prompt of its own."""

    prompt: str = ""
    raster: Raster = field(default_factory=Raster)  # a mask
    id: str = field(default_factory=new_id)


@dataclass(frozen=True, eq=False)
class State:
    """All that Undo brings back. It never changes, so any thread may read it."""

    space: Space
    frame: Box  # the part of the plane that is the picture; cropping removes no pixel
    layers: tuple[Layer, ...] = ()  # from the bottom
    active: str = ""  # a layer's id
    selection: Raster = field(default_factory=Raster)
    regions: tuple[PaintedRegion, ...] = ()  # a later one lies over an earlier one
    active_region: str = ""  # its id; with none, the next stroke begins one
    pins: Mapping[str, Box] = field(default_factory=dict)  # where controls' pictures lie

    @property
    def layer(self) -> Layer | None:
        return next((each for each in self.layers if each.id == self.active), None)

    @property
    def region(self) -> PaintedRegion | None:
        return next((each for each in self.regions if each.id == self.active_region), None)

    def masks(self) -> dict[str, Raster]:
        return {each.id: each.raster for each in self.regions} | {SELECTION: self.selection}

    def rasters(self) -> dict[str, Raster]:
        return {each.id: each.raster for each in self.layers} | self.masks()

    def with_region(self, **changes: Any) -> "State":
        """Changes the active one, or else begins one."""
        new = replace(self.region or PaintedRegion(), **changes)
        regions = tuple(new if each is self.region else each for each in self.regions)
        return replace(
            self, regions=regions if self.region else (*regions, new), active_region=new.id
        )

    def with_layer(self, layer: Layer) -> "State":
        """In place of the one with its id, or else on top. It becomes the active one."""
        layers = tuple(layer if each.id == layer.id else each for each in self.layers)
        return replace(
            self, layers=layers if layer in layers else (*layers, layer), active=layer.id
        )

    def with_new_layer(self) -> "State":
        return self.with_layer(Layer("Paint", takes_paint=True))

    def with_active(self, **changes: Any) -> "State":
        return self.with_layer(replace(self.layer, **changes)) if self.layer else self

    def for_paint(self) -> "State":
        """Paint never goes onto a picture or a generated layer, but onto a layer of its own."""
        if self.layer and self.layer.takes_paint and self.layer.visible:
            return self
        return self.with_new_layer()

    def showing(self, cell: Cell) -> list[tuple[Layer, Tile]]:
        """What can be seen there, from the bottom."""
        found = []
        for layer in reversed(self.layers):
            if (tile := layer.raster.tiles.get(cell)) and layer.shows:
                found.append((layer, tile))
                if layer.hides(cell):
                    break
        return found[::-1]

    def flattened(self, box: Box | None = None) -> Photo:
        """Where one layer alone shows, the values are exactly its own. Alpha only if needed."""
        box, space = box or self.frame, self.space
        values = np.zeros((*box.size[::-1], space.channels), space.dtype)
        for cell, own, wanted in overlaps(box):
            shown = self.showing(cell)
            if len(shown) == 1 and shown[0][0].opacity == 1:
                values[wanted] = shown[0][1].values[own]
            elif shown:
                mixed = np.zeros(values[wanted].shape, np.float32)
                for layer, tile in shown:
                    mixed = over(mixed, space.floats(tile.values[own]), layer.opacity, layer.blend)
                values[wanted] = space.stored(mixed)
        is_opaque = values[..., -1].min() >= space.white
        return Photo(np.ascontiguousarray(values[..., :-1]) if is_opaque else values, space.traits)

    def holes(self) -> Raster:
        """A mask of where the picture is less than half opaque."""
        tiles = {}
        for cell, own, _ in overlaps(self.frame):
            shown = self.showing(cell)
            if not shown or not shown[0][0].hides(cell):
                mask = np.zeros((SIDE, SIDE, 1), np.uint8)
                clear: Values = np.ones(mask[own].shape, np.float32)
                for layer, tile in shown:
                    clear *= 1 - self.space.floats(tile.values[own][..., -1:]) * layer.opacity
                mask[own] = (clear > 0.5) * np.uint8(255)
                tiles[cell] = Tile.of(mask)
        return Raster().changed(tiles)

    def check(self) -> None:
        """InputError if it is past a limit."""
        if len(self.regions) > MAX_REGIONS:
            raise InputError(f"A document has at most {MAX_REGIONS} regions.")
        extents = [each.raster.extent for each in self.layers]
        check_limits(self.frame.size, [each.size if each else (0, 0) for each in extents], SIDE)


def over(below: Values, own: Values, opacity: float = 1, blend: str = NORMAL) -> Values:
    """Of floats with straight alpha, as in the W3C's "Compositing and Blending"."""
    alpha, colours = own[..., -1:] * np.float32(opacity), own
    if blend != NORMAL:
        colours = own + below[..., -1:] * (BLENDS[blend](below, own) - own)
    covered = alpha + below[..., -1:] * (1 - alpha)
    share = alpha / np.maximum(covered, np.float32(1e-12))
    mixed: Values = below * (1 - share) + colours * share
    mixed[..., -1:] = covered
    return mixed


def check_limits(size: tuple[int, int], layers: list[tuple[int, int]], slack: int = 0) -> None:
    """`slack` is how far the layers' sizes may have been rounded outwards."""
    if max(size) > MAX_RESULT_SIDE:
        raise InputError(f"A canvas is at most {MAX_RESULT_SIDE:,} pixels a side.")
    if len(layers) > MAX_LAYERS:
        raise InputError(f"A document has at most {MAX_LAYERS} layers.")
    most = MAX_PIXELS + 4 * slack * (MAX_RESULT_SIDE + slack)
    if any(max(each) > MAX_SIDE or math.prod(each) > most for each in layers):
        raise InputError(
            f"A layer is at most {MAX_SIDE:,} pixels a side, and {MAX_PIXELS // 10**6} megapixels."
        )
    if sum(map(math.prod, layers)) > MAX_LAYER_PIXELS:
        raise InputError(
            f"The layers have at most {MAX_LAYER_PIXELS // 10**6:,} megapixels in all."
        )


@dataclass(frozen=True)
class Snapshot:
    """What a document's file holds."""

    state: State
    candidates: tuple[Layer, ...] = ()  # from the oldest
    fields: Mapping[str, str] = field(default_factory=dict)  # the settings of the whole picture
    id: str = field(default_factory=new_id)
    original: str = ""  # the `Content` of the picture that it began from

    def rasters(self) -> dict[str, Raster]:
        return self.state.rasters() | {each.id: each.raster for each in self.candidates}


class Document(QObject):
    """A tool calls `preview` while the pointer is down, and `commit` for one step of history."""

    changed = Signal()
    stepped = Signal()  # `committed` is another, and the history is up to date
    retired = Signal(object)  # a list of the tiles that only the history still needs

    def __init__(self, snapshot: Snapshot, name: str, source: Path | None = None) -> None:
        super().__init__()
        self.id, self.name, self.fields = snapshot.id, name, snapshot.fields
        self.source, self._original = source, snapshot.original  # the picture that it began from
        self.state = self.committed = snapshot.state
        self.candidates = snapshot.candidates
        self.history = QUndoStack(self, undoLimit=UNDO_STEPS)
        self.history.indexChanged.connect(self.stepped)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.state, self.candidates, self.fields, self.id, self._original)

    def preview(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self.changed.emit()

    def commit(self, name: str, state: State | None = None, *, merges: bool = False) -> None:
        """Past a limit, it raises InputError and changes nothing.

        With `merges`, a run of steps that have one name and one layer becomes one.
        """
        state = state or self.state
        try:
            state.check()
        except InputError:
            self.preview(self.committed)
            raise
        if state is not self.committed:
            self.history.push(_Step(self, name, state, merges))

    def activate(self, layer: Layer) -> None:
        """Which is no step of history."""
        self.settle(replace(self.committed, active=layer.id))
        self.stepped.emit()

    def activate_region(self, region: PaintedRegion | None) -> None:
        self.settle(replace(self.committed, active_region=region.id if region else ""))
        self.stepped.emit()

    def settle(self, state: State) -> None:
        old, self.committed = self.committed, state
        self.preview(state)
        if tiles := list(_left_behind(old, state)):
            self.retired.emit(tiles)

    def set_candidates(self, candidates: tuple[Layer, ...]) -> None:
        self.candidates = candidates[-MAX_CANDIDATES:]
        self.changed.emit()


def _left_behind(old: State, new: State) -> Iterator[Tile]:
    kept = new.rasters()
    for name, raster in old.rasters().items():
        cells = raster.differences(kept.get(name, Raster()))
        yield from (raster.tiles[cell] for cell in cells if cell in raster.tiles)
    for layer in new.layers:
        if layer.raster.unscaled and layer not in old.layers:
            yield from layer.raster.unscaled.tiles.values()


class _Step(QUndoCommand):
    def __init__(self, document: Document, name: str, after: State, merges: bool) -> None:
        super().__init__(name)
        self._document, self._merges = document, merges
        self._before, self.after = document.committed, after

    def redo(self) -> None:
        self._document.settle(self.after)

    def undo(self) -> None:
        self._document.settle(self._before)

    def id(self) -> int:
        return 1 if self._merges else -1

    def mergeWith(self, other: QUndoCommand) -> bool:
        assert isinstance(other, _Step)
        marks = {(x.text(), x.after.active, x.after.active_region) for x in (self, other)}
        is_alike = len(marks) == 1
        if is_alike:
            self.after = other.after
        return is_alike
