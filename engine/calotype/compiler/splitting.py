"""Rewrites steps so that no value is larger than a limit, without changing what they compute.

One mechanism serves small buffer limits and VAE tiling: a large value becomes bands of rows.
Convolutions read the lines around their band, group norms sum their statistics over all bands,
and attention reads every key, so there are no seams.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from calotype.compiler.pieces import Pieces, Span, spans
from calotype.compiler.steps import (
    EPILOGUE_OPERANDS,
    Lowered,
    Result,
    Step,
    Value,
    View,
    Window,
    assemble,
)
from calotype.errors import InputError, OptionName
from calotype.graph.tensor import OCTET

_MOST_STEPS = 60_000  # FLUX.1 takes 1,400 whole


def split(lowered: Lowered, *, limit: int, band: int) -> Lowered:
    """Activations are cut to about `band` bytes, and weights and keys to `limit`.

    A single row, or the three lines under a convolution, is never cut; the caller checks those.
    """
    splitter = _Splitter(limit, min(band, limit), lowered.half)
    for step in lowered.steps:
        splitter.add(step)
        if len(splitter.pieces.steps) > _MOST_STEPS:
            raise InputError(
                f"Buffers of {limit:,} bytes would cut this job into more than {_MOST_STEPS:,} "
                "steps. Raise ",
                OptionName("max_buffer"),
                " or choose a smaller picture.",
            )
    results = [
        Result(result.name, piece, first_row)
        for result in lowered.results
        for first_row, piece in splitter.pieces.of(result.value)
    ]
    return Lowered(splitter.pieces.steps, results, lowered.half)


class _Splitter:
    def __init__(self, limit: int, band: int, half: bool) -> None:
        self.limit, self.band = limit, band
        self.pieces = Pieces(half)

    def add(self, step: Step) -> None:
        values = [view.value for view in step.operands.values()]
        for value in values:
            is_leaf = value.stored or value.feed
            if is_leaf and value not in self.pieces and value.nbytes > self._room(value):
                self.pieces.cut_leaf(value, self._room(value))
        if step.output.nbytes > self._room(step.output) or any(v in self.pieces for v in values):
            getattr(self, f"_{step.kind}")(step)
            if step.kind != "moments" and step.output.nbytes <= self._room(step.output):
                self.pieces.rejoin(step.output)
        else:
            self.pieces.steps.append(step)

    def _room(self, value: Value) -> int:
        room = self.limit if value.from_weights else self.band
        return min(room, value.largest_piece or room)

    def _emit(self, step: Step, output: Value, operands: dict[str, View], **changes: Any) -> Value:
        gathered = {name: self.pieces.gather(view) for name, view in operands.items()}
        self.pieces.steps.append(Step(step.kind, output, gathered, step.attributes | changes))
        return output

    def _join(self, step: Step, rows: Span, blocks: list[tuple[Value, int]]) -> None:
        """Makes blocks that stand side by side, at the given columns, one band of the output."""
        band = blocks[0][0]
        if len(blocks) > 1:
            band = _shaped(step.output, rows)
            parts = [(block.whole(), 0, column) for block, column in blocks]
            self.pieces.steps.append(assemble(band, parts))
        self.pieces.add(step.output, rows[0], band)

    def _bands(self, step: Step, followed: list[View], period: int | None = None) -> list[Span]:
        """Bands of the output that follow the pieces of `followed` and stay in one batch item."""
        rows = step.output.rows
        cuts = {cut for view in followed for cut in self.pieces.cuts(view)}
        cuts.update(range(0, rows, period or rows))
        for view in _epilogue(step).values():
            if view.rows < rows:
                cuts.update(range(0, rows, rows // view.rows))
        widest = max(
            map(self.pieces.row_bytes, [step.output.whole(), *followed, *_epilogue(step).values()])
        )
        return spans(cuts, rows, self._room(step.output) // widest)

    def _map(self, step: Step) -> None:
        x = step.operands["x"]
        for rows in self._bands(step, [x]):
            operands = {"x": x.take_rows(*rows), **_epilogue_of(step, rows)}
            self._join(step, rows, [(self._emit(step, _shaped(step.output, rows), operands), 0)])

    _norm = _map

    def _rope(self, step: Step) -> None:
        x, tokens = step.operands["x"], step.operands["w"].rows
        for rows in self._bands(step, [x], tokens):
            first = rows[0] % tokens
            operands = {
                table: step.operands[table].take_rows(first, first + rows[1] - rows[0])
                for table in "wv"
            }
            operands["x"] = x.take_rows(*rows)
            self._join(step, rows, [(self._emit(step, _shaped(step.output, rows), operands), 0)])

    def _kron(self, step: Step) -> None:
        for rows in self._bands(step, []):
            band = self._emit(step, _shaped(step.output, rows), step.operands, first_row=rows[0])
            self._join(step, rows, [(band, 0)])

    def _assemble(self, step: Step) -> None:
        placed = list(zip(step.operands.values(), step.attributes["corners"], strict=True))
        rows = step.output.rows
        longest = self._room(step.output) // self.pieces.row_bytes(step.output.whole())
        # Halves where they fit: for the two sides of CFG, those are the batch items.
        halves = [rows // 2] if rows > longest and rows % (2 * OCTET) == 0 else []
        for start, stop in spans(halves, rows, longest):
            parts = []
            for view, (row, column) in placed:
                first, last = max(start, row), min(stop, row + view.rows)
                if first < last:
                    inside = self.pieces.parts(view.take_rows(first - row, last - row))
                    parts += [(part, first - start + at, column) for at, part in inside]
            band = _shaped(step.output, (start, stop))
            self.pieces.steps.append(assemble(band, parts, step.attributes["taps"]))
            self.pieces.add(step.output, start, band)

    def _matmul(self, step: Step) -> None:
        w = step.operands["w"]
        cuts = self.pieces.cuts(w)
        longest = w.rows if len(cuts) == 1 else self.limit // self.pieces.row_bytes(w)
        column_spans = spans(cuts, w.rows, longest, OCTET)
        for rows, x, changes in self._matmul_bands(step):
            blocks = []
            for columns in column_spans:
                operands = {"x": x, "w": w.take_rows(*columns)}
                for name, view in _epilogue_of(step, rows).items():
                    operands[name] = view.take_columns(*columns)
                block = _shaped(step.output, rows, columns[1] - columns[0])
                blocks.append((self._emit(step, block, operands, **changes), columns[0]))
            self._join(step, rows, blocks)

    def _matmul_bands(self, step: Step) -> Iterator[tuple[Span, View, dict[str, Window]]]:
        x = step.operands["x"]
        if "window" not in step.attributes:
            for rows in self._bands(step, [x]):
                yield rows, x.take_rows(*rows), {}
            return
        window: Window = step.attributes["window"]
        everything = [step.output, x.value, *(view.value for view in _epilogue(step).values())]
        if all(each.nbytes <= self._room(each) for each in everything):
            yield (0, step.output.rows), x, {}
            return
        shift, width = int(window.upsampled), window.output_width
        widest = max(map(self.pieces.row_bytes, [step.output.whole(), *_epilogue(step).values()]))
        line_bytes = self.pieces.row_bytes(x) * window.stored_width
        # The two lines around a band may pass `band`, but never `limit`.
        stored_lines = min(self.band // line_bytes, self.limit // line_bytes - 2)
        longest = min(self.band // (widest * width), (stored_lines << shift) // window.stride)
        for item in range(x.rows // (window.stored_lines * window.stored_width)):
            for start, stop in spans((), window.output_lines, longest):
                top = max(start * window.stride - window.padding, 0) >> shift
                bottom = min((stop - 1) * window.stride - window.padding + 2, window.height - 1)
                lines = (bottom >> shift) + 1 - top
                first = (item * window.stored_lines + top) * window.stored_width
                above = item * window.output_lines
                band = replace(
                    window,
                    stored_lines=lines,
                    output_lines=stop - start,
                    first_stored_line=top,
                    first_output_line=start,
                )
                rows = (above + start) * width, (above + stop) * width
                yield (
                    rows,
                    x.take_rows(first, first + lines * window.stored_width),
                    {"window": band},
                )

    def _moments(self, step: Step) -> None:
        """Each band adds to the sums of the one before, so their number does not matter."""
        x, items = step.operands["x"], step.attributes["items"]
        pixels = x.rows // items
        fitting = self.band // (items * self.pieces.row_bytes(step.output.whole()))
        chunks = max(min(step.output.rows // items, fitting), 1)
        totals = []
        for item in range(items):
            carry: dict[str, View] = {}
            for _, part in self.pieces.parts(x.take_rows(item * pixels, (item + 1) * pixels)):
                sums = _shaped(step.output, (0, chunks))
                self.pieces.steps.append(Step("moments", sums, {"x": part, **carry}, {"items": 1}))
                carry = {"carry": sums.whole()}
            totals.append((carry["carry"], item * chunks, 0))
        joined = _shaped(step.output, (0, items * chunks))
        self.pieces.steps.append(assemble(joined, totals))
        self.pieces.add(step.output, 0, joined)

    def _affine(self, step: Step) -> None:
        ((_, moments),) = self.pieces.of(step.operands["x"].value)
        self._emit(step, step.output, step.operands | {"x": moments.whole()})

    def _attention(self, step: Step) -> None:
        q, k = step.operands["x"], step.operands["w"]
        width, queries = step.attributes["width"], step.attributes["queries"]
        keys, sharing = k.rows // step.attributes["items"], q.columns // k.columns
        head_row = self.pieces.row_bytes(k.take_columns(0, width))
        key_spans = spans((), keys, self.limit // head_row)
        head_spans = spans((), k.columns // width, self.limit // (head_row * keys))
        # Partial results are f32 and carry their weights, so they take more room.
        widened = [Value(1, (width + OCTET) * sharing).whole()] if len(key_spans) > 1 else []
        longest = min([queries, *(self.band // self.pieces.row_bytes(view) for view in widened)])
        for first, last in self._bands(step, [q], queries):
            for start, stop in spans((), last - first, longest):
                rows = first + start, first + stop
                blocks = [
                    (self._attend(step, rows, heads, key_spans), heads[0] * sharing * width)
                    for heads in head_spans
                ]
                self._join(step, rows, blocks)

    def _attend(self, step: Step, rows: Span, key_heads: Span, key_spans: list[Span]) -> Value:
        """One band of queries, for some heads, over every range of keys."""
        q, k = step.operands["x"], step.operands["w"]
        width, queries = step.attributes["width"], step.attributes["queries"]
        first, last = (head * (q.columns // k.columns) for head in key_heads)
        item, first_query = divmod(rows[0], queries)
        above = item * key_spans[-1][1]
        finished = _shaped(step.output, rows, (last - first) * width)
        partial = len(key_spans) > 1
        unfinished = Value(finished.rows, (last - first) * (width + OCTET))
        total = None
        for start, stop in key_spans:
            operands = step.operands | {
                "x": q.take_rows(*rows).take_columns(first * width, last * width)
            }
            for name in "wv":
                keys = operands[name].take_rows(above + start, above + stop)
                operands[name] = keys.take_columns(key_heads[0] * width, key_heads[1] * width)
            if "offset_bias" in operands:
                operands["offset_bias"] = operands["offset_bias"].take_rows(first, last)
            output = replace(unfinished) if partial else finished
            changes = {"first_query": first_query, "first_key": start, "partial": partial}
            self._emit(step, output, operands, items=1, **changes)
            if total is not None:
                pair = {"x": total.whole(), "w": output.whole()}
                output = finished if stop == key_spans[-1][1] else replace(unfinished)
                self.pieces.steps.append(Step("merge", output, pair, {"width": width}))
            total = output
        return finished


def _shaped(value: Value, rows: Span, columns: int | None = None) -> Value:
    return replace(value, rows=rows[1] - rows[0], columns=columns or value.columns)


def _epilogue(step: Step) -> dict[str, View]:
    return {name: step.operands[name] for name in EPILOGUE_OPERANDS if name in step.operands}


def _epilogue_of(step: Step, rows: Span) -> dict[str, View]:
    """The epilogue's operands for one band, which lies within one batch item."""
    operands = {}
    for name, view in _epilogue(step).items():
        repeats = step.output.rows // view.rows
        operands[name] = view.take_rows(rows[0] // repeats, (rows[1] - 1) // repeats + 1)
    return operands
