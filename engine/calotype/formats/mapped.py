"""A file on disk as a source of tensor bytes."""

import mmap
import os
import sys
from pathlib import Path

import numpy as np

from calotype.arrays import Bytes
from calotype.errors import InputError
from calotype.formats.limits import Unusable


class MappedFile:
    """Mapped on first use, so that reading a header holds nothing open."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.size = status.st_size
        self.identity = (str(path.resolve()), status.st_size, status.st_mtime_ns)
        self._map: mmap.mmap | None = None

    def read(self, offset: int, size: int) -> Bytes:
        if self._map is None:
            self._map = self._open()
        return np.frombuffer(self._map, np.uint8, size, offset if size else 0)

    def release(self, offset: int, size: int) -> None:
        if sys.platform != "win32" and self._map is not None and size:
            start = offset - offset % mmap.PAGESIZE
            self._map.madvise(mmap.MADV_DONTNEED, start, offset + size - start)

    def require(self, end: int) -> None:
        """Refuse a file that stops before `end`."""
        if end > self.size:
            raise Unusable(
                f"is cut off: it has {self.size:,} of {end:,} bytes, so {end - self.size:,} bytes "
                "are missing. Finish the download, or download it again."
            )

    def _open(self) -> mmap.mmap:
        try:
            with Path(self.identity[0]).open("rb") as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != self.identity[1:]:
                    raise InputError(f"{self.path} changed while it was in use. Try again.")
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise InputError(
                f"{self.path} can no longer be read ({error.strerror}). "
                "Put it back, or choose another file."
            ) from None
