"""How the reference scripts end, and fetch other people's files."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tests.support.pictures import psnr


def packaged(requirement, name):
    """A file of a Python package, which is not installed."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        subprocess.run([*pip, requirement], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(name)


def save_and_compare(outputs, file, *, check):
    """With `check` nothing is saved, so the outputs must be those that the file holds."""
    if not check:
        np.savez_compressed(file, **outputs)
    with np.load(file) as stored:
        for name, values in outputs.items():
            complaint = f"{name} in {file} is out of date"
            if values.dtype == np.uint8:
                assert psnr(values, stored[name]) > 60, complaint
            else:
                np.testing.assert_allclose(values, stored[name], atol=1e-3, err_msg=complaint)
