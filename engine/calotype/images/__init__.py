"""Picture files: their pixels, their traits and their text fields."""

from calotype.images.encoders import FORMATS, QUALITY, as_data, encoded, format_of, losses
from calotype.images.fields import all_fields, read_fields
from calotype.images.headers import SUFFIXES
from calotype.images.masks import read_mask
from calotype.images.photo import Photo, Traits
from calotype.images.reader import Picture, fit, load_image, load_photo, load_photo_with_notices
from calotype.images.writer import (
    Free,
    Named,
    Numbered,
    Series,
    Target,
    Written,
    place,
    save_picture,
)

__all__ = [
    "FORMATS",
    "QUALITY",
    "SUFFIXES",
    "Free",
    "Named",
    "Numbered",
    "Photo",
    "Picture",
    "Series",
    "Target",
    "Traits",
    "Written",
    "all_fields",
    "as_data",
    "encoded",
    "fit",
    "format_of",
    "load_image",
    "load_photo",
    "load_photo_with_notices",
    "losses",
    "place",
    "read_fields",
    "read_mask",
    "save_picture",
]
