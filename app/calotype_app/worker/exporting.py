"""Copies of pictures for use elsewhere."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calotype import images

Size = tuple[int, int]


@dataclass(frozen=True)
class ExportOptions:
    suffix: str = ".png"
    long_side: int = 0  # 0 keeps each picture's size
    use_upscaler: bool = True  # where that enlarges it
    quality: int = 92
    dpi: int = 0  # 0 keeps each picture's own
    keep_settings: bool = True  # and EXIF and XMP data

    def size_for(self, size: Size) -> Size:
        scale = self.long_side / max(size) if self.long_side else 1
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


@dataclass(frozen=True)
class TooSmall:
    """It has to go through the upscaler first."""

    source: Path
    target: images.Target
    scale: float


def export(
    source: Path, target: images.Target, options: ExportOptions, enlarged: Path | None = None
) -> images.Written | TooSmall:
    """The settings always come from `source`, and the pixels from `enlarged` if it is given."""
    inputs = [source, enlarged or source]
    if isinstance(target, images.Named):
        target.check(inputs)
    photo, notices = images.load_photo_with_notices(enlarged or source)
    size = options.size_for(photo.size)
    images.format_of(target.path.suffix, size)
    if options.use_upscaler and not enlarged and max(size) > max(photo.size):
        return TooSmall(source, target, max(size) / max(photo.size))
    traits = replace(photo.traits, dpi=(options.dpi,) * 2) if options.dpi else photo.traits
    if not options.keep_settings:
        traits = replace(traits, exif=b"", xmp=b"")
        _wipe_hidden_settings(photo)
    fields = images.all_fields(source) if options.keep_settings else {}
    photo = images.Photo(photo.values, traits).fitted(size)
    written = images.save_picture(photo, target, fields, inputs=inputs, quality=options.quality)
    return replace(written, notices=notices + written.notices)


def _wipe_hidden_settings(photo: images.Photo) -> None:
    """NovelAI, and an extension of A1111, also spell them in the lowest bits, down the columns."""
    if photo.values.dtype != np.uint8:
        return
    for layers in (photo.values[..., :3], photo.values[..., 3:]):
        bits = layers[:64, :64].swapaxes(0, 1).ravel()[:64] & 1
        if np.packbits(bits).tobytes() == b"stealth_":
            layers[...] = layers & 254 | layers >> 7  # so that 0 and 255 stay
