"""Encodes the prompts, and the references that an editing prompt speaks of."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from calotype.errors import InputError
from calotype.events import Event
from calotype.images import load_image
from calotype.images.pixels import Size, on_white, resized, same_shape, to_floats
from calotype.jobs.context import Encode, JobContext, Preparation
from calotype.jobs.controls import MakeMap
from calotype.jobs.inputs import InputPicture, open_source
from calotype.library.model_cache import PreparedModel
from calotype.models.base import Conditioning, Model, Run, TextStage, VisionConditioned
from calotype.models.sizes import at_own_area, is_small
from calotype.models.text.flow_text import text_key
from calotype.prompts import prompt_at_steps
from calotype.prompts.tags import Prompts
from calotype.request import Control, Request
from calotype.runtime import Stage
from calotype.system.arrays import Bytes, Floats

_REFERENCE_AREA = 1024 * 1024
_LONGEST_LONE_SIDE = 4096
_MOST_STRETCH = 0.08  # half the widest step between a model's shapes
_NOUNS = {"none": "composition", "canny": "edge map", "depth": "depth map"}
MAX_TEXTS = 64


@dataclass(frozen=True)
class Reference:
    """A picture to edit. Unless its model says otherwise, it is taken as FLUX.2 was shown them: at
    most a megapixel, its edges trimmed."""

    source: InputPicture
    model: Model
    map: MakeMap | None = None  # where the model is shown the picture's map
    sizes: Sequence[Size] = ()  # those that the model was trained on, if only some
    is_lone: bool = False

    @property
    def own_size(self) -> Size:
        return self.source.size

    @property
    def size(self) -> Size:
        width, height = (side - side % self.model.size_multiple for side in self._scaled)
        return width, height

    @property
    def _scaled(self) -> Size:
        if isinstance(self.model, VisionConditioned):
            return self.model.reference_size(self.own_size)
        if self.sizes:
            shape = self.own_size[0] / self.own_size[1]
            nearest = min(self.sizes, key=lambda size: abs(size[0] / size[1] - shape))
            if same_shape(nearest, self.own_size, _MOST_STRETCH):
                return nearest
            return at_own_area(self.model, self.own_size)
        pixels, least = math.prod(self.own_size), self.model.size_multiple
        scale = min(1, math.sqrt(_REFERENCE_AREA / pixels))
        if self.is_lone and (area := self.model.lone_reference_side**2) > _REFERENCE_AREA:
            scale = min(1, math.sqrt(area / pixels), _LONGEST_LONE_SIDE / max(self.own_size))
        width, height = (max(int(side * scale), least) for side in self.own_size)
        return width, height

    @cached_property
    def pixels(self) -> Bytes:
        width, height = self.size
        left, top = (side % self.model.size_multiple // 2 for side in self._scaled)
        return self._whole(self._scaled)[top : top + height, left : left + width]

    def on_white(self, size: Size) -> Bytes:
        return on_white(self.pixels if size == self.size else self._whole(size))

    def _whole(self, size: Size) -> Bytes:
        if self.map:
            return self.map.whole(size)
        picture = load_image(self.source.file, keep_alpha=self.model.transparent, needed=size)
        return resized(picture.pixels, size)


class EncodeReferences(Preparation):
    """`shown` are the controls whose maps are further references."""

    def __init__(
        self, request: Request, model: Model, shown: Sequence[tuple[Control, MakeMap]]
    ) -> None:
        sources = list(map(open_source, request.references))
        is_small_job = request.size is not None and is_small(model, request.size)
        sizes = () if is_small_job else model.reference_sizes
        is_lone = len(sources) == 1 and not shown
        self.pictures = [Reference(source, model, None, sizes, is_lone) for source in sources]
        self.pictures += [Reference(made.source, model, made, sizes) for _, made in shown]
        numbered = enumerate((control for control, _ in shown), len(sources))
        self.asking = "".join(_asking_for(control, model, index) for index, control in numbered)
        self.shapes = tuple(model.latent_shape(*each.size) for each in self.pictures)
        self.notices = [
            notice
            for source in sources
            for notice in source.notices(source.size, keep_alpha=model.transparent)
        ]
        if self.asking:
            self.notices.append(f"The prompt is preceded by: {self.asking.strip()}")
        if any((control.strength, control.start, control.end) != (1, 0, 1) for control, _ in shown):
            self.notices.append(
                "A map that is passed as a reference has no strength, start or end."
            )
        self.latents: list[Floats] = []
        self._encoders = [Encode("encode", request, model, each.size) for each in self.pictures]

    def stages(self) -> list[Stage]:
        return [encoder.stage for encoder in self._encoders]

    def prepare(self, job: JobContext) -> Iterator[Event]:
        for picture, encoder in zip(self.pictures, self._encoders, strict=True):
            self.latents.append((yield from encoder.run(job, to_floats(picture.pixels))))


def _asking_for(control: Control, model: Model, index: int) -> str:
    kind = control.type or control.map
    name = model.reference_name.format(index=index, number=index + 1)
    return f"Match the {_NOUNS.get(kind, kind)} in {name}. "


def _with_zero_negative(text: TextStage) -> TextStage:
    def encode(run: Run) -> Conditioning:
        encoded = dict(text.encode(run))
        for name, values in encoded.items():
            if name == text_key(1):
                encoded[name] = np.zeros_like(values)
            elif name in ("context", "pooled"):  # which have a row for each prompt
                encoded[name] = np.stack([values[0], np.zeros_like(values[1])])
        return encoded

    return replace(text, key=(text.key, "zeroed"), encode=encode)


class EncodeText(Preparation):
    """Edits such as `[a:b:0.5]` give a pass several texts. It encodes those asked for."""

    def __init__(
        self, request: Request, prepared: PreparedModel, references: Sequence[Reference]
    ) -> None:
        self._request, self._prepared = request, prepared
        self._seen = references if isinstance(prepared.applied.model, VisionConditioned) else ()
        self._like = request.conventions
        if request.weight_norm is False:
            self._like = replace(self._like, weight_norm=False)
        self.texts: dict[Prompts, TextStage] = {}
        self.encoded: dict[Prompts, Conditioning] = {}

    def for_pass(self, steps: int, steps_before: int = 0, *, guided: bool = True) -> list[Prompts]:
        """The prompts of each step. A pass that is not `guided` has no negative one."""
        at_steps = self._at_steps(steps, steps_before)
        if not guided:
            at_steps = [prompts._replace(negative=None) for prompts in at_steps]
        wanted = dict.fromkeys([*self.texts, *(part for each in at_steps for part in each.parts)])
        if len(wanted) > MAX_TEXTS:
            raise InputError(f"The edits in the prompts make over {MAX_TEXTS} texts. Use fewer.")
        self.texts = {prompts: self.texts.get(prompts) or self._text(prompts) for prompts in wanted}
        return at_steps

    @property
    def token_counts(self) -> tuple[int, ...]:
        """Of the longest text of each prompt."""
        variants = list(dict.fromkeys(self._at_steps(self._request.steps or 1, 0)))[:MAX_TEXTS]
        counts = (self._text(prompts.parts[0]).token_counts for prompts in variants)
        return tuple(map(max, zip(*counts, strict=True)))

    def _at_steps(self, steps: int, steps_before: int) -> list[Prompts]:
        prompts = self._prepared.prompts
        if not self._prepared.applied.model.clip_syntax or self._like.syntax != "a1111":
            return [prompts] * steps
        at_steps = partial(prompt_at_steps, steps=steps, steps_before=steps_before)
        plain = [Prompts(*texts) for texts in zip(*map(at_steps, prompts.batch), strict=True)]
        regions = list(map(at_steps, prompts.regions))
        return [
            each._replace(regions=tuple(texts[step] for texts in regions))
            for step, each in enumerate(plain)
        ]

    def _text(self, prompts: Prompts) -> TextStage:
        model, embeddings = self._prepared.applied.model, tuple(self._prepared.embeddings.values())
        is_zeroed = self._request.zero_negative and prompts.negative is not None
        batch = (prompts.positive,) * 2 if is_zeroed else prompts.batch  # so, zeros of its length
        if isinstance(model, VisionConditioned):
            text = model.text_with(batch, self._seen, self._like)
        else:
            text = model.text(batch, self._request.clip_skip, embeddings, self._like)
        return _with_zero_negative(text) if is_zeroed else text

    def stages(self) -> list[Stage]:
        graphs = dict.fromkeys(graph for text in self.texts.values() for graph in text.graphs)
        on_cpu = self._request.text_on_cpu
        return [Stage("text", tuple(graphs), on_cpu=on_cpu, advice="")] if graphs else []

    def prepare(self, job: JobContext) -> Iterator[Event]:
        seen = tuple(hashlib.sha256(each.pixels.tobytes()).digest() for each in self._seen)
        for prompts, text in self.texts.items():
            weighting = self._like.weighting, self._like.weight_norm
            applied = self._prepared.applied.text_key
            key = (text.key, weighting, seen, applied, self._request.text_on_cpu)
            if (conditioning := job.encodings.get(key)) is None:
                yield from job.load(*self.stages())
                with job.timed():
                    conditioning = job.encodings[key] = text.encode(job.run)
                yield job.memory()
            self.encoded[prompts] = conditioning
