"""Selecting an object or a subject. It runs beside jobs, and leaves their model loaded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from calotype.errors import InputError, OptionName
from calotype.events import DeviceInfo, Forecast, MemoryUse
from calotype.images import Photo, load_photo_with_notices
from calotype.images.pixels import Size, size_of
from calotype.images.selection import Selection, cut_out
from calotype.library import examine, resolve, tools
from calotype.models.tools.selectors import (
    ObjectModel,
    SubjectModel,
    open_object_model,
    open_subject_model,
    stretched,
)
from calotype.request import Request, rules
from calotype.request.marks import Marks
from calotype.request.picture_data import located
from calotype.runtime import JobPlan, Runtime, Stage
from calotype.system.arrays import Bytes, Floats
from calotype.system.tasks import cancellation, check_cancelled

_ONE_POINT = Marks(at=((0, 0),))


@dataclass(frozen=True, eq=False)
class EncodedPicture:
    """All that a click needs. It lives in RAM, so it outlasts any job."""

    model: ObjectModel
    size: Size
    square: Bytes = field(repr=False)
    features: Mapping[str, Floats] = field(repr=False)


class Selector:
    """An engine's `selector`. `machine` is any request, of which `rules.OF_DEVICE` count.

    Each method may be called from any thread, and is stopped through `cancellable`.
    """

    def __init__(
        self, turn: AbstractContextManager[Any], make_room: Callable[[int | None], None]
    ) -> None:
        """`make_room` has the engine give back its memory, if it holds more than so many bytes."""
        self._turn, self._make_room = turn, make_room
        self._options: dict[str, Any] = {}
        self._runtime: Runtime | None = None
        self._plan: JobPlan | None = None
        self._last: EncodedPicture | None = None

    def forecast(self, machine: Request, network: Path, marks: Marks) -> Forecast:
        model = _opened(network, marks)
        with self._turn:
            return self._open(machine).plan(_stages(model, marks)).forecast

    def device(self, machine: Request) -> DeviceInfo:
        with self._turn:
            return self._open(machine).info

    def encode(self, machine: Request, network: Path, pixels: Bytes) -> EncodedPicture:
        """The slow part of selecting objects. The last picture is not encoded again."""
        model, last = open_object_model(network), self._last
        square = stretched(pixels, model.side)
        if last and last.model is model and np.array_equal(last.square, square):
            return replace(last, size=size_of(pixels))
        with self._working(machine, _stages(model, _ONE_POINT)) as runtime:
            features = model.encode(runtime.run, square)
        self._last = EncodedPicture(model, size_of(pixels), square.copy(), features)
        return self._last

    def objects(
        self,
        machine: Request,
        picture: EncodedPicture,
        marks: Marks,
        previous: Selection | None = None,
    ) -> list[Selection]:
        """The likeliest first. `previous` is what the marks refine."""
        marks.check_within(picture.size, "the picture")
        with self._working(machine, _stages(picture.model, marks)) as runtime:
            return picture.model.select(
                runtime.run, picture.features, picture.size, marks, previous
            )

    def subject(self, machine: Request, network: Path, pixels: Bytes) -> Selection:
        model = open_subject_model(network)
        square = stretched(pixels, model.side)
        with self._working(machine, _stages(model, Marks())) as runtime:
            return model.select(runtime.run, square)

    def notices(self) -> list[str]:
        """Why the device was chosen, and what it has recovered from since the last call."""
        if (runtime := self._runtime) is None:  # not in its turn, which may wait for a job's step
            return []
        incidents, runtime.incidents = runtime.incidents, []
        return [*runtime.notices, *incidents]

    @property
    def peak_bytes(self) -> int:
        return self._runtime.peak_bytes if self._runtime else 0

    def counted_in(self, use: MemoryUse) -> MemoryUse:
        """The engine's use, which takes the selector's for another program's."""
        if (runtime := self._runtime) is None or self._plan is None:
            return use
        own = runtime.usage()
        return replace(
            own,
            weights=own.weights + use.weights,
            working=own.working + use.working,
            staging=own.staging + use.staging,
            other_programs=max(own.other_programs - use.device, 0),
        )

    def unload(self) -> None:
        """Frees its memory on the device."""
        with self._turn:
            if self._runtime and self._plan:
                self._runtime.unload()
            self._plan = None

    def close(self) -> None:
        with self._turn:
            if self._runtime:
                self._runtime.close()
            self._runtime = self._plan = self._last = None

    def _open(self, machine: Request) -> Runtime:
        options = rules.values_of(machine, rules.OF_DEVICE)
        if self._runtime is None or options != self._options:
            self.close()
            self._runtime, self._options = Runtime(**options), options
        return self._runtime

    @contextmanager
    def _working(self, machine: Request, stages: tuple[Stage, ...]) -> Iterator[Runtime]:
        """The plan lasts from click to click, and with it the features on the device."""
        with self._turn, np.errstate(all="ignore"):
            check_cancelled()
            runtime, self._cancelled = self._open(machine), cancellation()
            if self._plan is None or self._plan.stages != stages:
                self._plan, plan = None, runtime.plan(stages)
                if plan.forecast.verdict != "fits" or any(each.tiled for each in plan.plans):
                    self._make_room(0)
                    plan = runtime.plan(stages)
                self._make_room(machine.memory and machine.memory - plan.forecast.peak_bytes)
                runtime.begin(plan, lambda: self._cancelled())
                self._plan = plan
            yield runtime


def _opened(network: Path, marks: Marks) -> ObjectModel | SubjectModel:
    return open_object_model(network) if marks else open_subject_model(network)


def _stages(model: ObjectModel | SubjectModel, marks: Marks) -> tuple[Stage, ...]:
    stage = partial(Stage, advice="")  # these networks see every picture at one size
    if isinstance(model, SubjectModel):
        return (stage("select", (model.graph,)),)
    return stage("encode", (model.encoder,)), stage("select", (model.decoder(marks),))


class SelectJob:
    """One selection in the request's `image`. Making it finds every fault that needs no network."""

    def __init__(self, selector: Selector, request: Request, marks: Marks) -> None:
        assert request.image is not None
        self._selector, self._request, self._marks = selector, request, marks
        self._file = located(request.image)
        self.photo, self.notices = load_photo_with_notices(self._file)
        marks.check_within(self.photo.size, self._file.name)
        self.model = _opened(self._network, marks)

    @cached_property
    def _network(self) -> Path:
        if not self._request.parts:
            if self._marks:
                return tools.present(tools.selector(), "Selecting an object")
            return tools.present(tools.background_remover(), "Finding the subject")
        path = resolve(self._request.parts[0])
        kind, either = examine(path).kind, (OptionName("at"), " or ", OptionName("box"))
        if kind == "selector" and not self._marks:
            raise InputError(f"{path.name} selects what is pointed at. Give ", *either, ".")
        if kind == "background-remover" and self._marks:
            raise InputError(f"{path.name} finds the subject, and takes no ", *either, ".")
        return path

    def forecast(self) -> Forecast:
        forecast = self._selector.forecast(self._request, self._network, self._marks)
        values = self.photo.values  # it, its sRGB copy, the mask and the cut-out
        pictures = 2 * values.nbytes + values[..., 0].size * (5 + values.itemsize)
        return replace(forecast, picture_bytes=pictures)

    def run(self, *, cut: bool) -> Photo:
        """The mask, or the picture with that as its alpha."""
        selector, request, pixels = self._selector, self._request, self.photo.srgb()
        if self._marks:
            encoded = selector.encode(request, self._network, pixels)
            found = selector.objects(request, encoded, self._marks)[0]
        else:
            found = selector.subject(request, self._network, pixels)
        self.notices += selector.notices()
        if found.is_empty:
            self.notices.append(f"Nothing was found to select in {self._file.name}.")
        mask = found.mask(self.photo)
        return cut_out(self.photo, mask) if cut else Photo(mask[..., None])
