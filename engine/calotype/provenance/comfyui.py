"""Settings from a ComfyUI graph: its first sampling pass, and a second that enlarges."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from calotype.errors import InputError
from calotype.prompts import read_prompt
from calotype.provenance.comfy_graph import ComfyGraph, Node
from calotype.provenance.settings import Resource, Settings, listing, real, size, text, whole

_MOST_SAMPLERS = 32
_TEXT_KEYS = ("text", "t5xxl", "text_g", "populated_text", "prompt")
_TEXT_ENCODER_KEYS = ("clip_name", "clip_name1", "clip_name2")
_MODEL_LINKS = ("model", "clip", "opt_clip", "opt_model", "vae")
_CONDITIONING_LINKS = ("positive", "negative", "guider", "sigmas", "noise", "sampler")
#: Nodes whose whole effect is in the settings that are read.
_ORDINARY = re.compile(
    r"\w*CheckpointLoader\w*|(UNET|Unet|VAE|(Dual)?CLIP)Loader(GGUF)?|CLIPSetLastLayer"
    r"|.*Empty.*Latent.*|VAE(En|De)code(Tiled)?|(Preview|Load)Image|Reroute|Primitive\w*"
    r"|KSamplerSelect|(Basic|Flux2)Scheduler|(Basic|CFG)Guider|RandomNoise|FluxGuidance"
    r"|ConditioningZeroOut|CR Apply LoRA Stack|Efficient Loader|.*Image ?Saver.*|Save.*"
)
_LORA_KEY = re.compile(r"lora(?:_name)?(?:_(\d+))?(?:_name)?")
_STRENGTH_KEYS = (
    *("strength_model", "lora_model_strength", "model_weight_#", "strength_#", "lora_wt_#"),
    *("model_str_#", "lora_#_strength", "lora_#_model_strength", "strength", "lora_strength"),
)
_TEXT_STRENGTH_KEYS = ("strength_clip", "lora_clip_strength", "clip_weight_#")


def read(data: object) -> Settings | None:
    """None if nothing in it samples."""
    graph = ComfyGraph(data if isinstance(data, dict) else {})
    everything = list(graph.nodes.values())
    outputs = _of_kind(everything, "Save|Export") or _of_kind(everything, "PreviewImage")
    ran = graph.upstream(*outputs)
    if not any(map(_samples, ran)):
        ran = everything
    samplers = list(filter(_samples, ran))[:_MOST_SAMPLERS]
    chains = ([node for node in graph.upstream(last) if _samples(node)] for last in samplers)
    if not (passes := max(chains, key=len, default=None)):
        return None
    first = passes[-1]
    graph.understood.add(first)

    lost = ["which of its several pictures this is"] if len(_of_kind(outputs, "Save")) > 1 else []
    settings = _first_pass(graph, first, ran, lost)
    if passes[1:]:
        settings = _with_second_pass(graph, settings, passes[-2], first)
    settings = replace(settings, options=dict(_options(graph, ran)))
    lost += listing("what was computed at run time by", _kinds(everything, graph.computing))
    values = set(graph.upstream(*graph.computing))
    others = {n for n in ran if n not in graph.understood and not _ORDINARY.fullmatch(n.kind)}
    lost += listing("the nodes", _kinds(everything, others - values))
    return replace(settings, lost=tuple(lost))


def _of_kind(nodes: list[Node], pattern: str) -> list[Node]:
    return [node for node in nodes if re.search(pattern, node.kind)]


def _kinds(ordered: list[Node], chosen: set[Node]) -> Iterator[str]:
    return (node.kind for node in ordered if node in chosen)


def _samples(node: Node) -> bool:
    has_input = "latent_image" in node.inputs or {"steps", "sampler_name"} <= node.inputs.keys()
    takes_model = not node.inputs.keys().isdisjoint(("model", "guider", "pipe", "basic_pipe"))
    return "Sampler" in node.kind and has_input and takes_model


def _first_pass(graph: ComfyGraph, sampler: Node, ran: list[Node], lost: list[str]) -> Settings:
    nodes = graph.upstream(sampler)

    def first(*keys: str) -> object:
        return next(graph.values(nodes, *keys), None)

    def files(among: list[Node], *keys: str) -> list[Resource]:
        names = map(text, graph.values(among, *keys))
        return [Resource(name) for name in names if name and name != "Baked VAE"]

    canvas = graph.upstream(sampler, skip=(*_MODEL_LINKS, *_CONDITIONING_LINKS))
    from_picture = any("pixels" in node.inputs for node in canvas)
    denoise, last_layer = real(first("denoise")), whole(first("stop_at_clip_layer", "clip_skip"))
    if (whole(first("end_at_step")) or 10_000) < (whole(first("steps")) or 0):
        lost.append("the early end of the first pass")
    if (whole(next(graph.values(canvas, "batch_size"), 1)) or 1) > 1:
        lost.append("its place in a batch (the seed gives the batch's first picture)")
    return Settings(
        source="comfyui",
        prompt=_prompt(graph, sampler, "positive", lost),
        negative=_prompt(graph, sampler, "negative", lost),
        steps=whole(first("steps")),
        sampler=text(first("sampler_name")),
        schedule=text(first("scheduler")),
        cfg=real(first("cfg")) or (1.0 if any(n.kind == "BasicGuider" for n in nodes) else None),
        guidance=real(first("guidance")),
        seed=whole(first("seed", "noise_seed")),
        rng="cuda" if first("seed_mode") == "A1111" else "cpu",
        size=_size(graph, canvas),
        clip_skip=last_layer and abs(last_layer),
        strength=(1.0 if denoise is None else denoise) if from_picture else None,
        model=next(iter(files(nodes, "unet_name") + files(nodes, "ckpt_name")), None),
        vae=next(iter(files(ran, "vae_name")), None),  # it feeds the decoder
        parts=tuple(files(nodes, *_TEXT_ENCODER_KEYS)),
        loras=tuple(lora for node in reversed(nodes) for lora in _loras(graph, node, lost)),
    )


def _prompt(graph: ComfyGraph, sampler: Node, side: str, lost: list[str]) -> str:
    other = "negative" if side == "positive" else "positive"
    nodes = graph.upstream(sampler, skip=(other, "latent_image", "sigmas", "noise", *_MODEL_LINKS))
    if side == "negative" and not any(side in node.inputs for node in nodes):
        return ""
    for node in nodes:
        if node.kind == "ConditioningZeroOut":
            return ""
        if isinstance(bundled := node.inputs.get(side), str):  # a loader that also takes prompts
            return text(bundled) or ""
        keys = ("negative_prompt", *_TEXT_KEYS) if side == "negative" else _TEXT_KEYS
        if not node.inputs.keys().isdisjoint(keys):
            graph.understood.add(node)
            prompt = text(next(graph.values([node], *keys), None))
            if prompt is None:
                break
            if any(each not in ("", prompt) for each in graph.values([node], "text_l", "clip_l")):
                lost.append(f"the {side} prompt's other text for CLIP-L")
            return prompt
    lost.append(f"the {side} prompt")
    return ""


def _size(graph: ComfyGraph, canvas: list[Node]) -> tuple[int, int] | None:
    for node in canvas:
        for prefix in ("", "empty_latent_"):
            if f"{prefix}width" in node.inputs:
                return size(*(graph.value(node, prefix + side) for side in ("width", "height")))
        named = str(next(graph.values([node], "dimensions", "resolution"), ""))
        if sides := re.match(r"\s*(\d+)\s*x\s*(\d+)", named):
            return size(*sides.groups())
    return None


def _loras(graph: ComfyGraph, node: Node, lost: list[str]) -> Iterator[Resource]:
    for name, strength, text_strength in _lora_rows(graph, node):
        graph.understood.add(node)
        name, strength = text(name), real(1 if strength is None else strength)
        if name and name != "None" and strength:
            yield Resource(name, strength=strength)
            if real(text_strength) not in (None, strength):
                lost.append(f"the other strength of {name:.80} on the text encoder")


def _lora_rows(graph: ComfyGraph, node: Node) -> Iterator[tuple[object, object, object]]:
    """A name and two strengths from core's loaders, rgthree's, Comfyroll's and their like."""

    def setting(keys: tuple[str, ...], number: str) -> object:
        return next(graph.values([node], *(key.replace("#", number) for key in keys)), None)

    if "lora" in node.kind.lower() and "loras" not in node.inputs:  # a loader that reads tags
        with suppress(InputError):
            for tag in read_prompt(text(graph.value(node, "text")) or "").loras:
                yield tag.name, tag.strength, tag.text_strength
    for key, value in node.inputs.items():
        if key == "loras":  # LoRA Manager's
            rows = value.get("__value__") if isinstance(value, dict) else value
            for row in rows if isinstance(rows, list) else ():
                if isinstance(row, dict):
                    name = row.get("name") if row.get("active") else None
                    yield name, row.get("strength"), row.get("clipStrength")
        elif (slot := _LORA_KEY.fullmatch(key)) and isinstance(value, dict):
            name = value.get("lora") if value.get("on") else None
            yield name, value.get("strength"), value.get("strengthTwo")
        elif slot:
            number, count = slot[1] or "", whole(setting(("lora_count", "num_loras"), ""))
            is_off = setting(("switch_#", "switch", "toggle"), number) in ("Off", False)
            is_spare = count is not None and (whole(number) or 0) > count
            name = None if is_off or is_spare else graph.value(node, key)
            yield name, setting(_STRENGTH_KEYS, number), setting(_TEXT_STRENGTH_KEYS, number)


def _with_second_pass(graph: ComfyGraph, settings: Settings, second: Node, first: Node) -> Settings:
    earlier = set(graph.upstream(first))
    between = [
        node
        for node in graph.upstream(second, skip=(*_MODEL_LINKS, *_CONDITIONING_LINKS))
        if node not in earlier
    ]
    enlarged, factor = _size(graph, between), real(next(graph.values(between, "scale_by"), None))
    upscaler = text(next(graph.values(between, "model_name"), None))
    if enlarged and settings.size:
        scale = enlarged[0] / settings.size[0]
    elif factor and not upscaler:  # an upscaler's own scale is not in the graph
        scale = round(factor, 6)
    else:
        return settings

    own = graph.upstream(second, skip=("latent_image",))
    steps, start = (whole(next(graph.values(own, key), None)) for key in ("steps", "start_at_step"))
    strength = real(next(graph.values(own, "denoise"), None))
    if steps and start:
        steps, strength = steps - start, 1 - start / steps
    graph.understood.update(_of_kind(between, "[sS]cale|Sampler"))
    return replace(
        settings,
        hires=scale,
        hires_strength=strength and round(strength, 6),
        hires_steps=steps,
        upscaler=Resource(upscaler) if upscaler else None,
    )


def _options(graph: ComfyGraph, ran: list[Node]) -> Iterator[tuple[str, Any]]:
    for node in ran:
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
            case "FaceDetailer":  # its detector stays among the nodes that are lost
                yield "fix_faces", True
                yield "face_strength", real(graph.value(node, "denoise"))
            case _:
                continue
        graph.understood.add(node)
