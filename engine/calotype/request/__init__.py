"""A job as data: its options, the rules between them, and how they are typed and stored."""

from calotype.request.items import AS_REFERENCE, Control, Lora, Region
from calotype.request.request import LANCZOS, OPTIONS, Request
from calotype.request.style import Style

__all__ = ["AS_REFERENCE", "LANCZOS", "OPTIONS", "Control", "Lora", "Region", "Request", "Style"]
