"""Picture files: writing them, reading them, and the settings inside them."""

from calotype.images.loading import SUFFIXES, Picture, fit, fit_mask, load_image, load_mask
from calotype.images.metadata import read_settings, text_fields
from calotype.images.saving import export, save_numbered, save_png
from calotype.images.settings import Resource, Settings

__all__ = [
    "SUFFIXES",
    "Picture",
    "Resource",
    "Settings",
    "export",
    "fit",
    "fit_mask",
    "load_image",
    "load_mask",
    "read_settings",
    "save_numbered",
    "save_png",
    "text_fields",
]
