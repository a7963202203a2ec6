"""Everything that decides a picture, checked as far as it can be without opening a file."""

import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from calotype.errors import InputError, Message, Notice, OptionName, Remedy
from calotype.request.conventions import CONVENTIONS, Conventions
from calotype.request.items import (
    CONTROL,
    LORA,
    PICTURE,
    PROMPT,
    REGION,
    SHARE,
    Control,
    Lora,
    Region,
)
from calotype.request.options import (
    ByteCount,
    Choice,
    DeviceChoice,
    File,
    Given,
    NamedFile,
    Number,
    Row,
    Seed,
    Several,
    Sigmas,
    Switch,
    Whole,
    declared,
    option,
)
from calotype.request.picture_data import PictureData
from calotype.request.sampler_names import (
    SAMPLERS,
    SCHEDULES,
    sampler_name,
    sampling_named,
    schedule_name,
)
from calotype.request.style import MAX_STYLES, STYLE, Style
from calotype.system.files import expanded

MIN_SIDE = 16
MAX_SIDE = 8192  # of what a model paints at once
MAX_RESULT_SIDE = 16_384  # of a picture that is enlarged or extended
MAX_SEED = 2**64 - 1
MAX_LORAS = 64
MAX_PARTS = 16
MAX_CONTROLS = 8
MAX_REGIONS = 8
LANCZOS = "lanczos"  # in place of an upscaler
FORMAT_VERSION = 3

JobKind = Literal[
    "text-to-image", "image-to-image", "inpaint", "outpaint", "face-detail", "upscale"
]

_SWITCH = Switch()
_SEED = Seed(0, MAX_SEED)
_MARGIN = Whole(0, MAX_SIDE)
_SIDE = Whole(MIN_SIDE, MAX_SIDE)
_STEPS = Whole(1, 1000)
_BYTES = ByteCount(1, 2**50)
_CFG = Number(0, 100)
_RNG = Choice("cpu", "cuda")
_SAMPLER = Choice(*SAMPLERS, labels=SAMPLERS, respell=sampler_name)
_SCHEDULE = Choice(*SCHEDULES, labels=SCHEDULES, respell=schedule_name)
_LIKE = Choice(
    *CONVENTIONS,
    labels={name: each.title for name, each in CONVENTIONS.items()},
    respell=lambda name: {"forge": "a1111", "comfy": "comfyui"}.get(name.lower(), name.lower()),
)
_FILTERS = (
    *(LANCZOS, "nearest", "nearest-exact", "bilinear", "bicubic", "bicubic-antialiased"),
    *("area", "bislerp"),
)


class _Unchosen(str):
    """A default that `like` may replace."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """One job. Fields mirror the options of `calotype generate`; None means the model's default."""

    # fmt: off
    prompt: str = option("", PROMPT, "picture", "the prompt", scope="picture")
    negative: str = option(
        "", PROMPT, "picture", "the negative prompt", "what to avoid; needs a CFG above 1",
        scope="picture")
    styles: tuple[Style, ...] = option(
        (), Several(STYLE, MAX_STYLES), "picture", "styles",
        "one that `calotype styles` lists, none, or a template with {prompt}", scope="picture")
    write_prompt: bool = option(
        False, _SWITCH, "picture", "prompt writing",
        "have a language model turn the prompt into a full one, for each picture", scope="job")
    writer: str | Path | None = option(
        None, File("part"), "picture", "the writer",
        "the language model; default: the model's own text encoder, or one from the library",
        needs=("write_prompt",), scope="job")
    idea: str = option(  # what the prompt was written from; only for the record
        "", PROMPT, "picture", "the idea", reset_by=("prompt",), scope="job")

    model: str | Path | None = option(
        None, File("model"), "model", "the model",
        "default: the built-in demo, which knows only landscapes")
    parts: tuple[str | Path, ...] = option(
        (), Several(File("part"), MAX_PARTS), "model", "model parts", "a text encoder or VAE",
        reset_by=("model",))
    loras: tuple[Lora, ...] = option(
        (), Several(LORA, MAX_LORAS), "model", "LoRAs",
        "or write <lora:name:0.8> in the prompt")
    prediction: Literal["epsilon", "v"] | None = option(
        None, Choice("epsilon", "v"), "model", "the prediction type", "override what the file says",
        reset_by=("model",))
    zero_terminal_snr: bool | None = option(
        None, _SWITCH, "model", "zero-terminal SNR", "override what the file says",
        reset_by=("model",))
    precision: Literal["auto", "exact", "fast"] = option(
        "auto", Choice("auto", "exact", "fast"), "model", "precision",
        "auto allows short f16 sums, and 8-bit matmuls for coarse weights; fast, for all weights")

    size: tuple[int, int] | None = option(
        None, Row("a width and a height", width=_SIDE, height=_SIDE), "picture", "the size",
        "such as 768x512")
    steps: int | None = option(
        None, _STEPS, "picture", "steps", "denoising steps", reset_by=("sigmas",))
    cfg: float | None = option(
        None, _CFG, "picture", "CFG", "how strongly to follow the prompt; 1 is off")
    guidance: float | None = option(
        None, Number(0, 100), "picture", "guidance", "distilled guidance, for FLUX's dev models")
    sampler: str | None = option(
        None, _SAMPLER, "picture", "the sampler", ", ".join(SAMPLERS))
    schedule: str | None = option(
        None, _SCHEDULE, "picture", "the schedule", ", ".join(SCHEDULES), reset_by=("sigmas",))
    sigmas: tuple[float, ...] | None = option(
        None, Sigmas(), "picture", "the noise levels", "in place of the steps and the schedule",
        reset_by=("steps", "schedule"))
    shift: float | None = option(
        None, Number(0.01, 1000), "picture", "the shift",
        "of a flow model's schedule; a higher one lingers at high noise")
    cfg_norm: bool | None = option(
        None, _SWITCH, "picture", "CFG norm", "keep guidance from lengthening each position's step")
    cfg_rescale: float = option(
        0.0, SHARE, "picture", "CFG rescale", "tames a high CFG; 0.7 suits v-prediction models")
    step_cache: float = option(
        0.0, Number(0, 2), "picture", "the step cache",
        "skip steps that would change little; 0 is off and 0.2 is usual")
    seed: int | None = option(
        None, _SEED, "picture", "the seed",
        "default: random; each further picture adds 1", scope="job")
    variation: tuple[int, float] | None = option(
        None, Row("a seed and an amount", seed=_SEED, amount=SHARE), "picture", "the variation",
        "mix in this much of another seed's noise", scope="job")
    rng: Literal["cpu", "cuda"] = option(
        _Unchosen("cpu"), _RNG, "picture", "the noise source",
        "cpu (default) draws as diffusers and ComfyUI do, cuda as A1111",
        reset_by=("like",), scope="picture")
    like: Literal["calotype", "a1111", "comfyui"] = option(
        "calotype", _LIKE, "picture", "the conventions",
        "calotype, a1111 or comfyui: whose noise, weights and steps; --from sets it",
        scope="picture")
    step_rng: Literal["cpu", "cuda"] | None = option(
        None, _RNG, "picture", "the steps' noise source",
        "a new generator for the noise that a sampler adds", reset_by=("like",), scope="picture")
    seed_delta: int = option(
        0, Whole(0, MAX_SEED), "picture", "ENSD",
        "added to the seed of the noise that a sampler adds", reset_by=("like",), scope="picture")
    brownian: bool | None = option(
        None, _SWITCH, "picture", "the Brownian tree",
        "the DPM++ SDE samplers draw from one, as in ComfyUI and A1111",
        reset_by=("like",), scope="picture")
    weight_norm: bool | None = option(
        None, _SWITCH, "picture", "the weights' norm",
        "restore a weighted prompt's mean; on by default", reset_by=("like",), scope="picture")
    zero_negative: bool = option(
        False, _SWITCH, "picture", "the zeroed negative", "zeros in place of a negative prompt",
        reset_by=("like", "negative"), scope="picture")
    clip_skip: int | None = option(
        None, Whole(1, 12), "picture", "clip skip", "2 uses CLIP's next-to-last layer")
    fast_decode: bool = option(
        False, _SWITCH, "picture", "fast decoding",
        "decode with the tiny autoencoder: quicker and less exact",
        reset_by=("model",), scope="picture")
    fast_encode: bool = option(
        False, _SWITCH, "picture", "fast encoding",
        "encode given pictures with the tiny autoencoder", reset_by=("model",), scope="picture")
    seamless: bool = option(
        False, _SWITCH, "picture", "seamless", "make a texture that repeats without a seam",
        excludes=("only_masked", "extend", "upscale"))

    image: str | Path | PictureData | None = option(
        None, PICTURE, "start", "the start image", "the picture to redraw")
    strength: float | None = option(
        None, SHARE, "start", "strength", "0 keeps, 1 replaces; default 0.75 (inpainting: 1)",
        needs=("image",))
    mask: str | Path | PictureData | None = option(
        None, PICTURE, "start", "the mask", "white is repainted, and black stays exact",
        needs=("image",))
    only_masked: bool | None = option(
        None, _SWITCH, "start", "only the masked part",
        "repaint just that part, at the model's own resolution; the default for a large picture",
        needs=("mask", "extend"))
    mask_blur: int | None = option(
        None, Whole(0, 256), "start", "the soft edge",
        "its width around the mask; default 8 for the masked part alone or a new edge, else 0",
        needs=("mask", "extend"))
    decode_all: bool = option(
        False, _SWITCH, "start", "decoding all of it",
        "keep the decoder's pixels outside the mask too, as ComfyUI does",
        needs=("mask",), excludes=("only_masked", "extend"), reset_by=("like",))
    extend: tuple[int, int, int, int] | None = option(
        None, Row("four margins", left=_MARGIN, top=_MARGIN, right=_MARGIN, bottom=_MARGIN),
        "start", "extending", "add this many pixels at each edge, and paint them", needs=("image",))
    references: tuple[str | Path | PictureData, ...] = option(
        (), Several(PICTURE, 10), "start", "pictures to edit",
        "a picture for a model that edits by instruction")
    controls: tuple[Control, ...] = option(
        (), Several(CONTROL, MAX_CONTROLS), "start", "controls",
        "a ControlNet or IP-Adapter and its picture, then any of map=none|canny|depth, type=T, "
        "strength=X, start=X, end=X, and Canny's thresholds low=100 and high=200")
    regions: tuple[Region, ...] = option(
        (), Several(REGION, MAX_REGIONS), "start", "regions",
        "a mask, white for an area, and that area's own prompt", scope="picture")

    hires: float | None = option(
        None, Number(1, 8), "finish", "the high-resolution scale",
        "enlarge, then add detail in a second pass", excludes=("mask", "extend", "upscale"))
    hires_strength: float = option(
        0.5, SHARE, "finish", "the second pass's strength",
        "how much that pass redraws; default 0.5", tunes="hires")
    hires_steps: int | None = option(
        None, _STEPS, "finish", "the second pass's steps",
        "its steps, before the strength is applied", tunes="hires", scope="model")
    hires_latent: bool = option(
        False, _SWITCH, "finish", "enlarging the latent",
        "enlarge the latent, not the pixels; needs a strength of 0.5 or more",
        tunes="hires", excludes=("upscaler",))
    hires_filter: str | None = option(
        None, Choice(*_FILTERS), "finish", "the second pass's filter",
        f"{', '.join(_FILTERS)}; default: lanczos, and bilinear for a latent", tunes="hires")
    hires_seed: int | None = option(
        None, _SEED, "finish", "the second pass's seed", "default: the first's", tunes="hires")
    hires_sampler: str | None = option(
        None, _SAMPLER, "finish", "the second pass's sampler", "default: the first's",
        tunes="hires", scope="model")
    hires_schedule: str | None = option(
        None, _SCHEDULE, "finish", "the second pass's schedule", "default: the first's",
        tunes="hires", scope="model")
    hires_cfg: float | None = option(
        None, _CFG, "finish", "the second pass's CFG", "default: the first's",
        tunes="hires", scope="model")
    upscaler: str | Path | None = option(
        None, File("upscaler", built_in=(LANCZOS,)), "finish", "the upscaler",
        f"what enlarges the picture: a file, a name or {LANCZOS}", needs=("hires", "upscale"))
    fix_faces: bool = option(False, _SWITCH, "finish", "face repair", "redraw each face")
    face_strength: float = option(
        0.4, SHARE, "finish", "face repair's strength", "how much it redraws; default 0.4",
        tunes="fix_faces")

    upscale: bool = option(
        False, _SWITCH, "upscale", "upscaling",
        needs=("image",), excludes=("mask", "extend", "strength", "size"))
    scale: float | None = option(
        None, Number(0.1, 16), "upscale", "the scale", "default: the upscaler's own, or else 2",
        needs=("upscale",))
    redraw: float | None = option(
        None, SHARE, "upscale", "redrawing",
        "add detail with the model, tile by tile; 0.2 to 0.4 is usual", needs=("upscale",))

    count: int = option(
        1, Whole(1, 10_000), "machine", "the count", "how many pictures", scope="job")
    device: Literal["auto", "cpu", "gpu"] | int = option(
        "auto", DeviceChoice(), "machine", "the device", "where the job runs")
    kernels: Literal["auto", "matrix", "portable"] = option(
        "auto", Choice("auto", "matrix", "portable"), "machine", "kernels",
        "portable does without the GPU's matrix units")
    memory: int | None = option(
        None, _BYTES, "machine", "the memory cap", "the most device memory to use, such as 4GiB")
    max_buffer: int | None = option(
        None, _BYTES, "machine", "the buffer limit", "the largest single buffer")
    vae_tiling: Literal["auto", "on", "off"] = option(
        "auto", Choice("auto", "on", "off"), "machine", "VAE tiling",
        "auto tiles when memory is short; the picture is the same")
    text_on_cpu: bool = option(
        False, _SWITCH, "machine", "text on the CPU", "run the text encoder on the CPU")
    vae_on_cpu: bool = option(
        False, _SWITCH, "machine", "the VAE on the CPU", "run the VAE on the CPU")
    previews: bool = option(False, _SWITCH, "machine", "previews")
    # fmt: on

    def __post_init__(self) -> None:
        self._split_sampler()
        for name, each in OPTIONS.items():
            object.__setattr__(self, name, each.checked(getattr(self, name)))
        if isinstance(self.rng, _Unchosen) and self.rng != self.conventions.rng:
            object.__setattr__(self, "rng", self.conventions.rng)
        for _, refusal in conflicts(vars(self)):
            raise InputError(refusal)

    @property
    def kind(self) -> JobKind:
        if self.upscale:
            return "upscale"
        if self.extend is not None:
            return "outpaint"
        if self.mask is not None:
            return "inpaint"
        if self.fix_faces and self.strength == 0 and self.hires is None:
            return "face-detail"
        return "text-to-image" if self.image is None else "image-to-image"

    @property
    def uses_model(self) -> bool:
        """A picture that is only enlarged needs none."""
        return not self.upscale or bool(self.redraw or self.fix_faces)

    def files(self) -> Iterator[NamedFile]:
        """Every file that it names, also inside its LoRAs and controls."""
        for name, each in _WITH_FILES.items():
            for item in each.items(getattr(self, name)):
                yield from (named for _, named in each.files_of(item))

    def with_files(self, change: Callable[[NamedFile], Given]) -> "Request":
        """The inverse of `files`: each is replaced by what `change` gives for it."""
        options = _WITH_FILES.items()
        return replace(self, **{n: o.with_files(getattr(self, n), change) for n, o in options})

    def picture_paths(self) -> list[Path]:
        """The picture files that it reads."""
        files = (each.file for each in self.files() if each.is_picture)
        return [expanded(file) for file in files if not isinstance(file, PictureData)]

    def _split_sampler(self) -> None:
        """Names such as "DPM++ 2M Karras" give the schedule too."""
        named = sampling_named(self.sampler) if isinstance(self.sampler, str) else None
        if named is None or named.schedule is None:
            return
        if OPTIONS["schedule"].checked(self.schedule) not in (None, named.schedule):
            raise InputError(
                OptionName("sampler"),
                f" {self.sampler!r} includes a schedule, and ",
                OptionName("schedule"),
                " names another.",
            )
        object.__setattr__(self, "sampler", named.sampler)
        object.__setattr__(self, "schedule", named.schedule)

    @property
    def conventions(self) -> Conventions:
        return CONVENTIONS[self.like]

    @property
    def is_guided(self) -> bool:
        """Whether its first pass asks the model about the negative prompt."""
        if self.cfg is None or self.cfg == 1:
            return False
        return self.cfg > 1 or self.conventions.cfg_below_one

    @property
    def uses_negative(self) -> bool:
        return self.is_guided or (self.hires is not None and self.second_pass().is_guided)

    def second_pass(self) -> "Request":
        """With the hires fix's own seed, sampler, schedule and CFG in the first pass's places."""
        own = {n: getattr(self, f"hires_{n}") for n in ("seed", "sampler", "schedule", "cfg")}
        given = {name: value for name, value in own.items() if value is not None}
        return replace(self, sigmas=None if self.hires_schedule else self.sigmas, **given)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which `from_dict` of any later release reads."""
        data: dict[str, Any] = {"version": FORMAT_VERSION}
        for name, each in OPTIONS.items():
            value = getattr(self, name)
            data[name] = None if value is None else each.kind.to_data(value)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Request":
        """Where an earlier release's data cannot keep its picture, it warns with a `Notice`."""
        if isinstance(data, Mapping) and data.get("version") == FORMAT_VERSION:
            return cls(**{name: data[name] for name in OPTIONS if name in data})
        from calotype.provenance.migration import migrated  # which may have to open the model

        request, notices = migrated(data)
        for notice in notices:
            warnings.warn(notice, Notice, stacklevel=2)
        return request


OPTIONS = declared(Request)
_WITH_FILES = {name: each for name, each in OPTIONS.items() if each.file_kinds}


def random_seed() -> int:
    return secrets.randbits(32)  # what other generators accept, and all that the CPU one reads


def seeded(request: Request) -> Request:
    return replace(request, seed=random_seed()) if request.seed is None else request


def nth_picture(request: Request, index: int) -> Request:
    """Each picture adds 1 to the seed or, as in A1111, to the seed of a variation."""
    if request.variation and request.variation[1] > 0:
        seed, amount = request.variation
        return replace(request, variation=((seed + index) % (MAX_SEED + 1), amount), count=1)
    if request.hires_seed is not None:
        request = replace(request, hires_seed=(request.hires_seed + index) % (MAX_SEED + 1))
    return replace(request, seed=((request.seed or 0) + index) % (MAX_SEED + 1), count=1)


def conflicts(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Message]]:
    """Each broken rule: the options of which one must give way, and the refusal if none can."""
    given = [name for name, option in OPTIONS.items() if option.is_set(values[name])]
    for name in given:
        option, named = OPTIONS[name], OptionName(name)
        if option.needs == ("image",) and "image" not in given:
            yield (name,), Message(named, " needs a start picture.", Remedy.GIVE_IMAGE)
        elif option.needs and not any(other in given for other in option.needs):
            either = [part for other in option.needs for part in (" or ", OptionName(other))]
            yield (name,), Message(named, " needs ", *either[1:], ".")
        for other in (other for other in option.excludes if other in given):
            advice = ". Leave one out, or run them as two jobs."
            yield (
                (name, other),
                Message(named, " cannot be combined with ", OptionName(other), advice),
            )
    if values["device"] == "cpu" and values["kernels"] == "matrix":
        either = [OptionName("kernels"), " or ", OptionName("device")]
        yield ("kernels", "device"), Message("Matrix kernels need a GPU. Change ", *either, ".")
