"""A PNG is packed in strips, on several threads."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest

from calotype.images import Photo, png


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (300, 1, 2), (3, 200, 3), (41, 37, 4), (40, 25, 1)])
def test_the_strips_make_one_stream(monkeypatch, shape, dtype, compressed):
    monkeypatch.setattr(png, "_STRIP_PIXELS", 100)
    values = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)[::-1]
    data = b"".join(png.encoded(Photo(values), {"a": "b"}, compressed=compressed))
    assert np.array_equal(imagecodecs.png_decode(data).reshape(shape), values)
    file = io.BytesIO(data)
    stream = b"".join(file.read(length) for kind, length in png.chunks(file) if kind == b"IDAT")
    assert len(zlib.decompress(stream)) == values.nbytes + len(values)  # which checks its sum
