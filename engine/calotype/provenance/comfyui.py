"""Settings from a ComfyUI graph: its first sampling pass, and a second that enlarges.

What is not turned into a setting is named as lost: each other node, and each other input.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from calotype.models.families.flow import shift_by_size, shift_by_steps
from calotype.provenance.comfy_graph import ComfyGraph, Node
from calotype.provenance.comfy_loras import loras, takes_tags, without_tags
from calotype.provenance.settings import Resource, Settings, listing, real, size, text, whole
from calotype.request import LANCZOS, OPTIONS
from calotype.request.request import MAX_SIDE
from calotype.request.sampler_names import sampler_name, schedule_name
from calotype.sampling import schedules
from calotype.sampling.noise_levels import FlowSchedule
from calotype.sampling.trajectory import NOISY_SAMPLERS

_MOST_SAMPLERS = 32
_MOST_SAVES = 8
_TEXT_KEYS = ("text", "t5xxl", "text_g", "populated_text", "prompt")
_TEXT_ENCODER_KEYS = ("clip_name", "clip_name1", "clip_name2")
_MODEL_LINKS = ("model", "clip", "opt_clip", "opt_model", "vae")
_CONDITIONING_LINKS = ("positive", "negative", "guider", "sigmas", "noise", "sampler")
_NOT_THE_CANVAS = (*_MODEL_LINKS, *_CONDITIONING_LINKS)
#: Nodes whose whole effect is in the settings that are read.
_ORDINARY = re.compile(
    r"\w*CheckpointLoader\w*|(UNET|Unet|VAE|(Dual)?CLIP)Loader(GGUF)?|CLIPSetLastLayer"
    r"|.*Empty.*Latent.*|VAE(En|De)code(Tiled)?|KSamplerSelect|BasicScheduler|(Basic|CFG)Guider"
    r"|RandomNoise|FluxGuidance|CR Apply LoRA Stack|Efficient Loader"
)
#: Nodes that change no pixel, whatever their inputs.
_IDLE = re.compile(
    r"(Preview|Load)Image|Reroute|Primitive\w*|.*Image ?Saver.*|Save.*|QwenImage21Cache"
)
#: Inputs that do nothing to the picture, and the values at which others do nothing.
_IDLE_INPUT = re.compile(
    r"device|type|batch_size|control_after_generate|preview_method|vae_decode|temporal_.*"
    r"|resolution|insert_\w+|. Add Lora"
)
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("start_at_step", "crop_w", "crop_h"), (0,)),
    **dict.fromkeys(("alpha", "beta"), (0.6,)),
    "add_noise": ("enable", True),
    "return_with_leftover_noise": ("disable", "enable"),  # which only an early end leaves
    "weight_dtype": ("default",),
    "crop": ("disabled",),
    "strength": (1,),
    "denoise": (1,),
    "clip_scale": (1, 2),
    "pre_cfg": (False,),
    "copy_model": ("Make a copy", "Modify in place"),
    "token_normalization": ("none",),
    "weight_interpretation": ("comfy",),
}
_SHIFT_LEVELS = {
    "ModelSamplingAuraFlow": 1000,
    "ModelSamplingSD3": 1000,
    "ModelSamplingFlux": 10_000,
}
_PREDICTIONS = {"eps": "epsilon", "v_prediction": "v"}
#: What a second pass cannot have of its own, by the field of Settings.
_SHARED = {
    **{"prompt": "prompt", "negative": "negative prompt", "model": "model", "loras": "LoRAs"},
    **{"guidance": "guidance", "clip_skip": "clip skip"},
}


def read(
    data: object, made: Callable[[], tuple[int, int] | None] = lambda: None
) -> Settings | None:
    """None if nothing in it samples. The size that was `made` may tell which picture this is."""
    nodes = data if isinstance(data, dict) else {}
    saves = [key for key, node in ComfyGraph(nodes).nodes.items() if "Save" in node.kind]
    if 1 < len(saves) <= _MOST_SAVES and (sides := made()):
        each = (_read(ComfyGraph(nodes), key) for key in saves)
        possible = [found for found in each if found and _may_be_of_size(found, sides)]
        if possible and possible.count(possible[0]) == len(possible):
            return possible[0]
    return _read(ComfyGraph(nodes))


def _may_be_of_size(settings: Settings, sides: tuple[int, int]) -> bool:
    if settings.size is None or any(each.startswith("the nodes") for each in settings.lost):
        return True
    return abs(settings.size[0] * (settings.hires or 1) - sides[0]) < 16


def _read(graph: ComfyGraph, save: str | None = None) -> Settings | None:
    everything = list(graph.nodes.values())
    outputs = _of_kind(everything, "Save|Export") or _of_kind(everything, "PreviewImage")
    outputs = [graph.nodes[save]] if save else outputs
    ran = graph.upstream(*outputs)
    if not any(map(_samples, ran)):
        ran = everything
    samplers = list(filter(_samples, ran))[:_MOST_SAMPLERS]
    chains = ([node for node in graph.upstream(last) if _samples(node)] for last in samplers)
    if not (passes := max(chains, key=len, default=None)):
        return None

    lost = ["which of its several pictures this is"] if len(_of_kind(outputs, "Save")) > 1 else []
    settings = _with_canvas(graph, _pass(graph, passes[-1], lost), passes[-1], lost)
    if passes[1:]:
        settings = _with_second_pass(graph, settings, passes[-2], passes[-1], lost)
    options = {"like": "comfyui", **settings.options}
    for node in _of_kind(ran, "^FaceDetailer$"):  # and it stays among the nodes that are lost
        options |= {"fix_faces": True, "face_strength": real(graph.value(node, "denoise"))}
    vaes = _files(graph, ran, "vae_name")  # the nearest feeds the decoder
    lost += ["its other VAEs"] * (len(set(vaes)) > 1)
    lost += _unread(graph, ran)
    return replace(
        settings, vae=next(iter(vaes), None), options=options, lost=tuple(dict.fromkeys(lost))
    )


def _unread(graph: ComfyGraph, ran: list[Node]) -> Iterator[str]:
    everything = list(graph.nodes.values())
    yield from listing("what was computed at run time by", _kinds(everything, graph.computing))
    idle = {n for n in ran if _IDLE.fullmatch(n.kind)}
    acting = set(ran).difference(idle, graph.passing, graph.upstream(*graph.computing))
    known = {n for n in acting if n in graph.understood or _ORDINARY.fullmatch(n.kind)}
    yield from listing("the nodes", _kinds(everything, acting - known))
    inputs = (
        f"{key} of {node.kind}"
        for node in everything
        if node in known
        for key, given in node.inputs.items()
        if (node, key) not in graph.heeded and not _IDLE_INPUT.fullmatch(key)
        if isinstance(given, str | int | float) and given not in ("", *_NEUTRAL.get(key, ()))
    )
    yield from listing("the settings", inputs)


def _of_kind(nodes: list[Node], pattern: str) -> list[Node]:
    return [node for node in nodes if re.search(pattern, node.kind)]


def _kinds(ordered: list[Node], chosen: set[Node]) -> Iterator[str]:
    return (node.kind for node in ordered if node in chosen)


def _samples(node: Node) -> bool:
    has_input = "latent_image" in node.inputs or {"steps", "sampler_name"} <= node.inputs.keys()
    takes_model = not node.inputs.keys().isdisjoint(("model", "guider", "pipe", "basic_pipe"))
    return "Sampler" in node.kind and has_input and takes_model


def _files(graph: ComfyGraph, among: list[Node], *keys: str) -> list[Resource]:
    names = map(text, graph.values(among, *keys))
    return [Resource(name) for name in names if name and name != "Baked VAE"]


def _pass(graph: ComfyGraph, sampler: Node, lost: list[str], *, is_first: bool = True) -> Settings:
    """Its `steps` are those that run, as a KSampler counts them."""
    skip = () if is_first else ("latent_image",)
    nodes = graph.upstream(sampler, skip=skip)
    graph.understood.add(sampler)

    def first(*keys: str) -> object:
        return next(graph.values(nodes, *keys), None)

    steps, strength, schedule = whole(first("steps")), real(first("denoise")), first("scheduler")
    total, skipped = steps or 0, whole(first("start_at_step")) or 0
    if (whole(first("end_at_step")) or 10_000) < total:
        lost.append(f"the early end of the {'first' if is_first else 'second'} pass")
    for node in _of_kind(nodes, "^(AlignYourSteps|BetaSampling)Scheduler$"):
        if graph.value(node, "model_type") != "SVD":
            graph.understood.add(node)
            schedule = "ays" if node.kind.startswith("Align") else "beta"
            skipped = total - round(total * min(max(strength or 1, 0), 1))
    if 0 < skipped < total:  # rounded down, so that steps / strength is not short of the total
        steps, strength = total - skipped, 10**6 * (total - skipped) // total / 10**6
    elif skipped:
        lost.append("a pass that runs no step")

    name, cfg = text(first("sampler_name")), real(first("cfg"))
    if cfg is None and _of_kind(nodes, "^BasicGuider$"):
        cfg = 1.0
    options = dict(_model_options(graph, nodes))
    if (name or "").endswith("_gpu"):
        options["step_rng"] = "cuda"
    if (name or "").startswith("uni_pc") and _of_kind(nodes, "Scheduler$"):
        lost.append("the last sigma that UniPC keeps behind a scheduler node")
    prompt, is_blank = _prompt(graph, sampler, "positive", lost)
    negative, is_zeroed = _prompt(graph, sampler, "negative", lost)
    if is_blank:
        lost.append("the zeroing of the prompt")
    if is_zeroed and cfg != 1:
        options["zero_negative"] = True
        if negative != prompt and _of_kind(nodes, "UNETLoader|UnetLoader"):
            lost.append("the length of the zeroed negative")
    last_layer = whole(first("stop_at_clip_layer", "clip_skip"))
    models = _files(graph, nodes, "unet_name") + _files(graph, nodes, "ckpt_name")
    return Settings(
        source="comfyui",
        prompt="" if is_blank else prompt,
        negative="" if is_zeroed else negative,
        steps=steps,
        sampler=name,
        schedule=text(schedule),
        cfg=cfg,
        guidance=real(first("guidance")),
        seed=whole(first("seed", "noise_seed")),
        rng="cuda" if first("seed_mode") == "A1111" else "cpu",
        clip_skip=last_layer and abs(last_layer),
        strength=1.0 if strength is None else strength,
        model=next(iter(models), None),
        parts=tuple(_files(graph, nodes, *_TEXT_ENCODER_KEYS)),
        loras=tuple(loras(graph, sampler, skip)),
        options=options,
        shift_levels=next((_SHIFT_LEVELS[n.kind] for n in nodes if n.kind in _SHIFT_LEVELS), None),
    )


def _with_canvas(graph: ComfyGraph, settings: Settings, sampler: Node, lost: list[str]) -> Settings:
    """With the size of the first pass, and what it starts from."""
    canvas = graph.upstream(sampler, skip=_NOT_THE_CANVAS)
    if (whole(next(graph.values(canvas, "batch_size"), 1)) or 1) > 1:
        lost.append("its place in a batch (the seed gives the batch's first picture)")
    sides, options = _size(graph, canvas), dict(settings.options)
    for node in _of_kind(graph.upstream(sampler), "^CLIPTextEncodeSDXL$"):
        for key in ("width", "height", "target_width", "target_height"):
            if sides and node.inputs.get(key) == sides[key.endswith("height")]:
                graph.heeded.add((node, key))
    if masks := _of_kind(canvas, "^(SetLatentNoiseMask|LoadImageMask)$"):
        graph.understood.update(masks)
        graph.heeded.update((node, key) for node in masks for key in ("image", "channel"))
        options["decode_all"] = True
    if any("pixels" in node.inputs for node in canvas):
        return replace(settings, size=sides, options=options)
    if settings.strength != 1:
        lost.append("the denoise of a pass that starts from nothing")
    return replace(settings, size=sides, strength=None, options=options)


def _prompt(graph: ComfyGraph, sampler: Node, side: str, lost: list[str]) -> tuple[str, bool]:
    """And whether its encoding was zeroed."""
    other = "negative" if side == "positive" else "positive"
    nodes = graph.upstream(sampler, skip=(other, "latent_image", "sigmas", "noise", *_MODEL_LINKS))
    if side == "negative" and not any(side in node.inputs for node in nodes):
        return "", False
    is_zeroed = False
    for node in nodes:
        if node.kind == "ConditioningZeroOut":
            graph.understood.add(node)
            is_zeroed = True
        if isinstance(node.inputs.get(side), str):  # a loader that also takes prompts
            return text(graph.value(node, side)) or "", is_zeroed
        keys = ("negative_prompt", *_TEXT_KEYS) if side == "negative" else _TEXT_KEYS
        if not node.inputs.keys().isdisjoint(keys):
            graph.understood.add(node)
            prompt = text(next(graph.values([node], *keys), None))
            if prompt is None:
                break
            same = (prompt,) if node.kind.startswith("CLIPTextEncode") else (prompt, "")
            if any(each not in same for each in graph.values([node], "text_l", "clip_l")):
                lost.append(f"the {side} prompt's other text for CLIP-L")
            shown = (key for key in node.inputs if re.fullmatch(r"images?[._\w]*", key))
            if side == "positive" and any(graph.linked(node.inputs[key]) for key in shown):
                lost.append("the pictures that it edits")
            if takes_tags(graph.upstream(node, skip=_MODEL_LINKS)):
                prompt = without_tags(prompt)
            return prompt, is_zeroed
    lost += [] if is_zeroed else [f"the {side} prompt"]
    return "", is_zeroed


def _size(graph: ComfyGraph, canvas: list[Node]) -> tuple[int, int] | None:
    for node in canvas:
        for prefix in ("", "empty_latent_"):
            if f"{prefix}width" in node.inputs:
                return size(*(graph.value(node, prefix + side) for side in ("width", "height")))
        named = str(next(graph.values([node], "dimensions", "resolution"), ""))
        if sides := re.match(r"\s*(\d+)\s*x\s*(\d+)", named):
            return size(*sides.groups())
    return None


def _with_second_pass(
    graph: ComfyGraph, settings: Settings, second: Node, first: Node, lost: list[str]
) -> Settings:
    earlier = set(graph.upstream(first))
    between = [n for n in graph.upstream(second, skip=_NOT_THE_CANVAS) if n not in earlier]
    scalers = _of_kind(between, "^(Latent|Image)(Ups|S)cale(By)?$")
    enlarged = _size(graph, scalers[:1] or between)
    factor = real(next(graph.values(between, "scale_by"), None))
    upscaler = text(next(graph.values(between, "model_name"), None))
    in_latent = not any("pixels" in node.inputs for node in between)
    if enlarged and settings.size:
        scale = enlarged[0] / settings.size[0]
    elif factor and not upscaler:  # an upscaler's own scale is not in the graph
        scale = round(factor, 6)
    elif upscaler and (named := re.search(r"(?<!\d)(\d)x|x(\d)(?!\d)", upscaler.lower())):
        scale = round(int(named[1] or named[2]) * (factor or 1), 6)
    elif between == [second]:
        scale, in_latent = 1.0, True
    else:
        return settings
    if settings.size and 0 < scale <= 8 and max(settings.size) <= MAX_SIDE:
        cells = [side * scale / 8 for side in settings.size]
        exact = [round(each) if in_latent else each for each in cells]
        wanted = [side / 8 for side in enlarged] if enlarged else exact
        if any(abs(math.floor(a + 0.5) - b) > 0.06 for a, b in zip(cells, wanted, strict=True)):
            lost.append("the exact size of the second pass")

    own = _pass(graph, second, lost, is_first=False)
    graph.understood.update(scalers[:1], _of_kind(between, "^(ImageUpscaleWith|UpscaleModelLoa)"))
    method = text(next(graph.values(scalers[:1], "upscale_method"), None))
    values = {
        "seed": (own.seed, settings.seed),
        "cfg": (own.cfg, settings.cfg),
        "sampler": (sampler_name(own.sampler or ""), sampler_name(settings.sampler or "")),
        "schedule": (schedule_name(own.schedule or ""), schedule_name(settings.schedule or "")),
    }
    options = {f"hires_{name}": new for name, (new, old) in values.items() if new != old}
    if None in options.values():
        lost.append(f"the second pass's {own.sampler!s:.60} with {own.schedule!s:.60}")
    is_usual = method == ("bilinear" if in_latent else LANCZOS)
    options |= {"hires_latent": True} if in_latent else {}
    options |= {"hires_filter": method} if method and not is_usual else {}
    differing = [noun for key, noun in _SHARED.items() if vars(own)[key] != vars(settings)[key]]
    for name in sorted({*own.options, *settings.options} - {"decode_all"}):
        is_idle = name == "step_rng" and values["sampler"][0] not in NOISY_SAMPLERS
        if own.options.get(name) != settings.options.get(name) and not is_idle:
            differing.append(OPTIONS[name].label.removeprefix("the "))
    lost += listing("the second pass's own", differing)
    return replace(
        settings,
        hires=scale,
        hires_strength=own.strength,
        hires_steps=own.steps,
        upscaler=Resource(upscaler) if upscaler else None,
        options={**settings.options, **options},
    )


def _model_options(graph: ComfyGraph, nodes: list[Node]) -> Iterator[tuple[str, Any]]:
    """The farthest first, since a node that is nearer to the sampler overrides it."""

    def numbers(node: Node, *keys: str) -> list[float]:
        """All of them, if all are there and of a usual size."""
        found = [real(graph.value(node, key)) for key in keys]
        usable = [each for each in found if each is not None and 0 <= each <= MAX_SIDE]
        return usable if len(usable) == len(keys) else []

    for node in reversed(nodes):
        match node.kind:
            case "RescaleCFG":
                yield "cfg_rescale", real(graph.value(node, "multiplier"))
            case "CFGNorm":
                yield "cfg_norm", True
            case "SeamlessTile" if graph.value(node, "tiling") == "enable":
                yield "seamless", True
            case "ManualSigmas":
                listed = re.findall(r"[\d.]+", str(graph.value(node, "sigmas")))
                yield "sigmas", tuple(map(real, listed))
            case "ModelSamplingAuraFlow" | "ModelSamplingSD3":
                yield "shift", real(graph.value(node, "shift"))
            case "ModelSamplingFlux" if n := numbers(
                node, "width", "height", "base_shift", "max_shift"
            ):
                if max(n[2:]) > 5:
                    continue
                yield "shift", shift_by_size(n[0] * n[1] / 256, (256, n[2]), (4096, n[3]))
            case "Flux2Scheduler" if n := numbers(node, "width", "height", "steps"):
                levels = FlowSchedule(shift_by_steps(round(n[0] * n[1] / 256), int(n[2])))
                yield "sigmas", tuple(schedules.sigmas("simple", levels, int(n[2])))
            case "ModelSamplingDiscrete" if kind := _PREDICTIONS.get(
                str(graph.value(node, "sampling"))
            ):
                yield "prediction", kind
                yield "zero_terminal_snr", graph.value(node, "zsnr") is True
            case _:
                continue
        graph.understood.add(node)
