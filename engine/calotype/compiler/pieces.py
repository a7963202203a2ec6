"""Values that are stored as several ranges of rows, and what every rule for cutting a step uses."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from calotype.compiler.steps import Assemble, AssemblyPart, DType, Fusing, Step, Value, View
from calotype.graph.tensor import OCTET

Span = tuple[int, int]

_FIRST_ROW = itemgetter(0)


def spans(cuts: Iterable[int], total: int, longest: int, multiple: int = 1) -> list[Span]:
    """Ranges that cover `total`, break at every cut and are no longer than `longest`.

    Lengths are powers of two, so that the ranges of neighbouring steps nest and need no copying.
    """
    length = multiple << max(longest // multiple, 1).bit_length() - 1
    edges = sorted({0, total, *(cut // multiple * multiple for cut in cuts)})
    return [
        (start, min(start + step, last))
        for first, last in itertools.pairwise(edges)
        for step in [last - first if last - first <= longest else length]
        for start in range(first, last, step)
    ]


class Pieces:
    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self.steps: list[Step] = []
        self._pieces: dict[Value, list[tuple[int, Value]]] = {}
        self._gathered: dict[View, View] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._pieces

    def row_bytes(self, view: View) -> int:
        """What one row of the view takes in a value of its own."""
        return self._dtype_of_copy(view.value).row_bytes(view.columns)

    def _dtype_of_copy(self, value: Value) -> DType:
        if value.stored is None or value.dtype is DType.I8:
            return value.dtype
        return self._dtype if value.encoding is self._dtype.encoding else DType.F32

    def of(self, value: Value) -> list[tuple[int, Value]]:
        """(first row, piece) in order."""
        return self._pieces.get(value) or [(0, value)]

    def add(self, value: Value, first_row: int, piece: Value) -> None:
        self._pieces.setdefault(value, []).append((first_row, piece))

    def rejoin(self, value: Value) -> None:
        """Makes a value whole again, so that what follows need not be split."""
        pieces = self._pieces.pop(value, [])
        if len(pieces) == 1:
            self.steps[-1].output = value
        elif pieces:
            self.steps.append(
                Assemble(value, [AssemblyPart(piece.whole(), row) for row, piece in pieces])
            )

    def cut_leaf(self, value: Value, limit: int) -> None:
        block = value.encoding.block_size
        multiple = math.lcm(OCTET, block // math.gcd(block, value.columns)) if value.stored else 1
        for start, stop in spans((), value.rows, limit * value.rows // value.nbytes, multiple):
            piece = value.resized(stop - start)
            if value.stored:
                piece.stored = value.stored.rows(start, stop)
            if value.feed:
                piece.feed = replace(value.feed, first_row=start)
            self.add(value, start, piece)

    def parts(self, view: View) -> Iterator[tuple[int, View]]:
        """(row within the view, view of one piece) for each piece that the view touches."""
        pieces = self.of(view.value)
        first = bisect.bisect_right(pieces, view.row, key=_FIRST_ROW) - 1
        for at, piece in pieces[first:]:
            start, stop = max(view.row, at), min(view.row + view.rows, at + piece.rows)
            if start >= stop:
                return
            yield start - view.row, View(piece, start - at, stop - start, view.column, view.columns)

    def cuts(self, view: View) -> list[int]:
        return [row for row, _ in self.parts(view)]

    def gather(self, view: View) -> View:
        """The view within one value: a piece if it lies in one, and otherwise a copy."""
        pieces = self._pieces.get(view.value)
        if pieces is None:
            return view
        at, piece = pieces[bisect.bisect_right(pieces, view.row, key=_FIRST_ROW) - 1]
        if view.row + view.rows <= at + piece.rows:
            return View(piece, view.row - at, view.rows, view.column, view.columns)
        if view not in self._gathered:
            self._gathered[view] = self.stack([view])
        return self._gathered[view]

    def stack(self, views: Sequence[View]) -> View:
        """A copy of some ranges of one value's rows, one below another."""
        parts, rows, source = [], 0, views[0].value
        for view in views:
            parts += [AssemblyPart(part, rows + row) for row, part in self.parts(view)]
            rows += view.rows
        copy = Value(rows, views[0].columns, self._dtype_of_copy(source), source.headroom)
        copy.from_weights = source.from_weights
        # A GPU's matmuls read a rotated weight as it is stored, so its copy stays rotated.
        rotation = source.encoding.rotation if self._dtype is DType.F16 else 0
        self.steps.append(Assemble(copy, parts, rotation=rotation))
        return copy.whole()


class Cutter(Pieces):
    """Cuts activations to about `band` bytes, and weights and keys to `limit`."""

    def __init__(self, limit: int, band: int, dtype: DType) -> None:
        super().__init__(dtype)
        self.limit, self.band = limit, band

    def room(self, value: Value) -> int:
        room = self.limit if value.from_weights else self.band
        return min(room, value.largest_piece or room)

    def emit(self, step: Step) -> Value:
        self.steps.append(step)
        return step.output

    def emit_band(self, whole: Step, rows: Span, step: Step) -> None:
        self.add(whole.output, rows[0], self.emit(step))

    def join(self, step: Step, rows: Span, blocks: list[tuple[Value, int]]) -> None:
        """Makes blocks that stand side by side, at the given columns, one band of the output."""
        band = blocks[0][0]
        if len(blocks) > 1:
            parts = [AssemblyPart(block.whole(), 0, column) for block, column in blocks]
            band = self.emit(Assemble(band_of(step, rows), parts))
        self.add(step.output, rows[0], band)

    def bands(self, step: Step, followed: list[View], period: int | None = None) -> list[Span]:
        """Bands of the output that follow the pieces of `followed` and stay in one batch item."""
        rows = step.output.rows
        cuts = {cut for view in followed for cut in self.cuts(view)}
        cuts.update(range(0, rows, period or rows))
        for view in _epilogue_operands(step):
            if view.rows < rows:
                cuts.update(range(0, rows, rows // view.rows))
        return spans(cuts, rows, self.room(step.output) // self.widest(step, followed))

    def widest(self, step: Step, followed: Iterable[View] = ()) -> int:
        """The most bytes in a row of anything that a band takes rows of. A bias is not such."""
        by_row = [view for view in _epilogue_operands(step) if view.rows == step.output.rows]
        return max(map(self.row_bytes, [step.output.whole(), *followed, *by_row]))


def band_of(step: Step, rows: Span, columns: int | None = None) -> Value:
    return step.output.resized(rows[1] - rows[0], columns)


def _epilogue_operands(step: Step) -> tuple[View, ...]:
    return step.epilogue.operands if isinstance(step, Fusing) else ()
