"""A request beside its model: its defaults, and what all its passes share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from calotype import demo
from calotype.errors import InputError, Message, OptionName, Remedy
from calotype.images.pixels import Size
from calotype.jobs.context import Preparation
from calotype.jobs.controls import MakeMap, OpenControl
from calotype.jobs.regions import RegionMasks
from calotype.jobs.text import EncodeReferences, EncodeText
from calotype.library import display_name
from calotype.library.model_cache import ModelCache, PreparedModel
from calotype.library.styles import with_style_texts
from calotype.library.tools import Tools
from calotype.models.base import Model
from calotype.models.presets import Preset
from calotype.models.seamless import SEAMLESS_FAMILIES
from calotype.models.sizes import at_own_area, is_small
from calotype.prompts.tags import Prompts
from calotype.prompts.templates import styled
from calotype.request import AS_REFERENCE, OPTIONS, Request, rules
from calotype.request.items import Control, UsualStrength
from calotype.sampling.trajectory import NOISY_SAMPLERS, SDE_SAMPLERS, uses_tree


@dataclass(frozen=True)
class Setup:
    request: Request  # with the model's defaults filled in
    prepared: PreparedModel
    tools: Tools
    maps: list[MakeMap]
    text: EncodeText
    controls: list[OpenControl]
    references: EncodeReferences
    regions: RegionMasks | None
    preset: Preset | None
    notices: tuple[str, ...]

    @property
    def model(self) -> Model:
        return self.prepared.applied.model

    @property
    def preparations(self) -> list[Preparation]:
        return [*self.maps, self.text, *self.controls, self.references]

    @property
    def guiding_size(self) -> Size | None:
        """Of the first picture that the result should follow. A map gives only its shape."""
        sizes = [(each.size, each.map) for each in self.references.pictures]
        sizes += [(each.map.source.size, each.map) for each in self.controls if each.is_spatial]
        if not sizes and self.regions:
            return at_own_area(self.model, self.regions.shape)
        size, is_map = next(iter(sizes), (None, None))
        return at_own_area(self.model, size) if size and is_map else size

    def is_enlarged(self, picture: Size) -> bool:
        """Whether a start picture is painted larger than it is, at the model's own area."""
        is_free = self.request.size is None and self.request.conventions.enlarges_small
        return is_free and is_small(self.model, picture)


def set_up(asked: Request, models: ModelCache) -> Setup:
    (asked,) = with_style_texts([asked])
    tools = Tools(asked)
    prompt, negative_prompt = styled(asked)
    prepared = models.prepare(replace(tools.for_the_model, prompt=prompt, negative=negative_prompt))
    model = prepared.applied.model
    refuse_the_impossible(asked, model, prepared.path)
    request = with_defaults(asked, model)
    notices = [demo.NOTICE] if demo.is_demo(prepared.path) else []
    notices += [*prepared.notices, *unheeded(asked, request), *idle_conventions(request, model)]
    notices += tools.idle_notices()
    preset = model.preset(*(display_name(Path(lora.file)) for lora in prepared.loras))
    if preset and asked.steps is None and asked.cfg is None:
        notices.append(offer(preset))

    maps = [MakeMap(control, tools) for control in request.controls]
    pairs = list(zip(request.controls, maps, strict=True))
    controls = [OpenControl(c, made, model, tools) for c, made in pairs if c.file != AS_REFERENCE]
    for each in controls:
        if each.is_spatial:
            each.map.steer(display_name(each.file.path))
    shown = [(control, made) for control, made in pairs if control.file == AS_REFERENCE]
    references = EncodeReferences(request, model, shown)
    positive, negative, own = prepared.prompts
    if not negative and request.conventions.makers_empty_negative:
        negative = model.empty_negative
    regions = RegionMasks(request) if request.regions else None
    regional = regions.prompts(positive, own) if regions else ()
    prompts = Prompts(
        references.asking + positive,
        negative if request.uses_negative else None,
        tuple(references.asking + each for each in regional),
    )
    text = EncodeText(request, replace(prepared, prompts=prompts), references.pictures)
    return Setup(
        request, prepared, tools, maps, text, controls, references, regions, preset, tuple(notices)
    )


def with_defaults(request: Request, model: Model) -> Request:
    """All but the size and the strength, which depend on the workflow."""

    def given(value: float | None, default: float | None) -> float | None:
        return default if value is None or default is None else value

    def with_strength(control: Control) -> Control:
        is_open = isinstance(control.strength, UsualStrength) and control.file != AS_REFERENCE
        return replace(control, strength=defaults.control_strength) if is_open else control

    defaults = model.defaults
    # LCM models were distilled on evenly spaced timesteps.
    schedule = "simple" if request.sampler == "lcm" else defaults.schedule
    norms = defaults.cfg_norm and not request.conventions.norms_the_guess
    listed_steps = request.sigmas and sum(sigma > 0 for sigma in request.sigmas)
    return replace(
        request,
        steps=listed_steps or request.steps or defaults.steps,
        cfg=given(request.cfg, defaults.cfg),
        guidance=given(request.guidance, defaults.guidance),
        cfg_norm=True if request.cfg_norm is None and norms else request.cfg_norm,
        controls=tuple(map(with_strength, request.controls)),
        sampler=request.sampler or defaults.sampler,
        schedule=request.schedule or schedule,
        clip_skip=defaults.clip_skip and (request.clip_skip or defaults.clip_skip),
    )


def effective_options(request: Request, model: Model) -> frozenset[str]:
    """The options that have an effect on this model, at this CFG."""
    conditions = {
        **dict.fromkeys(rules.OF_CFG, request.uses_negative),
        **dict.fromkeys(("prediction", "zero_terminal_snr"), model.prediction != "flow"),
        "guidance": model.defaults.guidance is not None,
        "clip_skip": model.defaults.clip_skip is not None,
        "references": model.edits,
        **{name: holds for name, (holds, _) in _conditions_of_conventions(request, model).items()},
        **_tiny_halves(model),
        "seamless": model.family in SEAMLESS_FAMILIES,
    }
    return frozenset(name for name in OPTIONS if conditions.get(name, True))


def _tiny_halves(model: Model) -> dict[str, bool]:
    """Whether it has the half of a tiny autoencoder that each option needs."""
    tiny = model.parts.get("tiny_vae")
    return {"fast_decode": bool(tiny), "fast_encode": bool(tiny and tiny.variant != "decoder")}


def _conditions_of_conventions(request: Request, model: Model) -> dict[str, tuple[bool, str]]:
    """Whether each acts, and where it does not."""
    like, passes = request.conventions, [request, *[request.second_pass()] * bool(request.hires)]
    noisy = [each for each in passes if each.sampler in NOISY_SAMPLERS]
    weighs = model.clip_syntax or (like.t5_weights and "t5" in model.parts)
    sampler = "with this sampler"
    return {
        "shift": (model.prediction == "flow" and not request.sigmas, "on these noise levels"),
        "step_rng": (bool(noisy), sampler),
        "seed_delta": (not all(map(uses_tree, noisy)), sampler),
        "brownian": (any(each.sampler in SDE_SAMPLERS for each in passes), sampler),
        "weight_norm": (weighs and like.weighting != "from-empty", "on these weights"),
        "zero_negative": (request.uses_negative, "unless CFG is above 1"),
    }


def idle_conventions(request: Request, model: Model) -> Iterator[Message]:
    for name, (holds, where) in _conditions_of_conventions(request, model).items():
        if not holds and rules.changed(request, [name]):
            yield Message(OptionName(name), f" has no effect {where}.")


def refuse_the_impossible(request: Request, model: Model, path: Path) -> None:
    as_references = any(control.file == AS_REFERENCE for control in request.controls)
    if (request.references or as_references) and not model.edits:
        raise InputError(
            f"{path.name} cannot edit by instruction, so it takes no ",
            OptionName("references"),
            ". Choose a model that edits, or use the picture as ",
            OptionName("image"),
            ".",
        )
    for name, is_there in _tiny_halves(model).items():
        if getattr(request, name) and not is_there:
            found = "only its decoder" if "tiny_vae" in model.parts else "none"
            raise InputError(
                OptionName(name),
                f" needs the tiny autoencoder for {path.name}, and {found} was found.",
                Remedy.DOWNLOAD,
            )
    if request.seamless and model.family not in SEAMLESS_FAMILIES:
        raise InputError(
            OptionName("seamless"),
            f" works only with the Stable Diffusion families, and {path.name} is not of them.",
        )


def unheeded(asked: Request, request: Request) -> Iterator[str]:
    if not request.uses_negative:
        if asked.negative.strip():
            yield "The negative prompt has no effect unless CFG is above 1."
        for style in (each for each in asked.styles if not each.prompt.strip()):
            yield f"The style {style.name!r} is only a negative prompt, which needs a CFG above 1."
        for name in ("cfg_norm", "cfg_rescale"):
            if getattr(asked, name):
                yield Message(OptionName(name), " has no effect unless CFG is above 1.")
    if asked.guidance is not None and request.guidance is None:
        yield "This model takes no distilled guidance, so that setting has no effect."
    if asked.clip_skip is not None and request.clip_skip is None:
        yield "Clip skip has no effect on this model."
    if asked.steps not in (None, request.steps):
        yield Message(OptionName("sigmas"), f" make {request.steps} steps, not {asked.steps}.")


def offer(preset: Preset) -> Message:
    parts: list[str | OptionName] = []
    for name, value in preset.settings.items():
        parts += [", " if parts else "", OptionName(name), f" {value}"]
    return Message(f"By its name this is a {preset.title} model or LoRA. Try ", *parts, ".")
