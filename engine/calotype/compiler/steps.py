"""A graph after lowering: matrices, and the steps that compute one from others.

| kind       | operands                    | computes                                            |
|------------|-----------------------------|-----------------------------------------------------|
| assemble   | any number                  | decodes, converts and places each at its `corners`  |
| map        | x                           | the epilogue alone                                  |
| matmul     | x, w                        | x·wᵀ, or a convolution if it has a `window`         |
| norm       | x                           | layer or RMS norm of each run of `width` columns    |
| moments    | x, carry?                   | sums and sums of squares of each column, in chunks  |
| affine     | x, w, v                     | group norm's scale and shift from those moments     |
| attention  | x, w, v, key_bias?, offset_bias? | queries, keys and values                       |
| merge      | x, w                        | attention over two ranges of keys as one            |
| rope       | x, w, v                     | rotation by a cosine and a sine table               |
| kron       | x, w                        | the Kronecker product                               |

map, matmul and norm end in an epilogue, whose stages are all optional.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from calotype.arrays import Floats
from calotype.formats.encodings import F16, F32, Encoding
from calotype.formats.tensors import StoredTensor
from calotype.graph.tensor import OCTET

#: + bias, activation, * gate, + residual, activation. Activations are attributes of the step.
EPILOGUE = ("bias", "first_activation", "gate", "residual", "last_activation")
EPILOGUE_OPERANDS = ("bias", "gate", "residual")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def row_pitch(columns: int, half: bool) -> int:
    """Numbers from one row of an activation to the next. The padding holds zeros."""
    return 4 if columns <= 4 and not half else round_up(columns, OCTET)


@dataclass(frozen=True)
class Feed:
    """Rows of an array that comes from the host: an input by name, or a variable."""

    name: str
    fixed: bool
    array: Floats | None = None
    first_row: int = 0


@dataclass(eq=False)
class Value:
    """A matrix: a stored weight, a feed, or the result of one step."""

    rows: int
    columns: int
    half: bool = False
    headroom: int = 0  # half values are stored divided by 2 to this power, at first
    stored: StoredTensor | None = None
    feed: Feed | None = None
    from_weights: bool = False  # depends on no input
    largest_piece: int | None = None  # in bytes, where cutting it saves memory at no real cost
    encoding: Encoding = field(init=False)
    pitch: int = field(init=False)

    def __post_init__(self) -> None:
        self.set_precision(self.half)

    def set_precision(self, half: bool) -> None:
        self.half = half
        self.encoding = self.stored.encoding if self.stored else F16 if half else F32
        self.pitch = self.columns if self.stored else row_pitch(self.columns, half)

    @property
    def nbytes(self) -> int:
        return self.encoding.nbytes(self.rows * self.pitch)

    def whole(self) -> View:
        return View(self, 0, self.rows, 0, self.columns)


@dataclass(frozen=True)
class View:
    value: Value
    row: int
    rows: int
    column: int
    columns: int

    def take_rows(self, start: int, stop: int) -> View:
        return View(self.value, self.row + start, stop - start, self.column, self.columns)

    def take_columns(self, start: int, stop: int) -> View:
        return View(self.value, self.row, self.rows, self.column + start, stop - start)


@dataclass(frozen=True)
class Window:
    """How a 3×3 convolution sees x. A band of a larger image holds only some of its lines."""

    height: int  # of the whole image as the kernel sees it, after upsampling
    width: int
    upsampled: bool
    stride: int
    padding: int
    stored_lines: int
    stored_width: int
    output_lines: int
    output_width: int
    first_stored_line: int = 0
    first_output_line: int = 0


@dataclass(eq=False)
class Step:
    kind: str
    output: Value
    operands: dict[str, View]
    attributes: dict[str, Any] = field(default_factory=dict)

    def has(self, stage: str) -> bool:
        return stage in self.operands or stage in self.attributes

    @property
    def operations(self) -> float:
        """Multiplications and additions, counting only those of matrix products."""
        x, w = self.operands.get("x"), self.operands.get("w")
        if self.kind == "matmul" and w:
            return 2.0 * self.output.rows * w.rows * w.columns
        if self.kind == "attention" and x and w:
            return 4.0 * x.rows * x.columns * w.rows / int(self.attributes["items"])
        return 0.0


@dataclass(frozen=True)
class Result:
    """Rows of one of the graph's outputs."""

    name: str
    value: Value
    first_row: int = 0


@dataclass(frozen=True)
class Lowered:
    steps: list[Step]
    results: list[Result]
    half: bool  # whether steps may write f16


def assemble(output: Value, parts: list[tuple[View, int, int]], taps: int = 1) -> Step:
    """`parts` are (view, row, column). With 9 taps, [input][tap] rows become [tap][input]."""
    operands = {str(number): view for number, (view, _, _) in enumerate(parts)}
    corners = [(row, column) for _, row, column in parts]
    return Step("assemble", output, operands, {"corners": corners, "taps": taps})
