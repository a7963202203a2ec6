"""The LoRAs in a ComfyUI graph, each with its strength on the denoiser and on the text encoders."""

import re
from collections.abc import Iterator
from contextlib import suppress

from calotype.errors import InputError
from calotype.prompts import read_prompt
from calotype.prompts.tags import without_lora_tags
from calotype.provenance.comfy_graph import ComfyGraph, Node
from calotype.provenance.settings import Resource, real, text, whole

_LORA_KEY = re.compile(r"lora(?:_name)?(?:_(\d+))?(?:_name)?")
_STRENGTH_KEYS = (
    *("strength_model", "lora_model_strength", "model_weight_#", "strength_#", "lora_wt_#"),
    *("model_str_#", "lora_#_strength", "lora_#_model_strength", "strength", "lora_strength"),
)
_TEXT_STRENGTH_KEYS = ("strength_clip", "lora_clip_strength", "clip_weight_#")
#: The inputs of a loader that its rows account for, whether they are switched on or not.
_OF_ROWS = re.compile(
    r".*(lora|strength|weight_\d|_wt|_str_|switch|toggle|input_mode).*|text", re.I
)


def loras(graph: ComfyGraph, sampler: Node, skip: tuple[str, ...]) -> Iterator[Resource]:
    """A loader acts only on what leaves it: the model, the text encoder, or both."""
    denoisers = set(graph.upstream(sampler, skip=(*skip, "positive", "negative", "conditioning")))
    encoders = set(graph.upstream(sampler, skip=(*skip, "model")))
    for node in reversed(graph.upstream(sampler, skip=skip)):
        for name, given, text_given in _lora_rows(graph, node):
            graph.understood.add(node)
            graph.heeded.update((node, key) for key in node.inputs if _OF_ROWS.fullmatch(key))
            strength = real(1 if given is None else given) or 0.0
            on_text = strength if real(text_given) is None else real(text_given)
            if "model" in node.inputs:  # and not a mere list of LoRAs
                strength = strength if node in denoisers else 0.0
                on_text = on_text if node in encoders and "clip" in node.inputs else 0.0
            if (name := text(name)) and name != "None" and (strength or on_text):
                own = None if on_text == strength else on_text
                yield Resource(name, strength=strength, text_strength=own)


def takes_tags(nodes: list[Node]) -> bool:
    """Whether one of them loads the LoRAs that its text names. ComfyUI's own nodes do not."""
    return any(_text_of_tags(node) for node in nodes)


def without_tags(prompt: str) -> str:
    with suppress(InputError):
        return without_lora_tags(prompt, lambda _: True)
    return prompt


def _text_of_tags(node: Node) -> str | None:
    """The input that holds them."""
    is_taker = re.search("lora|power prompt|wildcardencode", node.kind.lower())
    keys = (key for key in ("text", "populated_text", "prompt") if key in node.inputs)
    return next(keys, None) if is_taker and "loras" not in node.inputs else None


def _lora_rows(graph: ComfyGraph, node: Node) -> Iterator[tuple[object, object, object]]:
    """A name and two strengths from core's loaders, rgthree's, Comfyroll's and their like."""

    def setting(keys: tuple[str, ...], number: str) -> object:
        return next(graph.values([node], *(key.replace("#", number) for key in keys)), None)

    if holder := _text_of_tags(node):
        with suppress(InputError):
            for tag in read_prompt(text(graph.value(node, holder)) or "").loras:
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
