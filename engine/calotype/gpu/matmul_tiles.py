"""The tiles that a matmul can be cut into, and which of them suit a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from calotype.gpu.units import MatrixShape
from calotype.graph.tensor import OCTET

#: WebGPU promises workgroups of this many threads.
MOST_THREADS = 256
WORD_BYTES = 16


class Reading(NamedTuple):
    """Each thread takes one octet of a strip, from rows of `across` octets."""

    first: int  # octet of a row
    across: int
    above: int  # rows


class Grids(NamedTuple):
    """The pixels that a convolution computes, and the channels that it reads."""

    number: int  # one for each image, or four if it is folded
    lines: int
    width: int
    channels: int


@dataclass(frozen=True)
class MatmulTile:
    """What a workgroup computes, and the block of it that one subgroup or thread does."""

    rows: int
    columns: int
    block_rows: int
    block_columns: int = OCTET
    words: int = 2  # of 16 bytes, in each row of the slice of the operands that it stages
    eight_bit: bool = False
    shape: MatrixShape | None = None  # None for the portable kernel
    lanes: int = 0  # that the portable kernel pins its subgroups to, if any
    layers: int = 1  # subgroups that share a block, each summing its part of every slice
    abreast: int = 1  # rows of a slice that share a line of workgroup memory, and its spare cell
    half: bool = False  # the portable kernel multiplies in f16, and keeps short sums so
    patch: bool = False  # only for convolutions: its rows are a patch of the image, a matrix wide

    def __str__(self) -> str:
        floats = "in f16" if self.half else "in f32"
        manner = self.shape or ("by packed dot products" if self.eight_bit else floats)
        manner = f"{manner}, {self.lanes} lanes" if self.lanes else manner
        block = f"{self.block_rows}×{self.block_columns}"
        block += f" by {self.layers}" if self.layers > 1 else ""
        size = f"{self.rows}×{self.columns}×{self.depth}" + " as a patch" * self.patch
        return f"{size} in blocks of {block} {manner}"

    def count(self, rows: int, columns: int, grids: Grids | None = None) -> int:
        down = grids.number * math.prod(self.patches(grids)) if grids and self.patch else 0
        return (down or -(-rows // self.rows)) * -(-columns // self.columns)

    def patches(self, grids: Grids) -> tuple[int, int]:
        """Down and across one grid."""
        assert self.shape
        return -(-grids.lines * self.shape.rows // self.rows), -(-grids.width // self.shape.rows)

    @property
    def depth(self) -> int:
        return self.words * (WORD_BYTES if self.eight_bit else OCTET)

    @property
    def downs(self) -> int:
        return self.rows // self.block_rows

    @property
    def acrosses(self) -> int:
        return self.columns // self.block_columns

    @property
    def threads(self) -> int:
        return self.downs * self.acrosses * self.layers * (self.shape.lanes if self.shape else 1)

    @property
    def rows_at_once(self) -> int:
        """That the threads fetch, a word each."""
        return self.threads // self.words

    @property
    def sums_a_thread(self) -> int:
        return self.rows * self.columns * self.layers // self.threads

    @property
    def steps(self) -> int:
        """On matrix units: the depths of a matrix that a subgroup sums from each slice."""
        assert self.shape
        return self.depth // self.shape.depth // self.layers

    # Workgroup memory, in cells. The spare cell or cells in each measure avoid bank conflicts.

    @property
    def plane(self) -> int:
        """Portable: one cell from every row of both operands."""
        return self.rows + self.columns + 10

    @property
    def pitch(self) -> int:
        """On matrix units: one line of a slice."""
        assert self.shape
        return self.abreast * self.shape.cells(self.depth) + 1

    def staged_lines(self, side: int) -> tuple[int, int]:
        """For a patch: the words in one row of all its matrices of x, and of w."""
        assert self.shape
        lines, matrices = self.rows // self.shape.rows, self.columns // self.shape.columns
        return (lines + side - 1) * self.words, side * matrices * self.words

    @property
    def strip_pitch(self) -> int:
        """On matrix units: one row of a block's sums, which leave a matrix's height at a time."""
        assert self.shape
        return self.shape.cells_of_sums(self.block_columns + OCTET)

    @property
    def strip_octets(self) -> int:
        assert self.shape
        return self.shape.rows * self.block_columns // OCTET

    def readings(self, gated: bool) -> list[Reading]:
        """On matrix units: how threads share the outputs of a strip.

        Each keeps to few columns, so that it loads their scales, bias and gate few times.
        """
        assert self.shape
        found, first, octets = [], 0, self.block_columns // OCTET // (1 + gated)
        while first < octets:
            across = min(1 << (octets - first).bit_length() - 1, 8)
            aboves = range(0, self.shape.rows, self.shape.lanes * self.layers // across)
            found += [Reading(first, across, above) for above in aboves]
            first += across
        return found

    @property
    def strip_cells(self) -> int:
        """On matrix units: a strip of every subgroup."""
        assert self.shape
        return self.threads // self.shape.lanes * self.shape.rows * self.strip_pitch

    @property
    def cells(self) -> int:
        if not self.shape:
            return self.plane * self.words * (1 if self.eight_bit or self.half else 2)
        scales = self.shape.cells_of_sums(self.rows + self.columns) * self.eight_bit
        slices = (self.rows + self.columns) // self.abreast * self.pitch
        if self.patch:
            x, w = (self.shape.cells(words * OCTET) + 1 for words in self.staged_lines(3))
            slices = (self.shape.rows + 2) * x + self.shape.columns * w
        return max(slices, self.strip_cells + scales)

    @property
    def workgroup_bytes(self) -> int:
        others = 4 * self.columns * (self.eight_bit and not self.shape) + WORD_BYTES * self.half
        return self.cells * (self.shape.cell_bytes if self.shape else WORD_BYTES) + others


#: The largest first. The last fits the 64 registers that a thread has on Intel's GPUs.
PORTABLE = (MatmulTile(128, 64, 8), MatmulTile(64, 64, 4), MatmulTile(64, 64, 2))
PORTABLE_EIGHT_BIT = tuple(replace(tile, eight_bit=True) for tile in PORTABLE)
PORTABLE_HALF = (
    MatmulTile(128, 64, 8, words=4, half=True),
    MatmulTile(64, 64, 4, words=4, half=True),
    MatmulTile(32, 64, 2, words=4, half=True),
)

#: The largest first. Eight words are a whole cache line. NVIDIA's driver gives all the workgroups
#: of a multiprocessor 48 KiB together, so only the tiles of fewer words run two or three to one.
_ON_MATRICES = (
    MatmulTile(192, 160, 48, 80, words=8, abreast=2),  # 160 divides every width of the SD UNets
    MatmulTile(192, 128, 48, 64, words=8),
    MatmulTile(128, 192, 64, 48, words=8),
    MatmulTile(128, 160, 64, 80, words=8, layers=2),
    MatmulTile(256, 160, 64, 80, words=4),
    MatmulTile(128, 128, 64, 64, words=4),
    MatmulTile(64, 128, 32, 64, words=8),
    MatmulTile(128, 64, 32, 32, words=4),
    MatmulTile(64, 64, 32, 32, words=4),
    MatmulTile(64, 64, 16, 32, words=4),
    MatmulTile(64, 32, 16, 16, words=2),
    MatmulTile(32, 32, 16, 16, words=2),
)
#: Tall, since x is staged far less often than w. The narrow one is for upscalers and last layers.
_PATCHES = (
    MatmulTile(256, 128, 128, 32, words=4, patch=True),
    MatmulTile(256, 80, 64, 80, words=4, layers=2, patch=True),
    MatmulTile(256, 32, 32, 32, words=4, patch=True),
    MatmulTile(128, 128, 64, 64, words=4, patch=True),
    MatmulTile(128, 64, 32, 64, words=4, patch=True),
    MatmulTile(64, 64, 32, 32, words=4, patch=True),
    MatmulTile(64, 32, 16, 16, words=2, patch=True),
)
_MOST_CANDIDATES, _MOST_PATCHES = 9, 3


def matrix_tiles(shape: MatrixShape, workgroup_bytes: int) -> list[MatmulTile]:
    return _built(_ON_MATRICES, shape, workgroup_bytes)[:_MOST_CANDIDATES]


def patch_tiles(shape: MatrixShape, workgroup_bytes: int) -> list[MatmulTile]:
    return _built(_PATCHES, shape, workgroup_bytes)[:_MOST_PATCHES]


def _built(
    tiles: Sequence[MatmulTile], shape: MatrixShape, workgroup_bytes: int
) -> list[MatmulTile]:
    """Those that can be built from that shape, each as deep as fits."""
    found = []
    for plain in tiles:
        tile = replace(plain, shape=shape, eight_bit=shape.operands == "i8")
        depths = (replace(tile, words=words) for words in (8, 4, 2) if words <= tile.words)
        fitting = [each for each in depths if each.workgroup_bytes <= workgroup_bytes]
        found += [each for each in fitting[:1] if _can_be_built(each, shape)]
    return found


def _can_be_built(tile: MatmulTile, shape: MatrixShape) -> bool:
    if tile.eight_bit and tile.layers > 1:  # their sums would be added as floats
        return False
    if tile.abreast > 1 and (tile.rows % tile.rows_at_once or tile.columns % tile.rows_at_once):
        return False
    return (
        tile.threads <= MOST_THREADS
        and tile.sums_a_thread <= shape.registers * 5 // 8
        and tile.depth % (shape.depth * tile.layers) == 0
        and tile.strip_octets % shape.lanes == 0
    )
