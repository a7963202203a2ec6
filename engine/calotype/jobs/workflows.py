"""Each kind of job as a list of operations. The one list gives both its forecast and its run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.images import Photo, load_photo
from calotype.images.blend import Box, fill, softened
from calotype.images.headers import reading
from calotype.images.masks import the_mask
from calotype.images.photo import blank
from calotype.images.pixels import Size, scaled, spell
from calotype.jobs.context import Events, JobContext, Operation, Planned, Preparation
from calotype.jobs.controls import MakeMap
from calotype.jobs.inpaint import RepaintMask, RepairFaces
from calotype.jobs.inputs import InputPicture, open_mask, open_source
from calotype.jobs.sample import SamplingPass
from calotype.jobs.setup import Setup, set_up
from calotype.jobs.upscale import Enlarge, KeepOutline, KeepTraits, RedrawTiles, Resize
from calotype.library.model_cache import ModelCache, PreparedModel
from calotype.library.tools import Tools
from calotype.models.sizes import (
    at_own_area,
    is_large,
    refuse_growth_past_limit,
    rounded,
    with_area,
    working_size,
)
from calotype.request import LANCZOS, Request, rules
from calotype.request.request import MAX_RESULT_SIDE, MAX_SIDE
from calotype.runtime import Stage
from calotype.system.arrays import Floats

_COPIES_TO_READ = 2.5  # the decoder's pixels, and ours
DEFAULT_STRENGTH = 0.75
SOFT_EDGE = 8
_MARGIN_STRENGTH = 0.9  # leaves a trace of the colours that are spread into the margins
_LANCZOS_SCALE = 2
_LARGEST_MAP = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class Workflow:
    request: Request  # with every default filled in
    setup: Setup | None = None  # None where nothing is denoised
    preparations: Sequence[Preparation] = ()
    start: Callable[[], Photo]
    source: InputPicture | None = None  # the start picture
    operations: Sequence[Operation]
    size: Size  # of the finished picture
    notices: Sequence[str] = ()
    is_recorded: bool = True  # False where the request would make another picture
    is_one_batch: bool = False  # it ends with the pictures that are denoised with the first

    @property
    def model(self) -> PreparedModel | None:
        return self.setup.prepared if self.setup else None

    @property
    def members(self) -> list[Planned]:
        return [*self.preparations, *self.operations]

    @property
    def picture_bytes(self) -> int:
        """The most RAM that pictures take at once: as one is read, worked on, or saved."""
        source = self.source
        depth = max(source.bytes_a_pixel, 3) if source else 3
        result = math.prod(self.size) * depth
        reading = math.prod(source.size) * source.bytes_a_pixel * _COPIES_TO_READ if source else 0
        beside = max([result, *(each.ram(depth) for each in self.operations)])
        batch = 2 * result if self.request.count > 1 else 0  # the start, and the last picture
        return round(max(reading, result + beside + batch))

    def first_batch(self) -> "Workflow":
        if any(each.may_batch for each in self.operations):
            return replace(self, is_one_batch=True)
        return replace(self, request=replace(self.request, count=1))

    def all_notices(self) -> tuple[str, ...]:
        found = (*self.notices, *(notice for each in self.members for notice in each.notices))
        return tuple(dict.fromkeys([*found, *rules.ignored(self.request).values()]))

    def files(self, option: str) -> list[Path]:
        return list(dict.fromkeys(f for each in self.members for f in each.files.get(option, ())))

    def stages(self, memory: int) -> list[Stage]:
        """Neighbours of one name, such as the encoders of several pictures, become one."""
        for each in self.members:
            each.fit(memory)
        declared = (stage for each in self.members for stage in each.stages())
        merged = []
        for _, group in groupby(declared, key=lambda stage: stage.name):
            stages = list(group)
            graphs = dict.fromkeys(graph for stage in stages for graph in stage.graphs)
            merged.append(replace(stages[0], graphs=tuple(graphs)))
        return merged


def workflow_for(request: Request, models: ModelCache) -> Workflow:
    for path in request.picture_paths():
        with reading(path):
            path.stat()  # one that is away stops the job, whichever operation would read it
    if request.kind == "upscale":
        return upscale(request, models)
    others = {"inpaint": inpaint, "outpaint": outpaint, "face-detail": face_detail}
    return others.get(request.kind, text_to_image)(set_up(request, models))


def text_to_image(setup: Setup) -> Workflow:
    request, model = setup.request, setup.model
    start = None if request.image is None else open_source(request.image)
    shape = start.size if start else setup.guiding_size
    # An edit lies on its reference token for token, also on one above the model's usual size.
    is_edit = start is None and any(each.is_lone for each in setup.references.pictures)
    first, reason = working_size(model, request.size or (shape if is_edit else None), shape)
    notices = []
    is_enlarged = start is not None and setup.is_enlarged(start.size)
    if start and is_enlarged:
        first = start.size
    elif (asked := request.size or shape or first) != first:
        notices.append(f"{spell(asked)} becomes {spell(first)}: {reason}.")
    strength = request.strength
    if start:
        notices += start.notices(first, keep_alpha=model.transparent or start.content.is_cut_out)
        strength = DEFAULT_STRENGTH if strength is None else strength

    size, working = first, at_own_area(model, first) if is_enlarged else first
    paint = SamplingPass(setup, working, strength)
    operations: list[Operation] = [paint]
    if is_enlarged:
        operations.insert(0, Resize(working, repeats=request.seamless))
    if request.hires is not None:
        exact = first[0] * request.hires, first[1] * request.hires
        refuse_growth_past_limit("hires", first, exact, MAX_SIDE)
        multiple = model.size_multiple
        size = rounded(first, request.hires, multiple)
        if request.conventions.hires_rounds_down:
            size = int(exact[0]) // multiple * multiple, int(exact[1]) // multiple * multiple
        if size != exact:
            notices.append(f"The second pass makes {spell(size)}, in multiples of {multiple}.")
        second = max(size, working, key=math.prod) if is_enlarged else size
        if upscaler := setup.tools.upscaler():
            own = working[0] * upscaler.scale, working[1] * upscaler.scale
            is_filtered = request.hires_filter not in (None, LANCZOS)  # which the pass does
            operations.append(Enlarge(upscaler, working, own if is_filtered else second))
        steps, share = request.hires_steps, request.hires_strength
        operations.append(SamplingPass(setup, second, share, "hires-", steps=steps, after=paint))
    if is_enlarged:
        operations.append(Resize(size, repeats=request.seamless))
    outline = None
    if start and start.content.is_cut_out and not model.transparent:
        operations.append(outline := KeepOutline(start, first, size))
    if start:
        operations.append(KeepTraits(start))

    def photo() -> Photo:
        if outline:
            return outline.start()
        return Photo(start.pixels(first, keep_alpha=model.transparent)) if start else blank(first)

    # A size would have the picture painted at it.
    filled = replace(request, size=None if is_enlarged else first, strength=strength)
    return finished(setup, filled, photo, operations, size, notices, source=start)


def inpaint(setup: Setup) -> Workflow:
    request, model = setup.request, setup.model
    assert request.image is not None and request.mask is not None
    start = open_source(request.image)
    mask = open_mask(request.mask, start)
    notices = []
    # A model made for inpainting sees the rest of the picture, so it can start from pure noise.
    usual_strength = 1.0 if model.inpainting else DEFAULT_STRENGTH
    strength = usual_strength if request.strength is None else request.strength
    only_masked = request.only_masked
    if only_masked is None:
        is_whole = request.seamless or request.decode_all
        is_free = request.size is None and not is_whole and mask.marked is not None
        only_masked = is_free and is_large(model, start.size)
    usual_edge = SOFT_EDGE if only_masked else 0
    edge = usual_edge if request.mask_blur is None else request.mask_blur

    if only_masked:
        size = start.size
        if (marked := mask.marked_at(size)) is None:
            raise InputError(f"{the_mask(mask.file)} is all black. Paint the part to redraw white.")
        box, working = part_around(setup, marked.padded(edge, size), size)
        notices += part_notices(setup, working)
    else:
        size = request.size or start.size
        box, (working, reason) = Box(0, 0, *size), working_size(model, request.size, start.size)
        if setup.is_enlarged(size):
            working = at_own_area(model, size)
        elif working != size:
            notices.append(f"{spell(size)} is repainted at {spell(working)}: {reason}.")
        if mask.marked is None:
            notices.append(f"{the_mask(mask.file)} is all black, so nothing is repainted.")
    notices += start.notices(size, keep_alpha=True) + _stays_grey(start)

    def weights() -> Floats:
        return softened(mask.weights(size, box), edge)

    repaint = RepaintMask(
        SamplingPass(setup, working, strength), box, weights, match_colours=only_masked
    )
    filled = replace(
        request, strength=strength, only_masked=only_masked, mask_blur=edge or request.mask_blur
    )
    photo = partial(start.photo, size)
    return finished(setup, filled, photo, [repaint], size, notices, source=start)


def _stays_grey(start: InputPicture) -> list[str]:
    is_grey = start.sample.is_grey and not start.is_plain
    return [f"{start.file.name} is a greyscale file, so it is painted in greys."] * is_grey


def part_around(setup: Setup, marked: Box, picture: Size) -> tuple[Box, Size]:
    """What to crop, and the size to paint it at: the request's, or the model's own."""
    native = setup.model.defaults.size
    wanted = setup.request.size or (native, native)
    box = marked.with_context(wanted, picture)
    return box, with_area(box.size, math.prod(wanted), setup.model.size_multiple)


def part_notices(setup: Setup, working: Size) -> list[str]:
    asked = setup.request.size
    if asked is None or asked == working:
        return []
    return [f"The part is repainted at {spell(working)}, which fits it better than {spell(asked)}."]


def outpaint(setup: Setup) -> Workflow:
    request = setup.request
    assert request.image is not None and request.extend is not None
    if not any(request.extend):
        raise InputError(OptionName("extend"), " adds nothing. Make a margin wider than 0.")
    start = open_source(request.image)
    mask = None if request.mask is None else open_mask(request.mask, start)
    left, top, right, bottom = request.extend
    old = Box(left, top, left + start.size[0], top + start.size[1])
    size = old.right + right, old.bottom + bottom
    refuse_growth_past_limit("extend", start.size, size, MAX_RESULT_SIDE)
    usual_strength = 1.0 if setup.model.inpainting else _MARGIN_STRENGTH
    strength = usual_strength if request.strength is None else request.strength
    edge = SOFT_EDGE if request.mask_blur is None else request.mask_blur

    only_masked = request.only_masked
    if only_masked is None:
        only_masked = is_large(setup.model, size)

    # Margins alone would be opaque strips beside a cut-out, or beside the strokes of a sketch.
    is_cut_out = start.content.is_cut_out
    is_sketch = start.transparent and not is_cut_out
    for control in setup.controls:
        if control.is_spatial:
            control.map.stay_over(old, size)

    marked = Box(0, 0, *size)
    if only_masked and mask is None and not is_cut_out:
        marked = _around_margins(old, marked).padded(edge, size)
    box, working = part_around(setup, marked, size)

    def widened() -> Photo:
        photo = start.like_it(Photo(start.pixels(start.size))) if is_sketch else start.photo()
        known = np.zeros(size[::-1], bool)
        known[old.slices] = photo.values[..., -1] > 0 if photo.has_alpha else True
        photo = photo.with_values(np.pad(photo.values, ((top, bottom), (left, right), (0, 0))))
        fill(photo, known, keep=old)
        return photo

    def weights() -> Floats:
        whole = np.ones(box.size[::-1], np.float32)
        part = old.within(box)
        for strip in part.strips() if part else ():
            inner = mask.weights(start.size, strip.moved(-left, -top)) if mask else 0
            whole[strip.moved(-box.left, -box.top).slices] = inner
        return softened(whole, edge)

    paint = SamplingPass(setup, working, strength)
    repaint = RepaintMask(paint, box, weights, match_colours=True, fills_gaps=is_cut_out)
    filled = replace(request, strength=strength, only_masked=only_masked, mask_blur=edge)
    notices = part_notices(setup, working)
    notices += start.notices(start.size, keep_alpha=not is_sketch) + _stays_grey(start)
    if is_cut_out:
        notices.append(f"The transparent parts of {start.file.name} are painted with the margins.")
    return finished(setup, filled, widened, [repaint], size, notices, source=start)


def _around_margins(old: Box, whole: Box) -> Box:
    """The one new strip, or the whole where there are several."""
    strips = [
        whole._replace(right=old.left),
        whole._replace(bottom=old.top),
        whole._replace(left=old.right),
        whole._replace(top=old.bottom),
    ]
    added = [strip for strip in strips if all(strip.size)]
    return added[0] if len(added) == 1 else whole


def face_detail(setup: Setup) -> Workflow:
    assert setup.request.image is not None
    start = open_source(setup.request.image)
    size = setup.request.size or start.size
    notices = start.notices(size, keep_alpha=True)
    photo = partial(start.photo, size)
    return finished(setup, setup.request, photo, [], size, notices, source=start)


def upscale(request: Request, models: ModelCache) -> Workflow:
    assert request.image is not None
    start, tools, notices = open_source(request.image), Tools(request), []
    upscaler = tools.upscaler()
    if request.upscaler is None:
        upscaler, choice = tools.usual_upscaler()
        notices.append(choice)
    scale = request.scale or (upscaler.scale if upscaler else _LANCZOS_SCALE)
    if request.scale is None and max(start.size) * scale > MAX_RESULT_SIDE:
        usual, scale = scale, math.floor(100 * MAX_RESULT_SIDE / max(start.size)) / 100
        notices.append(
            f"The scale is {scale:g} and not {usual:g}, to stay within {MAX_RESULT_SIDE} pixels."
        )
    size = scaled(start.size, scale)
    refuse_growth_past_limit("scale", start.size, size, MAX_RESULT_SIDE)
    request = replace(request, scale=scale, upscaler=upscaler.path if upscaler else LANCZOS)
    notices += start.notices(start.size, keep_alpha=True)
    repeats = start.repeats

    operations: list[Operation] = [Enlarge(upscaler, start.size, size, repeats=repeats)]
    if not request.uses_model:
        return Workflow(
            request=request,
            start=partial(load_photo, start.file),
            source=start,
            operations=operations,
            size=size,
            notices=notices,
        )
    setup = set_up(request, models)
    if request.redraw:
        operations.append(RedrawTiles(setup, size, request.redraw, repeats=repeats))
    return finished(setup, setup.request, start.photo, operations, size, notices, source=start)


class _ShowMap(Operation):
    def __init__(self, made: MakeMap, size: Size) -> None:
        self._made, self._size = made, size

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        yield from job.begin("map")
        return Photo(self._made.whole(self._size))


def control_map(request: Request, index: int) -> Workflow:
    made = MakeMap(request.controls[index], Tools(request))
    made.steer(Path(request.controls[index].file).stem)
    size = made.source.size
    if size[0] * size[1] > _LARGEST_MAP:
        size = with_area(size, _LARGEST_MAP, 1)
    return Workflow(
        request=request,
        preparations=[made],
        start=lambda: blank(size),
        operations=[_ShowMap(made, size)],
        size=size,
        is_recorded=False,
    )


def finished(
    setup: Setup,
    request: Request,
    start: Callable[[], Photo],
    operations: Sequence[Operation],
    size: Size,
    notices: Sequence[str] = (),
    *,
    source: InputPicture | None,
) -> Workflow:
    """The operations after the model's preparations, and face repair last if it is asked for."""
    if request.fix_faces:
        operations = [*operations, RepairFaces(setup, setup.tools.detector(), size)]
    maps = (each.map for each in setup.controls if each.is_spatial)
    crops = [notice for each in maps for notice in each.crop_notices(size)]
    crops += setup.regions.notices(size) if setup.regions else ()
    return Workflow(
        request=request,
        setup=setup,
        preparations=setup.preparations,
        start=start,
        source=source,
        operations=operations,
        size=size,
        notices=[*setup.notices, *notices, *crops],
    )
