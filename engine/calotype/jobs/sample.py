"""One pass through the model at one size: encode, denoise, decode."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from calotype.images import Photo
from calotype.images.blend import Box
from calotype.images.pixels import Size, on_white, resized, to_floats
from calotype.jobs.context import Decode, Encode, Events, JobContext, Operation
from calotype.jobs.denoise import EncodeControls, SamplerLoop, Start
from calotype.jobs.setup import Setup
from calotype.models.base import ExtraConditioning
from calotype.request import LANCZOS
from calotype.runtime import Stage
from calotype.sampling.resize import resize
from calotype.system.arrays import Bytes, Floats


@dataclass(frozen=True, eq=False)
class Patch:
    """A part of a picture, or all of it, to be painted over."""

    pixels: Bytes
    mask: Floats | None  # [height, width]; 1 is repainted
    box: Box  # where it lies in the picture, which decides the part of each control's map
    frame: Size  # the picture's size


class SamplingPass(Operation):
    """With no strength it paints from nothing. `prefix` begins its stages' names."""

    def __init__(
        self,
        setup: Setup,
        size: Size,
        strength: float | None,
        prefix: str = "",
        *,
        steps: int | None = None,
        after: "SamplingPass | None" = None,  # the first pass, where this one is the hires fix
    ) -> None:
        request, model = setup.request, setup.model
        self.size, self._setup, self._strength = size, setup, strength
        self._encode = Encode(f"{prefix}encode", request, model, size)
        steps = steps or request.steps or model.defaults.steps
        self._controls = EncodeControls(f"{prefix}control", setup.controls, size)
        before = after._denoise.edit_steps if after else 0
        self._denoise: SamplerLoop = SamplerLoop(
            f"{prefix}denoise", setup, size, steps, strength, before, self._controls, bool(after)
        )
        self._filter = request.hires_filter if after else None
        self._latent_of = after if request.hires_latent else None
        self._hands_on = False  # its latent, which it then does not decode
        self._latent: Floats | None = None
        if self._latent_of:
            self._latent_of._hands_on = True
        if not prefix:  # a later pass may well be too short for a control
            self.notices = self._controls.idle_notices(
                list(map(self._denoise.control_strengths, range(self.steps)))
            )
        self._decode = Decode(f"{prefix}decode", request, model, size)
        self._last_start: tuple[Hashable, Start] | None = None

    @property
    def steps(self) -> int:
        return self._denoise.steps

    @property
    def work(self) -> float:
        return self._denoise.work

    @property
    def may_batch(self) -> bool:
        return bool(self._denoise.groups)

    def together(self, job: JobContext) -> int:
        return self._denoise.together(job)

    def stages(self) -> list[Stage]:
        encodes = (
            self._strength is not None and not self._latent_of
        ) or self._setup.model.inpainting
        stages = [self._encode.stage] if encodes else []
        stages += [*self._controls.stages(), self._denoise.stage] if self.steps else []
        return stages if self._hands_on else [*stages, self._decode.stage]

    def run(self, job: JobContext, photo: Photo) -> Events[Photo]:
        whole = Patch(photo.srgb(), None, Box(0, 0, *self.size), self.size)
        return Photo(np.require((yield from self.repaint(job, whole)), requirements="W"))

    def repaint(self, job: JobContext, patch: Patch, number: int = 0) -> Events[Bytes]:
        """The result has this pass's size. Patches of other numbers get other noise."""
        start = yield from self._start(job, patch)
        latent = start.latent
        if self.steps or latent is None:
            latent = yield from self._denoise.run(job, start, number)
        if self._hands_on:
            self._latent = latent
            return patch.pixels
        return (yield from self._decode.run(job, latent))

    def _start(self, job: JobContext, patch: Patch) -> Events[Start]:
        """The pictures of a batch mostly begin alike, so the last start is kept."""
        given = patch.pixels if self._setup.model.transparent else on_white(patch.pixels)
        pixels, mask = resized(given, self.size), patch.mask
        key = pixels.tobytes(), None if mask is None else mask.tobytes(), patch.box
        if self._last_start and self._last_start[0] == key and not self._latent_of:
            return self._last_start[1]
        latent = cells = model_mask = masked_latent = None
        cell_size = self._denoise.shape[2], self._denoise.shape[1]
        if self._latent_of:
            assert self._latent_of._latent is not None
            latent = resize(self._latent_of._latent, cell_size, self._filter or "bilinear")
        elif self._filter not in (None, LANCZOS):
            planes = resize(to_floats(given).transpose(2, 0, 1), self.size, str(self._filter))
            latent = yield from self._encode.run(job, planes.transpose(1, 2, 0))
        elif self._strength is not None:
            latent = yield from self._encode.run(job, to_floats(pixels))
        if mask is not None and job.request.decode_all:  # nothing will hide a hard edge
            cells = resize(mask[None], cell_size, "bilinear")
        elif mask is not None:
            cells = self._touched_cells(mask)
        if self._setup.model.inpainting:
            weights = np.ones(pixels.shape[:2], np.float32) if mask is None else mask
            hole = self._hole(weights)
            grey = np.where(hole[..., None], np.float32(0.5), to_floats(pixels))  # as in training
            masked_latent = yield from self._encode.run(job, grey)
            sees_hole = self._setup.model.sees_hole
            model_mask = (
                hole[None].astype(np.float32) if sees_hole else self._touched_cells(weights)
            )
        controls = []
        if self.steps:
            controls = yield from self._controls.run(job, patch.box, patch.frame, mask)
        references = tuple(self._setup.references.latents)
        extra = ExtraConditioning(job.request.guidance, references, model_mask, masked_latent)
        regions = self._setup.regions
        shares = regions.shares(patch.box, patch.frame, cell_size) if regions else None
        self._last_start = key, Start(extra, controls, latent, cells, shares)
        return self._last_start[1]

    def _touched_cells(self, mask: Floats) -> Floats:
        """[1, height, width]: 1 in each latent cell that holds any of the mask."""
        _, height, width = self._denoise.shape
        cells = Image.fromarray(mask).resize((width, height), Image.Resampling.BOX)
        return (np.asarray(cells) > 0).astype(np.float32)[None]

    def _hole(self, mask: Floats) -> NDArray[np.bool_]:
        """What an inpainting model is not shown. One that knows only this must find it in a faint
        or thin mask too."""
        scaled = np.asarray(Image.fromarray(mask).resize(self.size, Image.Resampling.BILINEAR))
        peak = float(scaled.max()) if self._setup.model.sees_hole else 1.0
        return scaled >= (peak or 1.0) / 2
