"""How far a job's denoising has come, and how long the rest will take."""

import math
from collections import deque
from collections.abc import Iterable

from calotype.jobs.sizes import Size


class Progress:
    """Counts a step by its pixels, so that a high-resolution pass weighs what it costs."""

    def __init__(self, passes: Iterable[tuple[int, Size]], pictures: int) -> None:
        self._total = pictures * sum(steps * math.prod(size) for steps, size in passes)
        self._done = 0
        self._recent_rates: deque[float] = deque(maxlen=3)

    def advance(self, size: Size, seconds: float) -> tuple[float, float]:
        """The seconds left and the fraction done, after one more step."""
        self._done += math.prod(size)
        self._recent_rates.append(seconds / math.prod(size))
        # The fastest recent step, because a first one also pays for warming up.
        return min(self._recent_rates) * (self._total - self._done), self._done / self._total
