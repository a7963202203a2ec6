"""Model families: how to recognise one, its parts, defaults and conditioning."""

from calotype.models.family import Unsupported
from calotype.models.loading.identity import Identity, identify
from calotype.models.loading.parts import MissingPart, open_model
from calotype.models.loading.registry import FAMILIES

__all__ = ["FAMILIES", "Identity", "MissingPart", "Unsupported", "identify", "open_model"]
