"""Marks for tests that need what only some systems have."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def _can_link():
    """Windows needs Developer Mode for it, and Wine makes no link without saying so."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


CAN_LINK = _can_link()
needs_symlinks = pytest.mark.skipif(not CAN_LINK, reason="this system makes no symbolic links")
