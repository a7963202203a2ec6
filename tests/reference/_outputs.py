"""How the reference scripts end."""

import numpy as np

from tests.support.pictures import psnr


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
