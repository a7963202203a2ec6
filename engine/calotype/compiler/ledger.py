"""Counts every allocation, so that what a job really took can be set beside its plan."""

from typing import Literal

Category = Literal["weights", "working", "staging"]


class Ledger:
    def __init__(self) -> None:
        self.held: dict[Category, int] = {"weights": 0, "working": 0, "staging": 0}
        self.peak = 0

    @property
    def total(self) -> int:
        return sum(self.held.values())

    def add(self, category: Category, nbytes: int) -> None:
        self.held[category] += nbytes
        self.peak = max(self.peak, self.total)

    def remove(self, category: Category, nbytes: int) -> None:
        self.held[category] -= nbytes
