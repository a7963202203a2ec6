"""A LoRA file's tensors, gathered by the layer that they change."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from calotype.adapters.lora.adapters import Adapter, Configured, Malformed, read_adapters
from calotype.adapters.lora.dialects import Scope, locate, split_slot
from calotype.formats.limits import Unusable
from calotype.formats.tensors import StoredTensor

MAX_LAYERS = 4096

_DEEPEST = 16  # words in a layer's name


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
        if len(grouped) > MAX_LAYERS:
            raise Unusable(
                f"has more than {MAX_LAYERS:,} layers, far above any real LoRA. Choose another."
            )
    layers = []
    for name, slots in grouped.items():
        try:
            adapters = [] if "" in slots else read_adapters(slots, _configured(config, name))
        except Malformed:
            adapters = []
        named = (replace(each, identity=(identity, name, n)) for n, each in enumerate(adapters))
        layers.append(Layer(name, *locate(name), tuple(named)))
    return layers


def _configured(config: Mapping[str, Any], layer: str) -> Configured:
    """diffusers prefixes each key with its network. Patterns are taken as plain endings."""
    if not config:
        return Configured()
    words = layer.split(".")
    endings = [".".join(words[-count:]) for count in range(min(len(words), _DEEPEST), 0, -1)]

    def setting(key: str) -> Any:
        return config.get(f"{words[0]}.{key}", config.get(key))

    def number(value: object, exceptions: object) -> float | None:
        if isinstance(exceptions, dict):
            keys = (key for ending in endings for key in (ending, f"^{ending}"))
            value = next((exceptions[key] for key in keys if key in exceptions), value)
        return float(value) if isinstance(value, int | float) and abs(value) < 1e30 else None

    return Configured(
        number(setting("lora_alpha") or setting("alpha"), setting("alpha_pattern")),
        number(setting("r"), setting("rank_pattern")),
        setting("use_rslora") is True,
    )
