"""Keeps the computer from sleeping during long work. The screen may still turn off."""

import ctypes
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1  # for Windows' SetThreadExecutionState


@contextmanager
def awake(why: str) -> Iterator[None]:
    """To be entered and left on one thread."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetThreadExecutionState(_CONTINUOUS | _SYSTEM_REQUIRED)
        try:
            yield
        finally:
            ctypes.windll.kernel32.SetThreadExecutionState(_CONTINUOUS)
        return
    commands = (
        ["caffeinate", "-i"],
        ["systemd-inhibit", "--what=sleep", "--who=Calotype", f"--why={why}"],
    )
    if command := next((each for each in commands if shutil.which(each[0])), None):
        # `cat` ends with its input, and so also when this process dies.
        with subprocess.Popen([*command, "cat"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL):
            yield
    else:
        yield
