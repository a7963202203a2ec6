"""A request worked out from headers alone: its defaults, sizes and graphs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from calotype import demo
from calotype.arrays import Shape
from calotype.errors import InputError, OptionName, Remedy
from calotype.graph.tensor import Graph
from calotype.jobs.pictures import Reference, Source, check_mask, open_source
from calotype.jobs.sizes import Size, Sizes, choose_sizes
from calotype.library.opened import PreparedModel
from calotype.locations import expanded
from calotype.models.base import CodecStage, Defaults, DenoiseStage, Model, TextStage
from calotype.request import Request
from calotype.runtime import Stage
from calotype.sampling import schedules
from calotype.sampling.noise_levels import DiscreteLevels, FlowLevels, Levels

DEFAULT_STRENGTH = 0.75


@dataclass(frozen=True)
class Pass:
    """One trip through the denoiser and the decoder."""

    prefix: str  # of its stages' names
    size: Size
    latent: Shape
    levels: Levels
    sigmas: list[float]
    encoder: CodecStage | None  # where it starts from a picture, or the model inpaints
    denoiser: DenoiseStage
    previewer: CodecStage | None  # the tiny decoder, where previews are wanted and there is one
    decoder: CodecStage

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1


@dataclass(frozen=True)
class Recipe:
    request: Request  # with the model's defaults filled in
    loadout: PreparedModel
    sizes: Sizes
    start: Source | None
    references: tuple[Reference, ...]
    text: TextStage
    notices: tuple[str, ...]

    @property
    def model(self) -> Model:
        return self.loadout.applied.model

    def passes(self) -> tuple[Pass, ...]:
        request = self.request
        assert request.steps is not None
        first = self._pass("", self.sizes.first, request.steps, request.strength)
        if self.sizes.hires is None:
            return (first,)
        steps = request.hires_steps or request.steps
        return first, self._pass("hires-", self.sizes.hires, steps, request.hires_strength)

    def reference_encoders(self) -> tuple[CodecStage, ...]:
        return tuple(self.model.encoder(*reference.size) for reference in self.references)

    def stages(self, passes: tuple[Pass, ...], encoders: tuple[CodecStage, ...]) -> list[Stage]:
        """What the runtime plans, in the order that the job runs it."""
        request = self.request

        def codec(name: str, *graphs: Graph) -> Stage:
            unique = tuple(dict.fromkeys(graphs))
            return Stage(name, unique, on_cpu=request.vae_on_cpu, tiling=request.vae_tiling)

        stages = [Stage("text", self.text.graphs, on_cpu=request.text_on_cpu)]
        for each in passes:
            used = [*([] if each.prefix else encoders), *filter(None, [each.encoder])]
            if used:
                stages.append(codec(f"{each.prefix}encode", *(stage.graph for stage in used)))
            if each.steps:
                preview = (each.previewer.graph,) if each.previewer else ()
                stages.append(Stage(f"{each.prefix}denoise", (*each.denoiser.graphs, *preview)))
            stages.append(codec(f"{each.prefix}decode", each.decoder.graph))
        return stages

    def _pass(self, prefix: str, size: Size, steps: int, strength: float | None) -> Pass:
        model, request = self.model, self.request
        latent = model.latent_shape(*size)
        table = model.training_sigmas
        levels = (
            FlowLevels(model.flow_shift(latent, steps)) if table is None else DiscreteLevels(table)
        )
        sigmas = schedules.sigmas(str(request.schedule), levels, steps, model.family)
        references = tuple(model.latent_shape(*reference.size) for reference in self.references)
        tiny_previews = request.previews and "tiny_vae" in model.parts
        return Pass(
            prefix=prefix,
            size=size,
            latent=latent,
            levels=levels,
            sigmas=sigmas if strength is None else schedules.last_part(sigmas, strength, levels),
            encoder=model.encoder(*size) if strength is not None or model.inpainting else None,
            denoiser=model.denoiser(self.text, latent, references),
            previewer=model.decoder(latent, tiny=True) if tiny_previews else None,
            decoder=model.decoder(latent, tiny=request.fast_decode),
        )


def make_recipe(asked: Request, loadout: PreparedModel) -> Recipe:
    model = loadout.applied.model
    _refuse_the_impossible(asked, model, loadout.path)
    start = None if asked.image is None else open_source(expanded(asked.image))
    sources = (open_source(expanded(file)) for file in asked.references)
    references = tuple(Reference(source, model.size_multiple) for source in sources)
    picture = start.size if start else references[0].size if references else None
    sizes = choose_sizes(asked, model, picture)
    request = _with_defaults(asked, model, sizes)

    notices = [demo.NOTICE] if demo.is_demo(loadout.path) else []
    notices += [*sizes.notices, *loadout.notices, *_unheeded(asked, request)]
    if start:
        notices += start.notices(sizes.first if asked.mask is None else sizes.final)
        notices += [] if asked.mask is None else check_mask(expanded(asked.mask), start)
    for reference in references:
        notices += reference.source.notices(reference.source.size)

    prompts = loadout.prompts if uses_negative(request) else loadout.prompts[:1]
    text = model.text(prompts, request.clip_skip, tuple(loadout.embeddings.values()))
    return Recipe(request, loadout, sizes, start, references, text, tuple(notices))


def uses_negative(request: Request) -> bool:
    return request.cfg is not None and request.cfg > 1


def default_strength(request: Request, made_for_inpainting: bool) -> float:
    """Such a model sees the rest of the picture, so it can start from pure noise."""
    return 1.0 if made_for_inpainting and request.mask is not None else DEFAULT_STRENGTH


def default_schedule(request: Request, defaults: Defaults) -> str:
    """LCM models were distilled on evenly spaced timesteps."""
    return "simple" if request.sampler == "lcm" else defaults.schedule


def _with_defaults(request: Request, model: Model, sizes: Sizes) -> Request:
    def given(value: float | None, default: float | None) -> float | None:
        return default if value is None or default is None else value

    defaults = model.defaults
    strength = None if request.image is None else default_strength(request, model.inpainting)
    return replace(
        request,
        size=sizes.first if request.mask is None else request.size,
        steps=request.steps or defaults.steps,
        cfg=given(request.cfg, defaults.cfg),
        guidance=given(request.guidance, defaults.guidance),
        sampler=request.sampler or defaults.sampler,
        schedule=request.schedule or default_schedule(request, defaults),
        clip_skip=defaults.clip_skip and (request.clip_skip or defaults.clip_skip),
        strength=given(request.strength, strength),
    )


def _refuse_the_impossible(request: Request, model: Model, path: Path) -> None:
    if request.references and not model.edits:
        raise InputError(
            f"{path.name} cannot edit by instruction, so it takes no ",
            OptionName("references"),
            ". Choose a model that edits, or use the picture as ",
            OptionName("image"),
            ".",
        )
    if request.fast_decode and "tiny_vae" not in model.parts:
        raise InputError(
            OptionName("fast_decode"),
            f" needs the tiny autoencoder for {path.name}, and none was found.",
            Remedy.DOWNLOAD,
        )


def _unheeded(asked: Request, request: Request) -> Iterator[str]:
    if asked.negative.strip() and not uses_negative(request):
        yield "The negative prompt has no effect unless CFG is above 1."
    if asked.guidance is not None and request.guidance is None:
        yield "This model takes no distilled guidance, so that setting has no effect."
    if asked.clip_skip is not None and request.clip_skip is None:
        yield "Clip skip has no effect on this model."
