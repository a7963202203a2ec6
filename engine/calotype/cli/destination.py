"""Where the command line puts its pictures."""

import os
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from pathlib import Path

from calotype import images
from calotype.errors import InputError
from calotype.events import ImageEvent
from calotype.images.pixels import Size
from calotype.system.arrays import Bytes
from calotype.system.files import expanded, unsaved_folder


def add_output_options(parser: ArgumentParser) -> None:
    where = "a PNG, JPEG, WebP or TIFF, or a folder; default: a new name in the current folder"
    parser.add_argument("-o", "--output", metavar="FILE", default=".", help=where)
    add_report_options(parser)


def add_report_options(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="plan memory and load nothing")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


class Destination:
    """Checked before the job runs, so that a typing error costs no work."""

    def __init__(self, given: str, *, several: bool) -> None:
        self._path, self._several = expanded(given), several
        self._inputs: list[Path] = []
        try:
            self._is_folder = given.endswith(("/", os.sep)) or self._path.is_dir()
            folder = self._path if self._is_folder else self._path.parent
            existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        except OSError as error:
            raise InputError(f"Cannot write to {given}: {error.strerror}. Change -o.") from None
        if not self._is_folder and self._path.suffix.lower() not in images.FORMATS:
            raise InputError(
                f"-o {given} must end in .png, .jpg, .webp or .tif, or in / for a folder."
            )
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            cause = "is read-only" if existing.is_dir() else "is not a folder"
            raise InputError(
                f"Cannot write to {given}: {existing} {cause}. Choose another with -o."
            )

    def protect(self, inputs: Iterable[Path], *, has_sheet: bool) -> None:
        """InputError if one of them, or a read-only file, would be replaced."""
        self._inputs = list(dict.fromkeys(inputs))
        if not self._is_folder and (has_sheet or not self._several):
            images.Named(self._path).check(self._inputs)

    def check_size(self, size: Callable[[], Size]) -> None:
        if not self._is_folder and images.format_of(self._path.suffix) == "WebP":
            images.format_of(self._path.suffix, size())  # no job outgrows the other formats

    def save(self, image: ImageEvent) -> images.Written:
        name = images.Series(self._path) if self._several else images.Named(self._path)
        return self._write(image.photo, name, image.label, dict(image.metadata))

    def save_photo(self, photo: images.Photo, label: str) -> images.Written:
        return self._write(photo, images.Named(self._path), label, {})

    def save_sheet(self, pixels: Bytes) -> Path:
        """It takes the name that was given, which its cells have with a number."""
        return self.save_photo(images.Photo(pixels), "grid").path

    def _write(
        self, photo: images.Photo, name: images.Target, label: str, fields: dict[str, str]
    ) -> images.Written:
        target = images.Numbered(self._path, label) if self._is_folder else name
        try:
            return images.save_picture(photo, target, fields, inputs=self._inputs)
        except InputError as error:
            for folder in (unsaved_folder(), Path(tempfile.gettempdir())):
                try:
                    rescued = images.save_picture(photo, images.Numbered(folder, label), fields)
                except InputError:
                    continue
                safe = f" The picture is safe in {rescued.path}."
                raise InputError(error.message, safe) from None
            raise
