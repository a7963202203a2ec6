"""The settings in pictures, ours and other programs', and the way back to a request."""

from calotype.provenance.metadata import read_settings, text_fields
from calotype.provenance.restoring import (
    Restored,
    is_generation_text,
    restore,
    restore_original,
    restore_text,
)
from calotype.provenance.settings import Resource, Settings

__all__ = [
    "Resource",
    "Restored",
    "Settings",
    "is_generation_text",
    "read_settings",
    "restore",
    "restore_original",
    "restore_text",
    "text_fields",
]
