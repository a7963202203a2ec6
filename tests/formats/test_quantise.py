import gguf
import numpy as np
import pytest

from calotype.formats.encodings import ENCODINGS
from calotype.formats.quantise import encode, recoded

#: Relative RMS error on normal values. Q4_K beats Q4_0 (0.086) at the same size.
ERRORS = {"Q2_K": 0.29, "Q3_K": 0.155, "Q4_K": 0.075, "Q5_K": 0.038, "Q6_K": 0.0182}
NORMAL = np.random.default_rng(0).standard_normal((600, 256), np.float32)


def round_trip(values, name):
    """Back through the gguf package's own dequantiser."""
    blocks = encode(values, ENCODINGS[name]).reshape(len(values), -1)
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])


def error(values, name):
    return np.sqrt(np.mean((round_trip(values, name) - values) ** 2) / np.mean(values**2))


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("scale", [0.02, 1, 3000])
def test_k_quants_reach_their_precision(name, scale):
    assert error(NORMAL * np.float32(scale), name) < ERRORS[name]


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.filterwarnings("error")
def test_awkward_blocks(name):
    loudness = np.repeat(np.float32([1, 8, 0.3, 2, 0, 5, 1, 0.5]), 32)
    constant = np.ones((2, 256), np.float32)
    for values in (NORMAL * loudness, np.abs(NORMAL) + 3, -np.abs(NORMAL), constant, -constant):
        assert error(values, name) < 1.15 * ERRORS[name]
    for dead in (0, 1e-39, 1e-12):
        assert not round_trip(NORMAL[:4] * np.float32(dead), name).any()


@pytest.mark.parametrize("name", ["Q4_K", "Q8_0", "BF16"])
def test_any_range_reads_as_in_the_whole(name):
    tensor = recoded(NORMAL[:8], name)
    np.testing.assert_array_equal(tensor.values(300, 1300), tensor.array().ravel()[300:1300])
    np.testing.assert_array_equal(tensor.source.read(37, 501), tensor.raw()[37:538])
