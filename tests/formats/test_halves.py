import numpy as np

from calotype.formats.encodings import F16


def test_a_large_run_of_halves_is_widened_exactly():
    bits = np.tile(np.arange(1 << 16, dtype=np.uint16), 4)
    unaligned = np.frombuffer(b"\0" + bits.tobytes(), np.uint8)[1:]
    expected = bits.view(np.float16).astype(np.float32)
    for decoded in map(F16.decode, (bits.view(np.uint8), unaligned)):
        assert np.array_equal(decoded, expected, equal_nan=True)
        assert np.array_equal(np.signbit(decoded), np.signbit(expected))
