"""Selecting on a document by network: an object under the pointer, or the picture's subject."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, Signal

from calotype import Cancelled, Request, library
from calotype.images.blend import Box
from calotype.images.selection import Selection, cut_out
from calotype.library import Download, tools
from calotype.request.marks import MAX_POINTS, Marks, Point
from calotype.system.arrays import Floats
from calotype.system.tasks import cancellable
from calotype.system.units import memory_size
from calotype_app.canvas import edits
from calotype_app.canvas.document import Layer, State
from calotype_app.canvas.edits import Combination
from calotype_app.canvas.raster import Raster, grown
from calotype_app.canvas.viewer import Viewer
from calotype_app.canvas.workbench import Workbench
from calotype_app.core.messages import in_window_terms
from calotype_app.core.services import Services
from calotype_app.core.watched import Watched
from calotype_app.editor.editor import Editor
from calotype_app.queue.runner import Runner

if TYPE_CHECKING:
    from calotype.jobs.select import EncodedPicture

SEEN_SIDE = 1024  # what the network makes of any picture, so a smaller part gains nothing
_ZOOM_MARGIN = 1.5  # times what is in sight, since an object may reach past that
_KEPT_PICKS = 16  # so many steps can be undone, and the object still be refined
_BACKGROUND_SEEN = 48  # pixels around a cut-out, whose colours are taken out of its edge
_ANY_POINT = Marks(at=((0, 0),))
NO_SELECTOR = "Selecting objects needs a network that is not installed."
NO_REMOVER = "Finding the subject needs a network that is not installed."
T = TypeVar("T")


@dataclass(frozen=True)
class Gesture:
    """A click or a box, on the document's plane."""

    where: Point | Box
    visible: Box
    how: Combination = "replace"


@dataclass(frozen=True, eq=False)
class _Pick:
    """An object, with all that it takes to change one's mind about it."""

    layers: tuple[Layer, ...]
    area: Box  # that the network saw
    base: Raster  # the selection that it is combined with
    how: Combination
    marks: Marks  # within the area
    readings: tuple[Selection, ...] = ()  # the first is the chosen one


class _Lacking(Exception):
    def __init__(self, offer: Download, why: str) -> None:
        self.offer, self.why = offer, why


class Objects(QObject):
    """The pointer has a worker of its own, and what changes the document takes the workbench's."""

    outlined = Signal()

    def __init__(
        self, services: Services, bench: Workbench, editor: Editor, runner: Runner, viewer: Viewer
    ) -> None:
        super().__init__()
        self.status = Watched("")  # of slow work, which `stop` ends
        self.outlines: list[Floats] = []  # of what a click would select
        self._bench, self._editor, self._runner = bench, editor, runner
        self._engine, self._messages, self._viewer = services.engine, services.messages, viewer
        self._worker = services.new_worker("objects")
        self._lock = threading.RLock()  # held while a picture is encoded
        self._encoded: tuple[tuple[Layer, ...], Box, EncodedPicture] | None = None
        self._picks: deque[tuple[Raster, _Pick]] = deque(maxlen=_KEPT_PICKS)
        self._answered: tuple[State, Gesture, _Pick] | None = None
        self._waiting: dict[str, Callable[[], object]] = {}  # for a download
        self._hovering: Gesture | None = None
        self._is_answering = self._is_halted = False
        self._stops = 0
        self._told: set[str] = set()
        bench.tool.changed.connect(self._put_down)
        bench.document.changed.connect(self._turn)

    def stop(self) -> None:
        """The pointer starts nothing more until the next click."""
        self._stops += 1
        self._is_halted = True
        self.hover(None)

    def prepare(self, visible: Box) -> None:
        """Encodes the picture ahead of the first click, or offers the download."""
        if (document := self._bench.document.value) and not self._is_halted:
            state, machine = document.committed, self._editor.draft.request.value
            work = self._guarded(
                lambda: self._encode(machine, state, self._area(state, visible)),
                self._offer,
                unwanted=lambda: (
                    self._bench.tool.value != "object" and not self._bench.working.value
                ),
            )
            self._worker.submit(work, failed=self._halt, key="prepare")

    def hover(self, gesture: Gesture | None) -> None:
        """One question is under way at a time, and the next is about the newest place."""
        self._hovering = gesture
        if gesture is None:
            self._show([])
        elif not self._is_answering:
            self._follow_pointer()

    def select(self, gesture: Gesture) -> None:
        def edit(machine: Request, state: State) -> State:
            pick = self._read(machine, state, gesture)
            return self._chosen(state, pick) if pick else state

        self._resume()
        self._compute("Select an object", edit, partial(self.select, gesture))

    def can_refine(self, state: State) -> bool:
        return self._current(state) is not None

    def next_reading(self) -> None:
        """A click may mean a part, a thing or the whole that it belongs to."""

        def edit(state: State) -> State:
            if (pick := self._current(state)) is None:
                return state
            first, *others = pick.readings
            return self._chosen(state, replace(pick, readings=(*others, first)))

        self._bench.compute("Select the next match", edit, merges=True)

    def select_subject(self, how: Combination = "replace") -> None:
        def edit(machine: Request, state: State) -> State:
            if not (subject := self._subject(machine, state)):
                return state
            return replace(state, selection=edits.combined(state.selection, subject, how))

        self._compute("Select the subject", edit, partial(self.select_subject, how))

    def remove_background(self) -> None:
        """The subject becomes a layer, and those below it are hidden."""

        def edit(machine: Request, state: State) -> State:
            if not (subject := self._subject(machine, state)):
                return state
            hidden = tuple(replace(each, visible=False) for each in state.layers)
            bare = replace(state, layers=hidden, selection=Raster())
            return bare.with_layer(_cut_layer("Subject", state, subject))

        if self._bench.document.value:
            self._compute("Remove the background", edit, self.remove_background)
        elif path := self._viewer.path:
            self._bench.open(path, then=self.remove_background)

    def cut_out(self) -> None:
        """What shows in the selection becomes a layer, ready to be moved."""

        def edit(state: State) -> State:
            if not (mask := edits.clipped(state.selection, state.frame)):
                return state
            return replace(state.with_layer(_cut_layer("Cut-out", state, mask)), selection=Raster())

        self._bench.compute("Cut out", edit)
        self._bench.tool.set("move")

    def _resume(self) -> None:
        self._is_halted = False
        self.hover(None)

    def _put_down(self) -> None:
        """The device's memory goes back to the models. The encoding stays."""
        self._resume()
        if self._encoded:
            self._worker.submit(lambda: self._engine.selector().unload())

    def _halt(self, error: BaseException) -> None:
        self.stop()
        self._messages.fail(error)

    def _turn(self) -> None:
        self._stops += 1
        self._put_down()
        self._encoded = self._answered = None
        self._picks.clear()
        self._waiting.clear()

    def _show(self, outlines: list[Floats]) -> None:
        if outlines or self.outlines:
            self.outlines = outlines
            self.outlined.emit()

    def _follow_pointer(self) -> None:
        def trace(gesture: Gesture, state: State) -> list[Floats]:
            if (pick := self._read(machine, state, gesture)) is None:
                return []
            return [line + pick.area[:2] for line in pick.readings[0].outlines(pick.area.size)]

        def show(outlines: list[Floats] | None) -> None:
            self._is_answering = False
            if self._hovering:
                self._show(outlines or [])
            if self._hovering is not asked:
                self._follow_pointer()

        def failed(error: BaseException) -> None:
            self._is_answering = False
            self._halt(error)

        document, asked = self._bench.document.value, self._hovering
        machine = self._editor.draft.request.value
        # A job would be slowed, and on a small GPU lose its weights.
        is_busy = self._bench.working.value or self._runner.progress.value is not None
        if document and asked and not (is_busy or self._is_halted):
            self._is_answering = True
            work = self._guarded(partial(trace, asked, document.committed), None)
            self._worker.submit(work, show, failed)

    def _compute(
        self, name: str, edit: Callable[[Request, State], State], again: Callable[[], object]
    ) -> None:
        machine, stops = self._editor.draft.request.value, self._stops
        offer = partial(self._offer, again=again)
        self._bench.compute(
            name,
            lambda state: self._guarded(partial(edit, machine, state), offer, stops)() or state,
        )

    def _guarded(
        self,
        work: Callable[[], T],
        lacks: Callable[[_Lacking], object] | None,
        stops: int | None = None,
        unwanted: Callable[[], bool] = lambda: False,
    ) -> Callable[[], T | None]:
        """It gives None after Stop, or where it `lacks` its network."""
        stops = self._stops if stops is None else stops

        def guarded() -> T | None:
            try:
                with cancellable(lambda: self._stops != stops or unwanted()):
                    result = work()
                self._worker.post(self._tell, self._engine.selector().notices())
                return result
            except Cancelled:
                return None
            except _Lacking as lack:
                if lacks:
                    self._worker.post(lacks, lack)
                return None

        return guarded

    def _tell(self, notices: list[str]) -> None:
        for text in notices:
            if text not in self._told:
                self._told.add(text)
                self._messages.tell_also(in_window_terms(text))

    def _offer(self, lack: _Lacking, again: Callable[[], object] | None = None) -> None:
        """What the user asked for last is done once the network is there."""

        def go_on(_: object) -> None:
            self._waiting.pop(lack.why, lambda: None)()

        downloads = self._editor.downloads
        if again:
            self._waiting[lack.why] = again
        if not (active := downloads.active.value) or active.offer != lack.offer:
            once_known = partial(self._worker.submit, library.scan, go_on)
            downloads.offer(lack.offer, lack.why, once_known, topic=lack.why)

    # On a worker

    def _network(self, marks: Marks) -> Path:
        found = (tools.selector if marks else tools.background_remover)()
        why = NO_SELECTOR if marks else NO_REMOVER
        if isinstance(found, Download):
            raise _Lacking(found, why)
        self._worker.post(self._messages.withdraw, why)
        return found

    @contextmanager
    def _slowly(self, doing: str, machine: Request, marks: Marks) -> Iterator[Path]:
        network, selector = self._network(marks), self._engine.selector()
        self._worker.post(self.status.set, f"{doing}…")
        try:
            needed = selector.forecast(machine, network, marks).peak_bytes
            self._worker.post(self.status.set, f"{doing}, in {memory_size(needed)}…")
            yield network
        finally:
            self._worker.post(self.status.set, "")

    def _area(self, state: State, visible: Box) -> Box:
        """Zoomed into a large picture, the network sees only that part, and so its small things."""
        frame = state.frame
        seen = (visible.within(frame) or frame).moved(-frame.left, -frame.top)
        width, height = (max(round(side * _ZOOM_MARGIN), SEEN_SIDE) for side in seen.size)
        wanted = seen.resized((width, height), frame.size).moved(frame.left, frame.top)
        if 2 * math.prod(wanted.size) > math.prod(frame.size):
            return frame
        last = self._encoded[1] if self._encoded else frame
        holds = last.within(visible) == frame.within(visible) and frame.within(last) == last
        return last if holds and math.prod(last.size) < 2 * math.prod(wanted.size) else wanted

    def _encode(self, machine: Request, state: State, area: Box) -> EncodedPicture:
        with self._lock:
            if (known := self._encoded) is None or known[:2] != (state.layers, area):
                with self._slowly("Reading the picture", machine, _ANY_POINT) as network:
                    pixels = state.flattened(area).srgb()
                    picture = self._engine.selector().encode(machine, network, pixels)
                known = self._encoded = state.layers, area, picture
            return known[2]

    def _current(self, state: State) -> _Pick | None:
        pick = dict(self._picks.copy()).get(state.selection)
        is_current = (
            pick and pick.layers == state.layers and state.frame.within(pick.area) == pick.area
        )
        return pick if is_current else None

    def _read(self, machine: Request, state: State, gesture: Gesture) -> _Pick | None:
        """None if the gesture misses the picture. A click finds the pointer's answer ready."""
        if (known := self._answered) and known[:2] == (state, gesture):
            return known[2]
        # Only leaving out refines an object. Told of two, the network takes all that holds both.
        last = self._current(state) if gesture.how == "subtract" else None
        pick = _without(last, gesture.where) if last else None
        if pick is None:
            area = self._area(state, gesture.visible)
            blank = _Pick(state.layers, area, state.selection, gesture.how, Marks())
            if (pick := _marked(blank, gesture.where)) is None:
                return None
        picture = self._encode(machine, state, pick.area)
        previous = pick.readings[0] if pick.readings else None
        readings = self._engine.selector().objects(machine, picture, pick.marks, previous)
        self._answered = state, gesture, (pick := replace(pick, readings=tuple(readings)))
        return pick

    def _chosen(self, state: State, pick: _Pick) -> State:
        mask = pick.readings[0].mask(state.flattened(pick.area))
        if not mask.any():
            self._worker.post(self._messages.confirm, "No object was found there.")
        selection = edits.combined(pick.base, Raster.of(mask[..., None], *pick.area[:2]), pick.how)
        self._picks.append((selection, pick))
        return replace(state, selection=selection)

    def _subject(self, machine: Request, state: State) -> Raster:
        with self._slowly("Finding the subject", machine, Marks()) as network:
            photo = state.flattened()
            found = self._engine.selector().subject(machine, network, photo.srgb())
            self._engine.selector().unload()
            if found.is_empty:
                self._worker.post(self._messages.confirm, "No subject was found.")
                return Raster()
            return Raster.of(found.mask(photo)[..., None], *state.frame[:2])


def _marked(pick: _Pick, where: Point | Box) -> _Pick | None:
    """With its first mark. None if that lies outside what the network sees."""
    area = pick.area
    if isinstance(where, Box):
        box = where.within(area)
        return box and replace(pick, marks=Marks(box=box.moved(-area.left, -area.top)))
    point = _within(area, where)
    return point and replace(pick, marks=Marks(at=(point,)))


def _without(pick: _Pick, where: Point | Box) -> _Pick | None:
    """With a point that is left out. None if that is not on this object."""
    if isinstance(where, Box) or pick.how == "subtract" or not (at := _within(pick.area, where)):
        return None
    logits = pick.readings[0].logits
    x, y = (int(at[axis] * len(logits) / pick.area.size[axis]) for axis in (0, 1))
    if logits[y, x] <= 0 and pick.how == "add":
        return None
    return replace(pick, marks=replace(pick.marks, not_at=(*pick.marks.not_at, at)[-MAX_POINTS:]))


def _within(area: Box, point: Point) -> Point | None:
    x, y = point[0] - area.left, point[1] - area.top
    return (x, y) if 0 <= x < area.size[0] and 0 <= y < area.size[1] else None


def _cut_layer(name: str, state: State, mask: Raster) -> Layer:
    assert mask.bounds
    box = grown(mask.bounds, _BACKGROUND_SEEN).within(state.frame) or state.frame
    cut = cut_out(state.flattened(box), mask.read(box)[..., 0])
    return Layer(name, state.space.raster_of(cut, box.left, box.top))
