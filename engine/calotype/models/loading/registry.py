"""Every family and kind of part, found by looking through their packages."""

import importlib
import pkgutil
from collections.abc import Iterable

from calotype.models import autoencoders, families, text
from calotype.models.base import Part
from calotype.models.family import FAMILIES, Family, GgufRules, PartKind
from calotype.models.names import Alias

PART_KINDS: dict[str, PartKind] = {}


def discover() -> None:
    """Takes each module's `FAMILY` and `PART_KINDS`."""
    modules = [
        importlib.import_module(f"{package.__name__}.{module.name}")
        for package in (autoencoders, text, families)
        for module in pkgutil.iter_modules(package.__path__)
    ]
    FAMILIES.clear()
    FAMILIES.update({m.FAMILY.name: m.FAMILY for m in modules if hasattr(m, "FAMILY")})
    PART_KINDS.clear()
    PART_KINDS.update({kind.name: kind for m in modules for kind in getattr(m, "PART_KINDS", ())})


def gguf_rules(part: Part) -> GgufRules | None:
    owner = _owner(part)
    return owner.gguf if owner else None


def lora_aliases(part: Part) -> Iterable[Alias]:
    owner = _owner(part)
    if isinstance(owner, Family):
        return owner.lora.aliases(part.tensors)
    return owner.aliases(part.tensors) if owner else ()


def _owner(part: Part) -> Family | PartKind | None:
    return FAMILIES.get(str(part.family)) if part.role == "denoiser" else PART_KINDS.get(part.kind)


discover()
