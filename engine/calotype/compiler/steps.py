"""A graph after lowering: matrices, and the steps that compute one from others."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from calotype.formats import encodings
from calotype.formats.encodings import Encoding
from calotype.formats.rows import computed_rows
from calotype.formats.tensors import StoredTensor
from calotype.graph.activations import Activation
from calotype.graph.tensor import OCTET
from calotype.system.arrays import Floats

EPILOGUE_OPERANDS = ("bias", "gate", "residual")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class DType(Enum):
    """How the numbers of a feed or of a step's result are stored."""

    F32 = encodings.F32
    F16 = encodings.F16
    I8 = computed_rows(OCTET).for_kernels  # codes, and each row's scale; only for matmuls

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    def encoding_of(self, columns: int) -> Encoding:
        return computed_rows(columns) if self is DType.I8 else self.encoding

    def pitch(self, columns: int) -> int:
        """Numbers from one row to the next. The padding holds zeros."""
        return 4 if columns <= 4 and self is DType.F32 else round_up(columns, OCTET)

    def row_bytes(self, columns: int) -> int:
        return self.encoding_of(columns).nbytes(self.pitch(columns))


@dataclass(frozen=True)
class Feed:
    """Rows of an array that comes from the host: an input by name, or a variable."""

    name: str
    fixed: bool
    array: Floats | None = None
    first_row: int = 0


@dataclass(eq=False, slots=True)
class Value:
    """A matrix: a stored weight, which keeps its file's encoding, a feed, or a step's result."""

    rows: int
    columns: int
    dtype: DType = DType.F32
    headroom: int = 0  # f16 values are stored divided by 2 to this power, at first
    stored: StoredTensor | None = None
    feed: Feed | None = None
    from_weights: bool = False  # depends on no input
    largest_piece: int | None = None  # in bytes, where cutting it saves memory at no real cost
    encoding: Encoding = field(init=False)
    pitch: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.set_dtype(self.dtype)

    def set_dtype(self, dtype: DType) -> None:
        self.dtype = dtype
        self.encoding = self.stored.encoding if self.stored else dtype.encoding_of(self.columns)
        self.pitch = self.columns if self.stored else dtype.pitch(self.columns)
        self.nbytes = self.encoding.nbytes(self.rows * self.pitch)

    def resized(self, rows: int, columns: int | None = None) -> Value:
        """A new value for a piece of this one."""
        return Value(
            rows,
            columns or self.columns,
            self.dtype,
            self.headroom,
            self.stored,
            self.feed,
            self.from_weights,
            self.largest_piece,
        )

    def whole(self) -> View:
        return View(self, 0, self.rows, 0, self.columns)


class View(NamedTuple):
    value: Value
    row: int
    rows: int
    column: int
    columns: int

    def take_rows(self, start: int, stop: int) -> View:
        return View(self.value, self.row + start, stop - start, self.column, self.columns)

    def take_columns(self, start: int, stop: int) -> View:
        return View(self.value, self.row, self.rows, self.column + start, stop - start)


class Epilogue(NamedTuple):
    """+ bias, activation, × gate, + residual, activation. Every stage is optional."""

    bias: View | None = None
    first_activation: Activation | None = None
    gate: View | None = None
    residual: View | None = None
    last_activation: Activation | None = None

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.bias, self.gate, self.residual)

    def with_operands(self, change: Callable[[View], View]) -> Epilogue:
        bias, first_activation, gate, residual, last_activation = self
        return Epilogue(
            bias and change(bias),
            first_activation,
            gate and change(gate),
            residual and change(residual),
            last_activation,
        )


NO_EPILOGUE = Epilogue()


@dataclass(frozen=True)
class Window:
    """How a convolution sees x. A band of a larger image holds only some of its lines."""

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
    wraps: bool = False  # the padding is the opposite edge, and a band runs on across it
    whole_lines: int = 0  # stored lines of the whole image
    side: int = 3  # of the kernel
    #: After upsampling, nine taps see only four stored pixels. The weight is then their sums: a 2×2
    #: kernel for each corner of the output's 2×2 squares. Only a GPU has it.
    folded: bool = False
    #: By Winograd's method, from the weight as its file has it. Only numpy has it.
    winograd: bool = False


@dataclass(eq=False, slots=True)
class Step:
    """Each kind has a rule in bands.py, a numpy kernel and a GPU kernel."""

    output: Value

    @property
    def operands(self) -> tuple[View, ...]:
        """All that it reads."""
        raise NotImplementedError

    @property
    def operations(self) -> float:
        """Multiplications and additions, counting only those of matmuls."""
        return 0.0


class AssemblyPart(NamedTuple):
    """A view, and the corner of the output where it goes."""

    view: View
    row: int = 0
    column: int = 0


@dataclass(eq=False, slots=True)
class Assemble(Step):
    """Decodes, converts and places each part."""

    parts: list[AssemblyPart]
    taps: int = 1  # with more, rows of [input][tap] become [tap][input]
    rotation: int = 0  # the output is to be rotated in runs of this many columns
    folded: bool = False  # see Window.folded

    @property
    def operands(self) -> tuple[View, ...]:
        return tuple([part.view for part in self.parts])


@dataclass(eq=False, slots=True)
class Map(Step):
    """The epilogue alone."""

    x: View
    epilogue: Epilogue = NO_EPILOGUE

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, *self.epilogue.operands


@dataclass(eq=False, slots=True)
class Matmul(Step):
    """x · weightᵀ, or a convolution if it has a window."""

    x: View
    weight: View
    window: Window | None = None
    few_rows: bool = False  # the weight is read as stored, and x in any dtype
    epilogue: Epilogue = NO_EPILOGUE
    #: The weight and any bias have two halves. The first's sums are multiplied by the second's,
    #: which alone get the first activation. Only matrix units do this.
    gated: bool = False
    half_sums: bool = False  # short runs of its terms may be summed in f16
    depthwise: bool = False  # the weight is one row, as `ops.depthwise` takes it

    @property
    def eight_bit(self) -> bool:
        return self.x.value.dtype is DType.I8

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, self.weight, *self.epilogue.operands

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows and columns of its sums, and their depth."""
        corners = 4 if self.window and self.window.folded else 1
        return self.output.rows, self.weight.rows, self.weight.columns // corners

    @property
    def operations(self) -> float:
        return 2.0 * math.prod(self.sizes)


@dataclass(eq=False, slots=True)
class RoundedSum(Step):
    """The 8-bit codes of weight + up · turnedᵀ × strength, which is never stored whole."""

    weight: View
    up: View
    turned: View
    strength: View | None
    rotation: int

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.weight, self.up, self.turned, self.strength)


@dataclass(eq=False, slots=True)
class Matvec(Step):
    """One row times each weight, side by side. Only a GPU has it, and it is never cut."""

    x: View
    weights: list[View]
    gain: View | None = None  # of an RMS norm that x is given first
    eps: float = 0.0
    gated: bool = False  # the first weight's sums are multiplied by the SiLU of the second's
    residual: View | None = None

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.x, *self.weights, self.gain, self.residual)

    @property
    def operations(self) -> float:
        return 2.0 * sum(weight.rows for weight in self.weights) * self.x.columns


@dataclass(eq=False, slots=True)
class Norm(Step):
    """A layer norm, or without `centre` an RMS norm, of each run of `width` columns."""

    x: View
    width: int
    eps: float
    centre: bool
    epilogue: Epilogue = NO_EPILOGUE
    rotation: int = 0  # of an output in 8-bit codes

    @property
    def rms_gain(self) -> View | None:
        """Its gain, if it is an RMS norm with one for all runs, and nothing else follows."""
        gain = self.epilogue.gate
        if self.centre or not gain or self.epilogue != Epilogue(gate=gain):
            return None
        return gain if (gain.rows, gain.columns) == (1, self.width) else None

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, *self.epilogue.operands


@dataclass(eq=False, slots=True)
class TwoNorms(Step):
    """stream = residual + an RMS norm of x. The output is the 8-bit codes of its RMS norm in turn.

    Only a GPU has it, and it is never cut.
    """

    stream: Value  # its scratch, and then the output of a `ByProduct`
    x: View
    residual: View
    first_gain: View
    second_gain: View
    eps: float
    rotation: int

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, self.residual, self.first_gain, self.second_gain


@dataclass(eq=False, slots=True)
class ByProduct(Step):
    """Does nothing: the step that makes `main` has left this output in its scratch."""

    main: View

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.main,)


@dataclass(eq=False, slots=True)
class Moments(Step):
    """Each column's sum and sum of squares, over chunks of each batch item, plus the carry."""

    x: View
    items: int
    carry: View | None = None

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.x, self.carry)


@dataclass(eq=False, slots=True)
class Affine(Step):
    """A group norm's scale and shift, side by side, for each batch item."""

    moments: View
    weight: View
    bias: View
    groups: int
    pixels: int
    eps: float
    centre: bool

    @property
    def operands(self) -> tuple[View, ...]:
        return self.moments, self.weight, self.bias


@dataclass(eq=False, slots=True)
class GroupNorm(Step):
    """Moments, Affine and their Map in one. Only a GPU has it, and it is never cut."""

    x: View
    groups: int
    pixels: int  # of a batch item
    eps: float
    centre: bool
    epilogue: Epilogue

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, *self.epilogue.operands

    @property
    def slab(self) -> int:
        """The fewest channels that are whole groups and whole octets."""
        return math.lcm(self.x.columns // self.groups, OCTET)


@dataclass(eq=False, slots=True)
class Attention(Step):
    """Some or all of `ops.attention`: a piece knows where its queries and keys begin."""

    queries: View
    keys: View
    values: View
    key_bias: View | None
    offset_bias: View | None
    items: int
    width: int  # of a head
    scale: float
    causal: bool
    all_queries: int  # of one batch item, before any splitting
    first_query: int = 0
    first_key: int = 0
    partial: bool = False  # the output ends in an octet a head: log2 of its total weight
    pair_bias: View | None = None
    bias_rows: View | None = None
    half_scores: bool = False  # they may be summed in f16

    @property
    def operands(self) -> tuple[View, ...]:
        biases = self.key_bias, self.offset_bias, self.pair_bias, self.bias_rows
        return _given(self.queries, self.keys, self.values, *biases)

    @property
    def operations(self) -> float:
        return 4.0 * self.queries.rows * self.queries.columns * self.keys.rows / self.items


@dataclass(eq=False, slots=True)
class Softmax(Step):
    """Of each row of x × scale. Only a GPU has it."""

    x: View
    scale: float

    @property
    def operands(self) -> tuple[View, ...]:
        return (self.x,)


@dataclass(eq=False, slots=True)
class CachedAttention(Step):
    """See `ops.cached_attention`. It is the one step that changes an operand."""

    x: View
    cache: View
    place: View
    gains: tuple[View, ...]
    width: int  # of a head
    eps: float

    @property
    def operands(self) -> tuple[View, ...]:
        return self.x, self.place, *self.gains, self.cache


@dataclass(eq=False, slots=True)
class Merge(Step):
    """Partial attention over two ranges of keys, as one."""

    first: View
    second: View
    width: int  # of a head

    @property
    def operands(self) -> tuple[View, ...]:
        return self.first, self.second


@dataclass(eq=False, slots=True)
class Rope(Step):
    """With a `gain`, it first gives each head an RMS norm."""

    x: View
    cos: View
    sin: View
    interleaved: bool
    gain: View | None = None
    eps: float = 0.0

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.x, self.cos, self.sin, self.gain)


@dataclass(eq=False, slots=True)
class StackedRopes(Step):
    """Each writes its rows of the output, and not its own. Only a GPU has it."""

    ropes: list[Rope]

    @property
    def operands(self) -> tuple[View, ...]:
        return tuple([view for rope in self.ropes for view in rope.operands])


@dataclass(eq=False, slots=True)
class Kron(Step):
    """Rows of the Kronecker product."""

    left: View
    right: View
    first_row: int = 0

    @property
    def operands(self) -> tuple[View, ...]:
        return self.left, self.right


@dataclass(eq=False, slots=True)
class Sample(Step):
    """`ops.sample`, plus the carry. x may be only some rows of the image; the rest count as 0."""

    x: View
    places: View
    offsets: View | None
    gains: View | None
    height: int
    width: int
    side: int
    border: bool
    whole: bool  # every tap lies on a pixel
    first_row: int = 0
    carry: View | None = None

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.x, self.places, self.offsets, self.gains, self.carry)


@dataclass(eq=False, slots=True)
class Pool(Step):
    """The sum of x's rows times `scale`, plus the carry.

    With `weights` there is such a sum for each of their columns, over the same head of x.
    """

    x: View
    weights: View | None
    scale: float
    carry: View | None = None

    @property
    def operands(self) -> tuple[View, ...]:
        return _given(self.x, self.weights, self.carry)


#: The steps that end in an epilogue.
Fusing = Map | Matmul | Norm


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
    dtype: DType  # of the operands of its matmuls


def needed(steps: list[Step], results: list[Result]) -> list[Step]:
    """Without those that were passed over."""
    read, kept = {result.value for result in results}, []
    for step in reversed(steps):
        if step.output in read:
            kept.append(step)
            read.update(view.value for view in step.operands)
    return kept[::-1]


def _given(*views: View | None) -> tuple[View, ...]:
    return tuple(filter(None, views))
