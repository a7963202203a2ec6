"""Draws a language model's next token from its logits."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calotype.system.arrays import Floats

_COLUMNS = 2048  # and so the largest top-k


@dataclass(frozen=True)
class TokenSampler:
    """In transformers' order. The defaults are those of ComfyUI's template for Krea 2."""

    temperature: float = 0.7
    top_k: int = 64
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.05

    def chances(self, logits: Floats, said: Collection[int]) -> tuple[NDArray[np.intp], Floats]:
        """The tokens that may follow, likeliest first, and their chances. It changes `logits`."""
        again = np.fromiter(said, np.intp, len(said))
        penalty = self.repetition_penalty
        logits[again] *= np.where(logits[again] > 0, 1 / penalty, penalty)
        tokens = _highest(logits, self.top_k)
        odds = np.exp((logits[tokens] - logits[tokens[0]]) / self.temperature)
        before = (odds.cumsum() - odds) / odds.sum()
        kept = (before < self.top_p) & (odds >= self.min_p)
        return tokens[kept], odds[kept] / odds[kept].sum()

    def draw(self, logits: Floats, said: Collection[int], rng: np.random.Generator) -> int:
        tokens, chances = self.chances(logits, said)
        return int(tokens[chances.cumsum()[:-1].searchsorted(rng.random(), "right")])


def _highest(logits: Floats, count: int) -> NDArray[np.intp]:
    """Only the columns with the highest peaks are sorted: a whole vocabulary takes too long."""
    whole = len(logits) // _COLUMNS * _COLUMNS
    peaks = logits[:whole].reshape(-1, _COLUMNS).max(0, initial=-np.inf)
    columns = np.argpartition(peaks, -count)[-count:]
    tokens = np.append(
        np.arange(0, whole, _COLUMNS)[:, None] + columns, np.arange(whole, len(logits))
    )
    if len(tokens) > count:
        tokens = tokens[np.argpartition(logits[tokens], -count)[-count:]]
    return tokens[np.lexsort((tokens, -logits[tokens]))]
