"""Copies of pictures for use elsewhere."""

from dataclasses import dataclass
from pathlib import Path

from calotype import InputError, images

Size = tuple[int, int]


@dataclass(frozen=True)
class ExportOptions:
    suffix: str = ".png"
    long_side: int = 0  # 0 keeps each picture's size
    use_upscaler: bool = True  # where that enlarges it
    quality: int = 92
    dpi: int = 0  # 0 writes none
    keep_settings: bool = True

    def size_for(self, size: Size) -> Size:
        scale = self.long_side / max(size) if self.long_side else 1
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


@dataclass(frozen=True)
class Exported:
    target: Path
    is_new: bool  # or it has replaced a file, which cannot be undone


@dataclass(frozen=True)
class TooSmall:
    """It has to go through the upscaler first."""

    source: Path
    target: Path
    scale: float


def export(
    source: Path, target: Path, options: ExportOptions, enlarged: Path | None = None
) -> Exported | TooSmall:
    """The settings always come from `source`, and the pixels from `enlarged` if it is given."""
    is_new = not target.exists()
    if not is_new and target.samefile(source):
        raise InputError(f"{source.name} cannot be exported over itself. Choose another name.")
    picture = images.load_image(enlarged or source, keep_alpha=True)
    size = options.size_for(picture.size)
    if options.use_upscaler and not enlarged and max(size) > max(picture.size):
        return TooSmall(source, target, max(size) / max(picture.size))
    pixels = picture.pixels if size == picture.size else images.fit(picture.pixels, size)
    fields = images.read_fields(source) if options.keep_settings else {}
    images.save_as(pixels, target, fields, quality=options.quality, dpi=options.dpi or None)
    return Exported(target, is_new)
