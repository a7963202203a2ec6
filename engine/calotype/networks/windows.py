"""Attention within windows of an image, as in Swin and Hiera."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calotype.graph import ops
from calotype.graph.tensor import Tensor, table


@dataclass(frozen=True)
class Windows:
    """The image is padded with zeros, which are seen, to a multiple of the windows' size.

    Swin shifts by rolling the image and masking what wraps around. Here the grid moves instead,
    and its cells outside the padded image are hidden, which gives the same.
    """

    height: int
    width: int
    size: tuple[int, int]
    shift: tuple[int, int] = (0, 0)
    multiple: int = 0  # that the image is padded to instead

    def split(self, x: Tensor) -> Tensor:
        """[1, height, width, channels] as [windows, cells, channels]."""
        return ops.take(x, self._pixels)

    def join(self, x: Tensor) -> Tensor:
        return ops.take(x, self._places)

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        cells = np.flatnonzero(self._pixels >= 0)
        places = np.empty_like(cells)
        places[self._pixels.ravel()[cells]] = cells
        return places.reshape(1, self.height, self.width)

    @cached_property
    def key_bias(self) -> Tensor | None:
        if not any(self.shift):
            return None
        y, x = self._cells
        padded = self._padded
        outside = (y < 0) | (x < 0) | (y >= padded[0]) | (x >= padded[1])
        return table(outside * ops.HIDDEN)

    @property
    def _padded(self) -> list[int]:
        sides = zip((self.height, self.width), self.size, strict=True)
        return [side + -side % (self.multiple or size) for side, size in sides]

    @cached_property
    def _cells(self) -> NDArray[np.intp]:
        """[y or x, window, cell]."""
        down, across = (
            np.arange(shift and shift - size, side, size)[:, None] + np.arange(size)
            for side, size, shift in zip(self._padded, self.size, self.shift, strict=True)
        )
        grids = np.broadcast_arrays(down[:, None, :, None], across[None, :, None, :])
        return np.reshape(grids, (2, len(down) * len(across), -1))

    @cached_property
    def _pixels(self) -> NDArray[np.intp]:
        y, x = self._cells
        inside = (y >= 0) & (x >= 0) & (y < self.height) & (x < self.width)
        return np.where(inside, y * self.width + x, -1)


def relative_index(size: tuple[int, int]) -> NDArray[np.intp]:
    """[query, key]: the row of Swin's table of biases for two cells of a window."""
    y, x = np.indices(size).reshape(2, -1)
    down, across = y[:, None] - y + size[0] - 1, x[:, None] - x + size[1] - 1
    return np.asarray(down * (2 * size[1] - 1) + across)
