"""A picture that a request carries with it, where another would name a file."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from calotype.system.files import expanded

_NOT_FRACTIONS = "its numbers are not between 0 and 1"


@dataclass(frozen=True)
class PictureData:
    """The bytes of a picture file."""

    data: bytes = field(repr=False)
    name: str = "the given picture"  # for messages; never a path to open

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, picture: Any) -> Self:
        """From a PIL image or an array, whose floats run from 0 to 1. ValueError for others."""
        import imagecodecs  # which `import calotype` should not wait for
        import numpy as np
        from PIL import Image

        if isinstance(picture, Image.Image) and picture.mode in ("F", "I"):
            numbers = np.asarray(picture)
            # Pillow's `convert` leaves these up to 255. An array's rules hold for them.
            if picture.mode == "F" and numbers.max() > 1:
                raise ValueError(_NOT_FRACTIONS)
            if picture.mode == "I" and numbers.min() >= 0 and numbers.max() <= 255:
                picture = picture.convert("L")
        if not isinstance(picture, Image.Image):
            array = np.asarray(picture)
            array = array[..., 0] if array.shape[2:] == (1,) else array
            if array.dtype.kind in "fb":
                if not ((array >= 0) & (array <= 1)).all():
                    raise ValueError(_NOT_FRACTIONS)
                array = np.rint(array * 255.0).astype(np.uint8)
            elif array.dtype.kind == "i" and ((array >= 0) & (array <= 255)).all():
                array = array.astype(np.uint8)  # as numpy makes masks and labels
            is_picture = array.ndim >= 2 and array.size and array.shape[2:] in ((), (3,), (4,))
            if array.dtype not in (np.uint8, np.uint16) or not is_picture:
                raise ValueError(f"it is an array of {array.dtype} with the shape {array.shape}")
            if array.dtype == np.uint16:
                return cls(bytes(imagecodecs.png_encode(array.ravel().reshape(array.shape), 1)))
            picture = Image.fromarray(array)
        file = io.BytesIO()
        kind = "TIFF" if picture.mode in ("CMYK", "F", "I", "LAB") else "PNG"
        traits = {key: picture.info[key] for key in ("icc_profile", "dpi") if picture.info.get(key)}
        picture.save(file, kind, compress_level=1, exif=picture.getexif(), **traits)
        return cls(file.getvalue())

    def to_data(self) -> dict[str, str]:
        return {"name": self.name, "base64": base64.b64encode(self.data).decode()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(base64.b64decode(data["base64"], validate=True), str(data["name"]))


PictureFile = Path | PictureData


def located(picture: str | PictureFile) -> PictureFile:
    return picture if isinstance(picture, PictureData) else expanded(picture)
