"""Pictures as clients send and expect them."""

import base64

from calotype import images
from calotype.errors import InputError
from calotype.events import ImageEvent
from calotype.request.picture_data import PictureData


def from_base64(text: str, field: str) -> PictureData:
    """Bare, or as a data URL. No other URL is ever fetched."""
    bare = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return PictureData(base64.b64decode("".join(bare.split()), validate=True), field)
    except ValueError:
        raise InputError(f"{field} must be a picture in base64, not a path or a URL.") from None


def to_base64(picture: ImageEvent, suffix: str = ".png", quality: int = images.QUALITY) -> str:
    data = b"".join(images.encoded(picture.photo, suffix, picture.metadata, quality=quality))
    return base64.b64encode(data).decode()
