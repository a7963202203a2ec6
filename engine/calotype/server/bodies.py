"""What the requests of both APIs share: their pictures, and how nulls and unknown fields count."""

import base64
from collections.abc import Iterator
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from calotype import images
from calotype.errors import InputError
from calotype.events import ImageEvent
from calotype.images.pixels import Size
from calotype.jobs.inputs import open_source
from calotype.request.picture_data import PictureData


class Body(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    def ignored(self, prefix: str = "") -> Iterator[str]:
        extras = (self.model_extra or {}).items()
        return (prefix + name for name, value in extras if not self.is_harmless(name, value))

    def is_harmless(self, name: str, value: object) -> bool:
        """Whether nothing is lost by leaving out this unknown field."""
        return not value


def faults(error: ValidationError | RequestValidationError) -> str:
    return " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:5])


def from_base64(text: str, field: str) -> PictureData:
    """Bare, or as a data URL. No other URL is ever fetched."""
    bare = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return PictureData(base64.b64decode("".join(bare.split()), validate=True), field)
    except ValueError:
        raise InputError(f"{field} must be a picture in base64, not a path or a URL.") from None


def stretched(picture: PictureData, size: Size) -> PictureData:
    """To the shape of `size`, where the engine would crop it."""
    width, height = open_source(picture).size
    if width * size[1] == height * size[0]:
        return picture
    return images.as_data(images.load_photo(picture).resized(size), picture.name)


def to_base64(picture: ImageEvent, suffix: str = ".png", quality: int = images.QUALITY) -> str:
    data = b"".join(images.encoded(picture.photo, suffix, picture.metadata, quality=quality))
    return base64.b64encode(data).decode()
