"""How far a job has come, and how long the rest will take."""

from collections import deque


class Progress:
    """Work is counted in pixels denoised, so that a high-resolution step weighs what it costs."""

    def __init__(self, work: float) -> None:
        self._left = work
        self._fraction = 0.0
        self._recent_rates: deque[float] = deque(maxlen=3)

    def expect(self, work: float) -> None:
        """More work than was planned, or less. The fraction done never falls."""
        self._left += work

    def advance(self, work: float, seconds: float) -> tuple[float, float]:
        """The seconds left and the fraction done, after one more step."""
        if self._left - work < work / 1000:  # all but rounding
            self._left, self._fraction = 0.0, 1.0
        else:
            self._fraction += (1 - self._fraction) * work / self._left
            self._left -= work
        self._recent_rates.append(seconds / work)
        # The fastest recent step, because a first one also pays for warming up.
        return min(self._recent_rates) * self._left, self._fraction
