"""A file on disk as a source of tensor bytes.

Files are read, never mapped: touching a map of a file that has shrunk, or whose drive has gone,
kills the process. Each read opens the file anew, so none stays locked or keeps its drive busy.
"""

import os
from pathlib import Path

from calotype.errors import InputError
from calotype.formats.limits import Unusable
from calotype.formats.tensors import DirectSource
from calotype.system.arrays import Bytes
from calotype.system.files import Stamp


class DiskFile(DirectSource):
    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.size = status.st_size
        self._real_path, self._stamp = path.resolve(), Stamp.of(status)
        self.identity = self.file = (str(self._real_path), self._stamp)

    def read_into(self, offset: int, target: Bytes) -> None:
        unfilled = target.data
        try:
            with self._real_path.open("rb", buffering=0) as file:
                file.seek(offset)
                while unfilled and (count := file.readinto(unfilled)):
                    unfilled = unfilled[count:]
                # Asked last, so that a change during the read counts. Not by inode: FAT and some
                # network drives renumber a file that nobody holds open.
                unchanged = Stamp.of(os.fstat(file.fileno())).lasting == self._stamp.lasting
        except OSError as error:
            raise InputError(
                f"{self.path} can no longer be read ({error.strerror}). "
                "Put it back, or choose another file.",
                file=self.path,
            ) from None
        if unfilled or not unchanged:
            raise InputError(
                f"{self.path} changed while it was in use. Try again once it is whole.",
                file=self.path,
            )

    def require(self, end: int) -> None:
        """Refuse a file that stops before `end`."""
        if end > self.size:
            raise Unusable(
                f"is cut off: it has {self.size:,} of {end:,} bytes, so {end - self.size:,} bytes "
                "are missing. Finish the download, or download it again."
            )
