"""Model families: how to recognise one, its parts, defaults and conditioning."""

from calotype.families.family import Unsupported
from calotype.families.loading import MissingPart, open_model
from calotype.families.recognition import Identity, identify
from calotype.families.registry import FAMILIES

__all__ = ["FAMILIES", "Identity", "MissingPart", "Unsupported", "identify", "open_model"]
