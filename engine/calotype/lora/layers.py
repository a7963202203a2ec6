"""A LoRA file's tensors, gathered by the layer that they change."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from calotype.formats.tensors import StoredTensor
from calotype.lora.adapters import Adapter, Malformed, read_adapters
from calotype.lora.dialects import Scope, locate, split_slot


@dataclass(frozen=True)
class Layer:
    name: str  # as the file has it
    scope: Scope
    flat_name: str
    adapters: tuple[Adapter, ...]  # none if its tensors are not understood


def read_layers(
    tensors: Mapping[str, StoredTensor], config: Mapping[str, Any], identity: Hashable
) -> list[Layer]:
    """Every tensor ends up in some layer, so that none goes unreported."""
    grouped: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    for name in sorted(tensors):
        layer, slot = split_slot(name)
        if slot and slot in grouped[layer]:  # a second PEFT adapter in the same file
            layer, slot = name, ""
        grouped[layer][slot] = tensors[name]
    layers = []
    for name, slots in grouped.items():
        try:
            adapters = [] if "" in slots else read_adapters(slots, *_peft_scaling(config, name))
        except Malformed:
            adapters = []
        named = (replace(each, identity=(identity, name, n)) for n, each in enumerate(adapters))
        layers.append(Layer(name, *locate(name), tuple(named)))
    return layers


def _peft_scaling(config: Mapping[str, Any], layer: str) -> tuple[float | None, bool]:
    """Alpha, and whether it is divided by the rank's root. diffusers prefixes keys by network."""
    words = layer.split(".")

    def setting(key: str) -> Any:
        return config.get(f"{words[0]}.{key}", config.get(key))

    alpha = setting("lora_alpha")
    if isinstance(exceptions := setting("alpha_pattern"), dict):
        endings = (".".join(words[start:]) for start in range(max(len(words) - 16, 0), len(words)))
        keys = (key for ending in endings for key in (ending, f"^{ending}"))
        alpha = next((exceptions[key] for key in keys if key in exceptions), alpha)
    usable = isinstance(alpha, int | float) and abs(alpha) < 1e30
    return float(alpha) if usable else None, setting("use_rslora") is True
