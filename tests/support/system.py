"""What differs from system to system."""

import ctypes
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

_FSCTL_SET_SPARSE = 0x900C4


def _can_link():
    """Windows needs Developer Mode for it, and Wine makes no link without saying so."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
CAN_LINK = _can_link()
needs_symlinks = pytest.mark.skipif(
    not CAN_LINK, reason="Wine makes no symbolic links, nor Windows without Developer Mode"
)


def create_sparse(path, size):
    """An open file of zeros that takes no room. On Windows, `truncate` would write them all."""
    file = path.open("wb")
    if sys.platform == "win32":
        import msvcrt

        handle, count = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno())), ctypes.c_uint32()
        control = ctypes.windll.kernel32.DeviceIoControl
        assert control(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(count), None)
    file.seek(size - 1)
    file.write(b"\0")
    file.seek(0)
    return file


# On Windows, psutil's `open_files` kills threads that are slow to answer, which can deadlock.
def is_open(path):
    if sys.platform != "win32":
        return str(path) in [file.path for file in psutil.Process().open_files()]
    try:
        path.rename(path.with_name("renamed")).rename(path)
    except PermissionError:
        return True
    return False


def count_open_files():
    process = psutil.Process()
    return process.num_handles() if sys.platform == "win32" else len(process.open_files())
