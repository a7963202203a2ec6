"""Everything that decides a picture, checked as far as it can be without opening a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from calotype.errors import InputError, Message, OptionName, Remedy
from calotype.options import (
    ByteCount,
    Choice,
    Device,
    File,
    Number,
    Row,
    Seed,
    Several,
    Switch,
    Text,
    Whole,
    declared,
    option,
)
from calotype.sampler_names import SAMPLERS, SCHEDULES, sampler_name, schedule_name

MIN_SIDE = 16
MAX_SIDE = 8192
MAX_PROMPT_CHARACTERS = 20_000
MAX_SEED = 2**64 - 1
MAX_LORAS = 64
MAX_PARTS = 16
MAX_LORA_STRENGTH = 100.0
FORMAT_VERSION = 1

_SWITCH = Switch()
_PROMPT = Text(MAX_PROMPT_CHARACTERS)
_PICTURE = File("picture")
_SIDE = Whole(MIN_SIDE, MAX_SIDE)
_STEPS = Whole(1, 1000)
_SHARE = Number(0, 1)
_BYTES = ByteCount(1, 2**50)
_LORA_STRENGTH = Number(-MAX_LORA_STRENGTH, MAX_LORA_STRENGTH)


@dataclass(frozen=True)
class Lora:
    """A LoRA by file or by its name in the library."""

    file: str | Path
    strength: float = 1.0

    def __post_init__(self) -> None:
        file = File("lora").checked(Message(OptionName("loras")), self.file)
        strength = _LORA_STRENGTH.checked(Message(f"The strength of {file}"), self.strength)
        object.__setattr__(self, "file", file)
        object.__setattr__(self, "strength", strength)


class LoraKind(File):
    def checked(self, subject: Message, value: Any) -> Any:
        if isinstance(value, tuple | list) and len(value) == 2:
            return Lora(*value)
        return value if isinstance(value, Lora) else Lora(value)

    def to_data(self, value: Lora) -> list[Any]:
        return [value.file, value.strength]


@dataclass(frozen=True, kw_only=True)
class Request:
    """One job. Fields mirror the options of `calotype generate`; None means the model's default."""

    # fmt: off
    prompt: str = option("", _PROMPT, "picture", "the prompt")
    negative: str = option(
        "", _PROMPT, "picture", "the negative prompt", "what to avoid; needs a CFG above 1")

    model: str | Path | None = option(
        None, File("model"), "model", "the model",
        "default: the built-in demo, which knows only landscapes")
    parts: tuple[str | Path, ...] = option(
        (), Several(File("part"), MAX_PARTS), "model", "model parts", "a text encoder or VAE")
    loras: tuple[Lora, ...] = option(
        (), Several(LoraKind("lora"), MAX_LORAS), "model", "LoRAs",
        "or write <lora:name:0.8> in the prompt")
    prediction: Literal["epsilon", "v"] | None = option(
        None, Choice("epsilon", "v"), "model", "the prediction type", "override what the file says")
    zero_terminal_snr: bool | None = option(
        None, _SWITCH, "model", "zero-terminal SNR", "override what the file says")

    size: tuple[int, int] | None = option(
        None, Row("a width and a height", width=_SIDE, height=_SIDE), "picture", "the size",
        "such as 768x512")
    steps: int | None = option(None, _STEPS, "picture", "steps", "denoising steps")
    cfg: float | None = option(
        None, Number(0, 100), "picture", "CFG", "how strongly to follow the prompt; 1 is off")
    guidance: float | None = option(
        None, Number(0, 100), "picture", "guidance", "distilled guidance, for FLUX.1 dev")
    sampler: str | None = option(
        None, Choice(*SAMPLERS, respell=sampler_name), "picture", "the sampler",
        ", ".join(SAMPLERS))
    schedule: str | None = option(
        None, Choice(*SCHEDULES, respell=schedule_name), "picture", "the schedule",
        ", ".join(SCHEDULES))
    seed: int | None = option(
        None, Seed(0, MAX_SEED), "picture", "the seed",
        "default: random; each further picture adds 1")
    rng: Literal["cpu", "cuda"] = option(
        "cpu", Choice("cpu", "cuda"), "picture", "the noise source",
        "cpu (default) draws as diffusers and ComfyUI do, cuda as A1111")
    clip_skip: int | None = option(
        None, Whole(1, 12), "picture", "clip skip", "2 uses CLIP's next-to-last layer")
    fast_decode: bool = option(
        False, _SWITCH, "picture", "fast decoding",
        "decode with the tiny autoencoder: quicker and less exact")

    image: str | Path | None = option(
        None, _PICTURE, "start", "the start image", "the picture to redraw")
    strength: float | None = option(
        None, _SHARE, "start", "strength", "0 keeps, 1 replaces; default 0.75 (inpainting: 1)")
    mask: str | Path | None = option(
        None, _PICTURE, "start", "the mask", "white is repainted, and black stays exact")
    references: tuple[str | Path, ...] = option(
        (), Several(_PICTURE, 10), "start", "pictures to edit",
        "a picture for a model that edits by instruction")

    hires: float | None = option(
        None, Number(1, 8), "finish", "the high-resolution scale",
        "enlarge, then add detail in a second pass")
    hires_strength: float = option(
        0.5, _SHARE, "finish", "the second pass's strength",
        "how much that pass redraws; default 0.5")
    hires_steps: int | None = option(
        None, _STEPS, "finish", "the second pass's steps",
        "its steps, before the strength is applied")

    count: int = option(1, Whole(1, 10_000), "machine", "the count", "how many pictures")
    device: Literal["auto", "cpu", "gpu"] | int = option(
        "auto", Device(), "machine", "the device", "where the job runs")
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
        for name, each in OPTIONS.items():
            object.__setattr__(self, name, each.checked(getattr(self, name)))
        _refuse_contradictions(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which `from_dict` of any later release reads."""
        data: dict[str, Any] = {"version": FORMAT_VERSION}
        for name, each in OPTIONS.items():
            value = getattr(self, name)
            data[name] = None if value is None else each.kind.to_data(value)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Request":
        values = upgraded(data)
        return cls(**{name: values[name] for name in OPTIONS if name in values})


OPTIONS = declared(Request)


def upgraded(data: Mapping[str, Any]) -> dict[str, Any]:
    """What `to_dict` gave in any release so far, with the meaning that it had then."""
    if not isinstance(data, Mapping) or data.get("version") != FORMAT_VERSION:
        raise InputError("These settings are damaged or come from a newer Calotype.")
    return dict(data)


def _refuse_contradictions(request: Request) -> None:
    for name in ("mask", "strength"):
        if request.image is None and getattr(request, name) is not None:
            raise InputError(OptionName(name), " needs a start picture.", Remedy.GIVE_IMAGE)
    if request.device == "cpu" and request.kernels == "matrix":
        raise InputError(
            "Matrix kernels need a GPU. Change ",
            OptionName("kernels"),
            " or ",
            OptionName("device"),
            ".",
        )
    if request.mask is not None and request.hires is not None:
        raise InputError(
            OptionName("hires"),
            " would redraw the pixels that ",
            OptionName("mask"),
            " keeps. Run them as two jobs.",
        )
