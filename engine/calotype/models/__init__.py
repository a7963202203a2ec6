"""Model families: how to recognise one, its parts, defaults and conditioning."""

from calotype.models.family import FAMILIES
from calotype.models.loading.identity import Identity, identify
from calotype.models.loading.parts import MissingPart, open_model
from calotype.models.sections import Unsupported

__all__ = ["FAMILIES", "Identity", "MissingPart", "Unsupported", "identify", "open_model"]
