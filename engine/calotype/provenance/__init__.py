"""The settings in pictures, ours and other programs', and the way back to a request."""

from calotype.prompts.tags import without_folders
from calotype.provenance.identity import (
    Content,
    content_of,
    holds,
    identify,
    locate,
    note_output_folder,
)
from calotype.provenance.metadata import read_settings, settings_in_fields, text_fields
from calotype.provenance.restoration import (
    Restored,
    is_generation_text,
    restore,
    restore_original,
    restore_settings,
    restore_text,
)
from calotype.provenance.settings import Resource, Settings

__all__ = [
    "Content",
    "Resource",
    "Restored",
    "Settings",
    "content_of",
    "holds",
    "identify",
    "is_generation_text",
    "locate",
    "note_output_folder",
    "read_settings",
    "restore",
    "restore_original",
    "restore_settings",
    "restore_text",
    "settings_in_fields",
    "text_fields",
    "without_folders",
]
