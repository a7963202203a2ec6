"""Where `calotype generate` puts its pictures."""

import itertools
import os
import tempfile
from pathlib import Path

from calotype.errors import InputError
from calotype.events import ImageEvent
from calotype.locations import expanded


class Destination:
    """Checked before the job runs, so that a typing error costs no work."""

    def __init__(self, given: str, count: int) -> None:
        self._path, self._count = expanded(given), count
        try:
            self._is_folder = given.endswith(("/", os.sep)) or self._path.is_dir()
            folder = self._path if self._is_folder else self._path.parent
            existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        except OSError as error:
            raise InputError(f"Cannot write to {given}: {error.strerror}. Change -o.") from None
        if not self._is_folder and self._path.suffix.lower() != ".png":
            raise InputError(f"-o {given} must end in .png, or in / to name a folder.")
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            cause = "is read-only" if existing.is_dir() else "is not a folder"
            raise InputError(
                f"Cannot write to {given}: {existing} {cause}. Choose another with -o."
            )

    def save(self, image: ImageEvent) -> Path:
        try:
            return image.save(self._target())
        except InputError as error:
            try:
                rescued = image.save(tempfile.gettempdir())
            except InputError:
                raise error from None
            raise InputError(f"{error} The picture is safe in {rescued}.") from None

    def _target(self) -> Path:
        if self._is_folder or self._count == 1:
            return self._path
        names = (self._path.with_stem(f"{self._path.stem}-{n}") for n in itertools.count(1))
        return next(name for name in names if not os.path.lexists(name))
