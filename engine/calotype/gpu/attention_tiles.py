"""The tiles that attention can be cut into, and which of them suit a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from calotype.compiler.steps import round_up
from calotype.gpu.matmul_tiles import MOST_THREADS, WORD_BYTES
from calotype.gpu.units import MatrixShape
from calotype.graph.tensor import OCTET


@dataclass(frozen=True)
class PortableAttention:
    """One compiled kernel serves heads of any width."""

    queries: int
    block_queries: int  # of one thread
    keys: int  # taken at a time
    values: int  # columns of the output; a wider head takes several workgroups
    lanes: int = 0  # that it pins its subgroups to, if any
    half: bool = False  # it multiplies in f16; then `values` equals `keys`

    def __str__(self) -> str:
        manner = "in f16" if self.half else "in f32"
        manner = f"{manner}, {self.lanes} lanes" if self.lanes else manner
        return (
            f"{self.queries}×{self.keys}×{self.values} in blocks of {self.block_queries} {manner}"
        )

    def for_width(self, width: int) -> Self:
        return self

    @property
    def downs(self) -> int:
        return self.queries // self.block_queries

    @property
    def acrosses(self) -> int:
        return self.keys // OCTET

    @property
    def threads(self) -> int:
        return self.downs * self.acrosses

    # Workgroup memory, in cells. The spare cells in each measure avoid bank conflicts.

    @property
    def plane(self) -> int:
        """One cell from every query and key."""
        return self.queries + self.keys + 10

    @property
    def weight_pitch(self) -> int:
        """One key's weights, up to four to a cell."""
        return self.queries // min(self.block_queries, 4) + 2

    @property
    def cells(self) -> int:
        return max(4 * self.plane, 16 * (self.weight_pitch + self.values // 4))

    @property
    def workgroup_bytes(self) -> int:
        return (self.cells + self.half) * WORD_BYTES


@dataclass(frozen=True)
class MatrixAttention:
    """Compiled for one width of head."""

    shape: MatrixShape
    width: int
    queries: int
    block_queries: int  # of one team
    keys: int  # taken at a time
    values: int  # columns of the output; a wider head takes several workgroups
    team: int  # subgroups that share a block of queries
    half: ClassVar = False

    def __str__(self) -> str:
        blocks = f"{self.block_queries} for {self.team}"
        sizes = f"{self.queries}×{self.keys}×{self.values}"
        return f"{self.width} wide, {sizes} in blocks of {blocks} {self.shape}"

    def for_width(self, width: int) -> Self:
        """For a head no wider than this one's."""
        values = round_up(-(-width // -(-width // self.values)), self.team * self.shape.columns)
        return replace(self, width=width, values=values)

    @property
    def threads(self) -> int:
        return self.queries // self.block_queries * self.team * self.shape.lanes

    @property
    def sharing(self) -> int:
        """Threads that turn one query's scores into weights."""
        return self.threads // self.queries

    @property
    def key_width(self) -> int:
        return round_up(self.width, self.shape.depth)

    @property
    def query_columns(self) -> int:
        """That fit in the place of the scores."""
        return self.keys if self.shape.operands == "f32" else 2 * self.keys

    @property
    def registers(self) -> int:
        """That a thread's queries and output take."""
        queries = self.shape.cells(self.key_width) * WORD_BYTES // 4
        return self.block_queries * (queries + self.values // self.team) // self.shape.lanes

    # Workgroup memory, in cells. The spare cell in each row avoids bank conflicts.

    @property
    def key_pitch(self) -> int:
        return self.shape.cells(self.key_width) + 1

    @property
    def value_pitch(self) -> int:
        return self.shape.cells(self.values) + 1

    @property
    def score_pitch(self) -> int:
        return self.shape.cells_of_sums(self.keys) + 1

    @property
    def weight_pitch(self) -> int:
        return self.shape.cells(self.keys) + 1

    @property
    def cells(self) -> int:
        keys_and_values = self.keys * (self.key_pitch + self.value_pitch)
        return keys_and_values + self.queries * (self.score_pitch + self.weight_pitch)

    @property
    def workgroup_bytes(self) -> int:
        return (self.cells + 1) * WORD_BYTES

    @property
    def can_be_built(self) -> bool:
        shape = self.shape
        return (
            self.queries <= self.threads <= MOST_THREADS
            and self.block_queries % shape.rows == 0
            and self.keys % shape.depth == 0
            and self.keys % (self.team * shape.columns) == 0
            and self.keys % (self.sharing * OCTET) == 0
        )


@dataclass(frozen=True)
class HalfAttention:
    """On matrix units, with scores in f16. Each thread has a query."""

    shape: MatrixShape
    width: int
    queries: int
    keys: int  # taken at a time
    early_values: bool = False  # are staged a turn before their use, not after it
    half: ClassVar = True

    def __str__(self) -> str:
        return f"{self.width} wide, {self.queries}×{self.keys} with f16 scores {self.shape}"

    def for_width(self, width: int) -> Self:
        return replace(self, width=width)

    @property
    def threads(self) -> int:
        return self.queries

    @property
    def values(self) -> int:
        return round_up(self.width, self.shape.columns)

    @property
    def key_width(self) -> int:
        return round_up(self.width, self.shape.depth)

    @property
    def key_pitch(self) -> int:
        return self.shape.cells(self.key_width) + 1

    @property
    def value_pitch(self) -> int:
        return self.shape.cells(self.values) + 1

    @property
    def score_pitch(self) -> int:
        """A query's f16 scores, or one matrix's columns in f32."""
        return max(self.shape.cells(self.keys), self.shape.cells_of_sums(self.shape.columns)) + 1

    @property
    def cells(self) -> int:
        return self.keys * (self.key_pitch + self.value_pitch) + self.queries * self.score_pitch

    @property
    def workgroup_bytes(self) -> int:
        return (self.cells + 1) * WORD_BYTES


AttentionTile = PortableAttention | MatrixAttention | HalfAttention

#: The largest first.
_PORTABLE_NARROW = (
    PortableAttention(128, 8, 64, 64),
    PortableAttention(64, 4, 64, 64),
    PortableAttention(32, 2, 64, 64),
)
_PORTABLE_WIDE = (
    PortableAttention(64, 8, 128, 128),
    PortableAttention(64, 4, 64, 128),
    PortableAttention(32, 2, 128, 128),
)

_HALF_NARROW = (
    PortableAttention(128, 8, 64, 64, half=True),
    PortableAttention(64, 4, 64, 64, half=True),
    PortableAttention(16, 1, 64, 64, half=True),
)
_HALF_WIDE = (
    PortableAttention(64, 8, 128, 128, half=True),
    PortableAttention(64, 4, 128, 128, half=True),
    PortableAttention(16, 1, 128, 128, half=True),
)

#: Queries, queries a team, keys and subgroups a team. The largest first.
_ON_MATRICES = (
    (128, 32, 32, 2),
    (128, 32, 16, 1),
    (64, 32, 32, 2),
    (128, 16, 16, 1),
    (64, 16, 16, 1),
    (64, 8, 32, 1),
    (32, 16, 32, 2),
    (32, 8, 16, 1),
    (16, 8, 32, 2),
)
_MOST_CANDIDATES = 3
#: Subgroups, keys and `early_values`, by the widest head that they are for.
_IN_HALF = {64: ((4, 16, False), (8, 32, False)), 128: ((8, 32, True),)}


def portable_attention(width: int) -> tuple[PortableAttention, ...]:
    return _PORTABLE_NARROW if width <= 64 else _PORTABLE_WIDE


def portable_half_attention(width: int, pinned: Sequence[int] = ()) -> list[PortableAttention]:
    """The smallest is for GPUs with lanes to be `pinned` to. Wider heads' sums are too long."""
    *tiles, smallest = _HALF_NARROW if width <= 64 else _HALF_WIDE
    tiles = [replace(smallest, lanes=n) for n in pinned] or tiles
    return tiles if width <= smallest.values else []


def half_attention(shape: MatrixShape, workgroup_bytes: int, width: int) -> list[HalfAttention]:
    """A subgroup holds the whole of a query for each lane, which takes a GPU of many registers."""
    if not (shape.half_sums and shape.rows == 16 and shape.lanes == 32):
        return []
    sizes = next((some for widest, some in _IN_HALF.items() if width <= widest), ())
    tiles = (
        HalfAttention(shape, width, subgroups * shape.lanes, keys, early)
        for subgroups, keys, early in sizes
    )
    return [tile for tile in tiles if tile.workgroup_bytes <= workgroup_bytes]


def matrix_attention(shape: MatrixShape, workgroup_bytes: int, width: int) -> list[MatrixAttention]:
    """The largest tiles that can be built from that shape, and the one with the fewest registers.

    There may be none: a wide head's keys alone can fill the workgroup memory.
    """
    tiles = (
        MatrixAttention(shape, width, queries, block, keys, 128, team).for_width(width)
        for queries, block, keys, team in _ON_MATRICES
    )
    found = [
        tile for tile in tiles if tile.can_be_built and tile.workgroup_bytes <= workgroup_bytes
    ]
    # Wide heads take more registers, since each of their workgroups does more for its keys.
    most = shape.registers * (3 if width > 128 else 2) // 4
    leanest = sorted(found, key=lambda tile: tile.registers)[:1]
    found = [tile for tile in found if tile.registers <= most]
    return list(dict.fromkeys([*found[:_MOST_CANDIDATES], *leanest]))
