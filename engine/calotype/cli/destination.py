"""Where the command line puts its pictures."""

import os
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from calotype import images
from calotype.arrays import Bytes
from calotype.errors import InputError
from calotype.events import ImageEvent
from calotype.locations import expanded


def add_output_options(parser: ArgumentParser) -> None:
    where = "a PNG, JPEG or WebP to write, or a folder; default: a new name in the current folder"
    parser.add_argument("-o", "--output", metavar="FILE", default=".", help=where)
    parser.add_argument("--dry-run", action="store_true", help="plan memory and load nothing")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


class Destination:
    """Checked before the job runs, so that a typing error costs no work."""

    def __init__(self, given: str, *, several: bool) -> None:
        self._path, self._several = expanded(given), several
        try:
            self._is_folder = given.endswith(("/", os.sep)) or self._path.is_dir()
            folder = self._path if self._is_folder else self._path.parent
            existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        except OSError as error:
            raise InputError(f"Cannot write to {given}: {error.strerror}. Change -o.") from None
        if not self._is_folder and self._path.suffix.lower() not in images.FORMATS:
            raise InputError(f"-o {given} must end in .png, .jpg or .webp, or in / for a folder.")
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            cause = "is read-only" if existing.is_dir() else "is not a folder"
            raise InputError(
                f"Cannot write to {given}: {existing} {cause}. Choose another with -o."
            )

    def would_replace(self, original: Path) -> bool:
        is_replaced = not (self._is_folder or self._several) and self._path.exists()
        return is_replaced and original.exists() and self._path.samefile(original)

    def save(self, image: ImageEvent) -> Path:
        def write() -> Path:
            if self._several and not self._is_folder:
                return images.save_series(image.pixels, self._path, image.metadata)
            if self._is_folder:  # its name may end as a picture's does
                with suppress(OSError):  # saving says what is wrong
                    self._path.mkdir(parents=True)
            return image.save(self._path)

        return _rescuing(write, image.save)

    def save_sheet(self, pixels: Bytes) -> Path:
        """It takes the name that was given, which its cells have with a number."""

        def in_folder(folder: Path) -> Path:
            return images.save_numbered(pixels, folder, "grid", {})

        def write() -> Path:
            return (
                in_folder(self._path) if self._is_folder else images.save_as(pixels, self._path, {})
            )

        return _rescuing(write, in_folder)


def _rescuing(write: Callable[[], Path], write_in: Callable[[Path], Path]) -> Path:
    try:
        return write()
    except InputError as error:
        try:
            rescued = write_in(Path(tempfile.gettempdir()))
        except InputError:
            raise error from None
        raise InputError(error.message, f" The picture is safe in {rescued}.") from None
