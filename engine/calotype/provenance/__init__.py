"""The settings in pictures, ours and other programs', and the way back to a request."""

from calotype.provenance.metadata import read_settings, text_fields
from calotype.provenance.restoring import Restored, restore
from calotype.provenance.settings import Resource, Settings

__all__ = ["Resource", "Restored", "Settings", "read_settings", "restore", "text_fields"]
