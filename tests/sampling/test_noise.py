from pathlib import Path

import numpy as np
import pytest

from calotype.sampling.noise import philox, torch_cpu, torch_cuda

REFERENCE = np.load(Path(__file__).with_name("reference.npz"))


@pytest.mark.parametrize("key", [key for key in REFERENCE if key.startswith("noise/")])
def test_cpu_noise_equals_torch_over_successive_draws(key):
    draw = torch_cpu(int(key.removeprefix("noise/")), REFERENCE[key].shape[1:])
    np.testing.assert_allclose([draw(), draw()], REFERENCE[key], atol=2e-6)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((0xFFFFFFFF,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0A4093822,
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_known_answers_of_random123(counter, key, expected):
    words = philox(tuple(np.array([word], np.uint64) for word in counter), key)
    assert tuple(word.item() for word in words) == expected


def test_cuda_noise_gives_the_values_that_a1111_documents():
    draw = torch_cuda(0, (2, 3))
    documented = [[-0.92466259, -0.42534415, -2.6438457], [0.14518388, -0.12086647, -0.57972564]]
    np.testing.assert_allclose(draw(), documented, atol=1e-6)
    assert not np.allclose(draw(), documented, atol=0.1)
