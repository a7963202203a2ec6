"""Gaussian noise that one seed fixes on every device, equal to what other generators draw."""

import math
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calotype.system.arrays import Floats, Shape

Noise = Callable[[], Floats]
Words = NDArray[np.integer[Any]]  # 32 bits each, held in 64 unsigned ones to fit a product

_LOW_WORD = 0xFFFFFFFF
_GROUP = 16


def torch_cpu(seed: int, shape: Shape) -> Noise:
    """The draws of `torch.randn(shape, generator=torch.Generator("cpu").manual_seed(seed))`."""
    twister = np.random.RandomState(seed & _LOW_WORD)
    size = math.prod(shape)

    def uniforms(amount: int) -> Floats:
        words = twister.randint(0, 2**32, amount, dtype=np.uint32)
        return (words & 0xFFFFFF).astype(np.float32) / np.float32(2**24)

    def draw() -> Floats:
        values = uniforms(max(size, _GROUP))
        whole = len(values) - len(values) % _GROUP
        values[:whole] = _box_muller(values[:whole])
        if whole < len(values):
            values[-_GROUP:] = _box_muller(uniforms(_GROUP))
        return values[:size].reshape(shape)

    return draw


def torch_cuda(seed: int, shape: Shape) -> Noise:
    """The draws of A1111 on an NVIDIA card, as its own "NV" generator imitates them."""
    index = np.arange(math.prod(shape), dtype=np.uint64)
    zero = np.zeros_like(index)
    calls = count()

    def draw() -> Floats:
        words = philox((zero + next(calls), zero, index, zero), seed)
        u, v = ((word + 0.5) / 2**32 for word in words[:2])
        values: Floats = (np.sqrt(-2 * np.log(u)) * np.sin(2 * np.pi * v)).astype(np.float32)
        return values.reshape(shape)

    return draw


def varied(noise: Floats, other: Floats, amount: float) -> Floats:
    """Turns [channels, height, width] noise towards another seed's, keeping its strength.

    This is Shoemake's spherical interpolation. Each column turns by itself, as in A1111, so that
    its variation seeds mean the same here.
    """
    if amount == 0:
        return noise
    first, second = noise.astype(np.float64), other.astype(np.float64)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    # Opposite columns, which only the tiniest latents have, lie on no one arc.
    cosine = np.clip((first * second).sum(axis=1) / lengths, -0.9, 1 - 1e-9)
    angle = np.arccos(cosine)[:, None]
    turned = np.sin((1 - amount) * angle) * first + np.sin(amount * angle) * second
    return np.asarray(turned / np.sin(angle), np.float32)


def philox(counter: tuple[Words, ...], key: int) -> tuple[Words, ...]:
    """Philox4x32-10 of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    a, b, c, d = counter
    low, high = key & _LOW_WORD, key >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (second >> 32) ^ b ^ low, (first >> 32) ^ d ^ high
        b, d = second & _LOW_WORD, first & _LOW_WORD
        low, high = (low + 0x9E3779B9) & _LOW_WORD, (high + 0xBB67AE85) & _LOW_WORD
    return a, b, c, d


def _box_muller(uniforms: Floats) -> Floats:
    first, second = uniforms.reshape(-1, 2, _GROUP // 2).swapaxes(0, 1)
    radius, angle = np.sqrt(-2 * np.log(1 - first)), np.float32(2 * np.pi) * second
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1).reshape(-1)


GENERATORS: Mapping[str, Callable[[int, Shape], Noise]] = {"cpu": torch_cpu, "cuda": torch_cuda}
