"""Picture files: their pixels and their text fields."""

from calotype.images.fields import read_fields
from calotype.images.loading import SUFFIXES, Picture, fit, fit_mask, load_image, load_mask
from calotype.images.saving import (
    FORMATS,
    QUALITY,
    encoded,
    save_as,
    save_numbered,
    save_series,
)

__all__ = [
    "FORMATS",
    "QUALITY",
    "SUFFIXES",
    "Picture",
    "encoded",
    "fit",
    "fit_mask",
    "load_image",
    "load_mask",
    "read_fields",
    "save_as",
    "save_numbered",
    "save_series",
]
