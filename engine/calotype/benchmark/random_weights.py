"""Tensors of any size, filled with plausible random numbers at no cost in time or memory.

Each reads from its own place in a repeating pattern, scaled so that activations stay near 1.
"""

import functools
import math
import re
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from calotype.formats.encodings import ENCODINGS, F16, Encoding
from calotype.formats.quantise import encode
from calotype.formats.tensors import StoredTensor, computed
from calotype.system.arrays import Bytes, Floats, Shape

_PATTERN = 256 * 4099  # whole blocks, and prime to every width so that no two rows are alike
_READ_AT_ONCE = 1 << 24
_TABLES = ("token_embedding", "shared.", "embed_tokens", ".embed.", "relative_attention_bias")
#: Vectors that are added to something, and norms that multiply by 1 + their weight.
_NEAR_ZERO = re.compile(r"(bias|mean|\.lin|(qknorm\.\w+|prenorm|postnorm)\.scale)$")


@functools.lru_cache(maxsize=16)
def _pattern(encoding: Encoding, deviation: float) -> Bytes:
    values = np.random.default_rng(0).standard_normal(_PATTERN, np.float32) * np.float32(deviation)
    raw = encode(values, encoding)
    return np.tile(raw, _READ_AT_ONCE // len(raw) + 2)


@dataclass(frozen=True)
class _Repeating:
    """Stands for a whole file; tensors lie one after another in it."""

    identity: Hashable
    encoding: Encoding
    deviation: float
    origin: int
    phase: int

    def read(self, offset: int, size: int) -> Bytes:
        pattern, period = _pattern(self.encoding, self.deviation), self.encoding.nbytes(_PATTERN)
        start = (offset - self.origin + self.phase * self.encoding.block_bytes) % period
        part = pattern[start : start + size]
        return part if len(part) == size else np.resize(pattern[start : start + period], size)

    def release(self, offset: int, size: int) -> None:
        """The pattern is shared, so there is nothing to let go."""


def random_tensors(
    label: str, layout: Mapping[str, Shape], encoding_name: str = "F16"
) -> dict[str, StoredTensor]:
    """Matrices whose rows are whole blocks get the encoding; other weights F16, vectors F32."""
    wanted, tensors, offset = ENCODINGS[encoding_name], {}, 0
    for name, shape in layout.items():
        seed = zlib.crc32(name.encode())
        if len(shape) < 2 or name.endswith(".gamma"):
            fill = functools.partial(_vector, name, shape, seed)
            tensors[name] = computed((label, name), shape, fill)
            continue
        is_table = any(word in name for word in _TABLES)
        quantised = len(shape) == 2 and shape[0] > 1 and shape[1] % max(wanted.block_size, 64) == 0
        encoding = wanted if quantised and "relative" not in name else F16
        deviation = 1.0 if is_table else 2.0 ** -round(math.log2(math.prod(shape[1:])) / 2)
        if "SelfAttention.q." in name:
            deviation /= 8  # T5 leaves its scores unscaled
        source = _Repeating((label, encoding_name), encoding, deviation, offset, seed)
        tensors[name] = StoredTensor(source, offset, shape, encoding)
        offset += tensors[name].nbytes
    return tensors


def _vector(name: str, shape: Shape, seed: int) -> Floats:
    noise = np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(0.05)
    return noise if _NEAR_ZERO.search(name) else noise + 1
