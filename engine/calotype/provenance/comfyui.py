"""Settings from the graph that ComfyUI stores as `prompt`: node id -> class and inputs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from calotype.provenance.settings import Resource, Settings, real, size, text, whole

_VALUE_HOPS = 8  # through primitive and rerouting nodes
_VALUE_KEYS = ("value", "text", "string", "seed", "int", "float")
_TEXT_KEYS = ("text", "t5xxl", "text_g", "prompt")
_TEXT_ENCODER_KEYS = ("clip_name", "clip_name1", "clip_name2")


@dataclass(frozen=True, eq=False)
class _Node:
    kind: str
    inputs: dict[str, Any]

    @property
    def samples(self) -> bool:
        return "Sampler" in self.kind and "latent_image" in self.inputs


class _Workflow:
    def __init__(self, graph: dict[str, Any]) -> None:
        self.nodes = {
            key: _Node(str(node.get("class_type")), node["inputs"])
            for key, node in graph.items()
            if isinstance(node, dict) and isinstance(node.get("inputs"), dict)
        }

    def linked(self, value: object) -> _Node | None:
        is_link = isinstance(value, list) and len(value) == 2 and isinstance(value[0], str | int)
        return self.nodes.get(str(value[0])) if isinstance(value, list) and is_link else None

    def upstream(self, start: _Node, skip: Collection[str] = ()) -> list[_Node]:
        """`start` and all that feeds it, nearest first. Cycles end the walk."""
        found, seen = [start], {start}
        for node in found:
            for key, value in node.inputs.items():
                source = self.linked(value)
                if source and source not in seen and key not in skip:
                    seen.add(source)
                    found.append(source)
        return found

    def value(self, node: _Node, key: str) -> object:
        value = node.inputs.get(key)
        for _ in range(_VALUE_HOPS):
            if source := self.linked(value):
                names = (name for name in (key, *_VALUE_KEYS) if name in source.inputs)
                value = source.inputs.get(next(names, ""))
        return None if isinstance(value, list | dict) else value

    def values(self, nodes: list[_Node], *keys: str) -> Iterator[object]:
        found = (self.value(node, key) for node in nodes for key in keys if key in node.inputs)
        return (value for value in found if value is not None)

    def prompt(self, sampler: _Node, side: str, other_side: str) -> str:
        skip = (other_side, "latent_image", "model", "clip", "sigmas", "noise")
        nodes = self.upstream(sampler, skip)
        if side == "negative" and not any(side in node.inputs for node in nodes):
            return ""
        for node in nodes:
            if node.kind == "ConditioningZeroOut":
                return ""
            if "TextEncode" in node.kind:
                return text(next(self.values([node], *_TEXT_KEYS), None)) or ""
        return ""


def read(graph: object) -> Settings | None:
    """The first sampling pass of a workflow; None if it has none."""
    workflow = _Workflow(graph if isinstance(graph, dict) else {})
    start = next((node for node in workflow.nodes.values() if node.samples), None)
    if start is None:
        return None
    sampler = [node for node in workflow.upstream(start) if node.samples][-1]
    nodes = workflow.upstream(sampler)

    def first(*keys: str) -> object:
        return next(workflow.values(nodes, *keys), None)

    def files(*keys: str) -> tuple[Resource, ...]:
        return tuple(Resource(name) for name in map(text, workflow.values(nodes, *keys)) if name)

    empty = [node for node in nodes if node.kind.startswith("Empty")]
    denoise, last_layer = real(first("denoise")), whole(first("stop_at_clip_layer"))
    vaes = workflow.values(list(workflow.nodes.values()), "vae_name")  # it feeds the decoder
    return Settings(
        source="comfyui",
        prompt=workflow.prompt(sampler, "positive", "negative"),
        negative=workflow.prompt(sampler, "negative", "positive"),
        steps=whole(first("steps")),
        sampler=text(first("sampler_name")),
        schedule=text(first("scheduler")),
        cfg=real(first("cfg")),
        guidance=real(first("guidance")),
        seed=whole(first("seed", "noise_seed")),
        rng="cpu",
        size=size(*(next(workflow.values(empty, key), None) for key in ("width", "height"))),
        clip_skip=last_layer and abs(last_layer),
        strength=None if empty or denoise == 1 else denoise,
        model=next(iter(files("unet_name") + files("ckpt_name")), None),
        vae=next((Resource(name) for name in map(text, vaes) if name), None),
        parts=files(*_TEXT_ENCODER_KEYS),
        loras=tuple(
            Resource(name, strength=real(workflow.value(node, "strength_model")))
            for node in reversed(nodes)
            if (name := text(workflow.value(node, "lora_name")))
        ),
    )
