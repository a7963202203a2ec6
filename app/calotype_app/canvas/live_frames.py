"""What one frame of live painting asks of the engine, and which settings would make it quicker."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from calotype import Request
from calotype.errors import Message
from calotype.explore import has_wildcards, with_wildcards
from calotype.images import Photo, png
from calotype.images.blend import Box
from calotype.images.pixels import Size, on_white
from calotype.request import rules
from calotype.request.picture_data import PictureData
from calotype.system.arrays import Bytes
from calotype_app.canvas import edits, guides
from calotype_app.canvas.document import State
from calotype_app.canvas.generating import Job, Scope, Task
from calotype_app.canvas.raster import Cell, Raster, at_level, box_of, cells_in, inside, level_for
from calotype_app.editor.model_status import ModelStatus

FEW_STEPS, FEW_UNDISTILLED_STEPS, SMALL_SIDE = 4, 10, 512


@dataclass(frozen=True)
class Wish:
    """Two that are equal give the same frame."""

    state: State = field(compare=False)
    facts: ModelStatus = field(compare=False)
    look: tuple[object, ...]
    draft: Request
    strength: float
    soft_edge: int
    expands: bool  # wildcards


def look_of(state: State) -> tuple[object, ...]:
    """All of it that a job sees. It costs no look at any pixel."""
    layers = [(x.raster, x.opacity, x.blend) for x in state.layers if x.shows and x.raster]
    regions = [(x.raster, x.prompt) for x in state.regions if x.prompt.strip()]
    return state.frame, state.selection or None, layers, regions


def one_pass(draft: Request, facts: ModelStatus) -> Request:
    """With the tiny autoencoder both ways, where the model has it."""
    tiny = {name: True for name in ("fast_decode", "fast_encode") if facts.heeds(name)}
    first = facts.at_hand(rules.first_pass(draft))
    return rules.edited(first, {"count": 1, "write_prompt": False, **tiny})


def quicker_settings(used: Request, facts: ModelStatus) -> dict[str, Any]:
    """Those that differ from what was `used`, which has every default filled in."""
    if (model := facts.description) is None:
        return {}
    wanted: dict[str, Any] = {}
    if (preset := model.preset) and (used.steps or 0) > preset.steps:
        wanted = preset.settings
    elif (used.steps or 0) > (few := FEW_UNDISTILLED_STEPS if used.is_guided else FEW_STEPS):
        wanted = {} if preset else {"steps": few}
    if math.prod(used.size or ()) > 1.1 * SMALL_SIDE**2 and model.family != "sdxl":
        wanted["size"] = SMALL_SIDE, SMALL_SIDE  # which SDXL paints badly
    return wanted


class Sketch:
    """The canvas on white paper, for one thread. A stroke costs only the tiles that it touches."""

    def __init__(self) -> None:
        self._cells: dict[Cell, tuple[object, Bytes]] = {}

    def request(self, wish: Wish, tell: Callable[[Message], object]) -> tuple[Request, Box]:
        """Also the part of the canvas that its picture stands for."""
        state, (draft, job) = wish.state, _with_a_trace(wish.draft, self._job(wish))
        if job.scope.mask:
            (request,) = job.requests(replace(state, regions=()), [draft], tell)
        else:
            photo = self._photo(state, job.given_size(draft))
            picture = PictureData(b"".join(png.encoded(photo, {}, compressed=False)), "the canvas")
            request = job.request(
                guides.cut_to(job.box, state, draft, wish.facts), picture, None, tell
            )
        if wish.expands and has_wildcards(request):
            (request,) = with_wildcards([request])
        return request, job.box

    def _job(self, wish: Wish) -> Job:
        state = wish.state
        if edits.clipped(state.selection, state.frame):
            scope = Scope.of(state)
        else:
            is_blank = not any(map(state.showing, cells_in(state.frame)))
            task = Task.GENERATE if is_blank else Task.REFINE
            scope = Scope(task, Raster(), state.frame, is_blank, state.regions)
        strength = 1.0 if scope.is_blank else wish.strength
        return Job(scope, wish.facts, strength, wish.soft_edge, instructs=strength == 1)

    def _photo(self, state: State, size: Size) -> Photo:
        frame = state.frame
        level = level_for(min(own / wanted for own, wanted in zip(frame.size, size, strict=True)))
        whole = at_level(frame, level)
        values = np.empty((*whole.size[::-1], 3), np.uint8)
        known, self._cells = self._cells, {}
        for cell in cells_in(frame):
            key = level, [(tile.key, x.opacity, x.blend) for x, tile in state.showing(cell)]
            old = known.get(cell)
            pixels = old[1] if old and old[0] == key else _on_paper(state, cell, level)
            self._cells[cell] = key, pixels
            own = at_level(box_of(cell), level)
            if part := own.within(whole):
                values[inside(part, whole)] = pixels[inside(part, own)]
        return Photo(values).resized(size)


def _on_paper(state: State, cell: Cell, level: int) -> Bytes:
    pixels = on_white(state.flattened(box_of(cell)).srgb())
    return np.asarray(Image.fromarray(pixels).reduce(2**level))


def _with_a_trace(draft: Request, job: Job) -> tuple[Request, Job]:
    """A few steps would all run, from pure noise, at a strength well below 1."""
    if job.strength is None or job.strength == 1 or job.facts.description is None:
        return draft, job
    steps = (
        sum(map(bool, draft.sigmas or ())) or draft.steps or job.facts.description.defaults.steps
    )
    if steps == 1:
        draft, steps = rules.edited(draft, {"steps": 2}), 2
    return draft, replace(job, strength=min(job.strength, (steps - 1) / steps))
