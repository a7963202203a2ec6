"""Rewrites steps so that no value is larger than a limit, without changing what they compute.

One mechanism serves small buffer limits and VAE tiling: a large value becomes bands of rows.
Convolutions read the lines around their band, group norms sum their statistics over all bands,
and attention reads every key, so there are no seams.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from calotype.compiler.pieces import Pieces, Span, spans
from calotype.compiler.steps import (
    NO_EPILOGUE,
    Affine,
    Assemble,
    AssemblyPart,
    Attention,
    CachedAttention,
    DType,
    Epilogue,
    Fusing,
    Kron,
    Lowered,
    Map,
    Matmul,
    Merge,
    Moments,
    Norm,
    Pool,
    Result,
    Rope,
    RoundedSum,
    Sample,
    Softmax,
    Step,
    Value,
    View,
    Window,
)
from calotype.errors import InputError, OptionName
from calotype.graph.tensor import OCTET
from calotype.system.tasks import check_cancelled

_MOST_STEPS = 60_000  # FLUX.1 takes 1,400 whole
_MANY_ITEMS = 8  # as of attention within windows, where a step for each would be too many


def split(lowered: Lowered, *, limit: int, band: int) -> Lowered:
    """Activations are cut to about `band` bytes, and weights and keys to `limit`.

    A single row, or the lines under a convolution, is never cut; the caller checks those.
    """
    splitter = _Splitter(limit, min(band, limit), lowered.dtype)
    for step in lowered.steps:
        check_cancelled()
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
    return Lowered(splitter.pieces.steps, results, lowered.dtype)


class _Splitter:
    def __init__(self, limit: int, band: int, dtype: DType) -> None:
        self.limit, self.band = limit, band
        self.pieces = Pieces(dtype)
        self.gather = self.pieces.gather

    def add(self, step: Step) -> None:
        values = [view.value for view in step.operands]
        for value in values:
            is_leaf = value.stored or value.feed
            if is_leaf and value not in self.pieces and value.nbytes > self._room(value):
                self.pieces.cut_leaf(value, self._room(value))
        fits = step.output.nbytes <= self._room(step.output)
        if fits and not any(value in self.pieces for value in values):
            self.pieces.steps.append(step)
            return
        self._cut(step)
        if fits and not isinstance(step, Moments | Pool):
            self.pieces.rejoin(step.output)

    def _cut(self, step: Step) -> None:
        match step:
            case Assemble():
                self._assemble(step)
            case Map() | Norm():
                self._row_by_row(step)
            case Matmul():
                self._matmul(step)
            case Moments():
                self._moments(step)
            case Affine():
                self._affine(step)
            case Attention():
                self._attention(step)
            case CachedAttention():
                raise InputError(
                    f"Writing needs a buffer of {step.cache.value.nbytes:,} bytes. Raise ",
                    OptionName("max_buffer"),
                    ".",
                )
            case Rope():
                self._rope(step)
            case RoundedSum():
                self._rounded_sum(step)
            case Softmax():
                self._softmax(step)
            case Kron():
                self._kron(step)
            case Sample():
                self._sample(step)
            case Pool():
                self._pool(step)
            case _:
                raise NotImplementedError(f"no rule splits {type(step).__name__}")

    def _room(self, value: Value) -> int:
        room = self.limit if value.from_weights else self.band
        return min(room, value.largest_piece or room)

    def _emit(self, step: Step) -> Value:
        self.pieces.steps.append(step)
        return step.output

    def _emit_band(self, whole: Step, rows: Span, step: Step) -> None:
        self.pieces.add(whole.output, rows[0], self._emit(step))

    def _join(self, step: Step, rows: Span, blocks: list[tuple[Value, int]]) -> None:
        """Makes blocks that stand side by side, at the given columns, one band of the output."""
        band = blocks[0][0]
        if len(blocks) > 1:
            parts = [AssemblyPart(block.whole(), 0, column) for block, column in blocks]
            band = self._emit(Assemble(_band(step, rows), parts))
        self.pieces.add(step.output, rows[0], band)

    def _bands(self, step: Step, followed: list[View], period: int | None = None) -> list[Span]:
        """Bands of the output that follow the pieces of `followed` and stay in one batch item."""
        rows = step.output.rows
        epilogue = step.epilogue if isinstance(step, Fusing) else NO_EPILOGUE
        cuts = {cut for view in followed for cut in self.pieces.cuts(view)}
        cuts.update(range(0, rows, period or rows))
        for view in epilogue.operands:
            if view.rows < rows:
                cuts.update(range(0, rows, rows // view.rows))
        return spans(cuts, rows, self._room(step.output) // self._widest(step, followed))

    def _widest(self, step: Step, followed: Iterable[View] = ()) -> int:
        """The most bytes in a row of anything that a band takes rows of. A bias is not such."""
        epilogue = step.epilogue if isinstance(step, Fusing) else NO_EPILOGUE
        by_row = [view for view in epilogue.operands if view.rows == step.output.rows]
        return max(map(self.pieces.row_bytes, [step.output.whole(), *followed, *by_row]))

    def _epilogue(self, step: Fusing, rows: Span, columns: Span | None = None) -> Epilogue:
        """For one band, which lies within one batch item."""

        def part(view: View) -> View:
            repeats = step.output.rows // view.rows
            view = view.take_rows(rows[0] // repeats, (rows[1] - 1) // repeats + 1)
            return self.gather(view.take_columns(*columns) if columns else view)

        return step.epilogue.with_operands(part)

    def _row_by_row(self, step: Map | Norm) -> None:
        for rows in self._bands(step, [step.x]):
            x, epilogue = self.gather(step.x.take_rows(*rows)), self._epilogue(step, rows)
            band = replace(step, output=_band(step, rows), x=x, epilogue=epilogue)
            self._emit_band(step, rows, band)

    def _rope(self, step: Rope) -> None:
        tokens = step.cos.rows
        for rows in self._bands(step, [step.x], tokens):
            first = rows[0] % tokens
            cos, sin = (
                self.gather(table.take_rows(first, first + rows[1] - rows[0]))
                for table in (step.cos, step.sin)
            )
            x = self.gather(step.x.take_rows(*rows))
            band = replace(step, output=_band(step, rows), x=x, cos=cos, sin=sin)
            self._emit_band(step, rows, band)

    def _rounded_sum(self, step: RoundedSum) -> None:
        for rows in self._bands(step, [step.weight, step.up]):
            weight, up = (self.gather(view.take_rows(*rows)) for view in (step.weight, step.up))
            band = replace(step, output=_band(step, rows), weight=weight, up=up)
            self._emit_band(step, rows, band)

    def _softmax(self, step: Softmax) -> None:
        for rows in self._bands(step, [step.x]):
            x = self.gather(step.x.take_rows(*rows))
            self._emit_band(step, rows, Softmax(_band(step, rows), x, step.scale))

    def _kron(self, step: Kron) -> None:
        left, right = map(self.gather, step.operands)
        for rows in self._bands(step, []):
            self._emit_band(step, rows, Kron(_band(step, rows), left, right, rows[0]))

    def _sample(self, step: Sample) -> None:
        """An image that fits no buffer is read part by part, and the readings are summed."""
        parts = spans((), step.x.rows, self.limit // self.pieces.row_bytes(step.x))
        by_row = step.places, step.offsets, step.gains
        for rows in self._bands(step, list(filter(None, by_row))):
            places, offsets, gains = (
                view and self.gather(view.take_rows(*rows)) for view in by_row
            )
            assert places is not None
            carry = None
            for start, stop in parts:
                reading = replace(
                    step,
                    output=_band(step, rows),
                    x=self.gather(step.x.take_rows(start, stop)),
                    places=places,
                    offsets=offsets,
                    gains=gains,
                    first_row=start,
                    carry=carry,
                )
                carry = self._emit(reading).whole()
            self.pieces.add(step.output, rows[0], reading.output)

    def _pool(self, step: Pool) -> None:
        carry, cuts = None, [cut for view in step.operands for cut in self.pieces.cuts(view)]
        for rows in spans(cuts, step.x.rows, step.x.rows):
            x = self.gather(step.x.take_rows(*rows))
            weights = step.weights and self.gather(step.weights.take_rows(*rows))
            is_last = rows[1] == step.x.rows
            output = step.output if is_last else step.output.resized(step.output.rows)
            carry = self._emit(Pool(output, x, weights, step.scale, carry)).whole()

    def _assemble(self, step: Assemble) -> None:
        rows = step.output.rows
        longest = self._room(step.output) // self.pieces.row_bytes(step.output.whole())
        # Halves where they fit: for the two sides of CFG, those are the batch items.
        halves = [rows // 2] if rows > longest and rows % (2 * OCTET) == 0 else []
        for start, stop in spans(halves, rows, longest):
            parts = []
            for view, row, column in step.parts:
                first, last = max(start, row), min(stop, row + view.rows)
                if first < last:
                    inside = self.pieces.parts(view.take_rows(first - row, last - row))
                    parts += [AssemblyPart(part, first - start + at, column) for at, part in inside]
            band = replace(step, output=_band(step, (start, stop)), parts=parts)
            self._emit_band(step, (start, stop), band)

    def _matmul(self, step: Matmul) -> None:
        cuts = self.pieces.cuts(step.weight)
        outputs = step.weight.rows
        longest = outputs if len(cuts) == 1 else self.limit // self.pieces.row_bytes(step.weight)
        column_spans = spans(cuts, outputs, longest, OCTET)
        for rows, x, window in self._matmul_bands(step):
            blocks = []
            for columns in column_spans:
                part = columns if len(column_spans) > 1 else None
                block = replace(
                    step,
                    output=_band(step, rows, part and part[1] - part[0]),
                    x=self.gather(x),
                    weight=self.gather(step.weight.take_rows(*columns)),
                    window=window,
                    epilogue=self._epilogue(step, rows, part),
                )
                blocks.append((self._emit(block), columns[0]))
            self._join(step, rows, blocks)

    def _matmul_bands(self, step: Matmul) -> Iterator[tuple[Span, View, Window | None]]:
        x, window = step.x, step.window
        if window is None:
            for rows in self._bands(step, [x]):
                yield rows, x.take_rows(*rows), None
            return
        everything = [step.output, x.value, *(view.value for view in step.epilogue.operands)]
        if all(each.nbytes <= self._room(each) for each in everything):
            yield (0, step.output.rows), x, window
            return
        shift, width = int(window.upsampled), window.output_width
        widest = self._widest(step)
        line_bytes = self.pieces.row_bytes(x) * window.stored_width
        # The lines around a band may pass `band`, but never `limit`.
        stored_lines = min(self.band // line_bytes, self.limit // line_bytes + 1 - window.side)
        longest = min(self.band // (widest * width), (stored_lines << shift) // window.stride)
        for item in range(x.rows // (window.stored_lines * window.stored_width)):
            for start, stop in spans((), window.output_lines, longest):
                top, bottom = _lines_seen(window, start, stop)
                band = replace(
                    window,
                    stored_lines=bottom + 1 - top,
                    output_lines=stop - start,
                    first_stored_line=top % window.stored_lines,
                    first_output_line=start,
                )
                above = item * window.output_lines
                rows = (above + start) * width, (above + stop) * width
                yield rows, self._lines(x, window, item, (top, bottom + 1)), band

    def _lines(self, x: View, window: Window, item: int, lines: Span) -> View:
        """Of one image. Those before its first and after its last come from the opposite edge."""
        count, width = window.stored_lines, window.stored_width
        image = x.take_rows(item * count * width, (item + 1) * count * width)
        inside = image.take_rows(max(lines[0], 0) * width, min(lines[1], count) * width)
        before = [image.take_rows(image.rows - width, image.rows)] if lines[0] < 0 else []
        after = [image.take_rows(0, width)] if lines[1] > count else []
        return self.pieces.stack([*before, inside, *after]) if before or after else inside

    def _moments(self, step: Moments) -> None:
        """Each band adds to the sums of the one before, so their number does not matter."""
        x, items = step.x, step.items
        pixels = x.rows // items
        fitting = self.band // (items * self.pieces.row_bytes(step.output.whole()))
        chunks = max(min(step.output.rows // items, fitting), 1)
        totals = []
        for item in range(items):
            carry = None
            for _, part in self.pieces.parts(x.take_rows(item * pixels, (item + 1) * pixels)):
                carry = self._emit(Moments(step.output.resized(chunks), part, 1, carry)).whole()
            assert carry is not None
            totals.append(AssemblyPart(carry, item * chunks))
        rows = 0, items * chunks
        self._emit_band(step, rows, Assemble(_band(step, rows), totals))

    def _affine(self, step: Affine) -> None:
        ((_, moments),) = self.pieces.of(step.moments.value)
        weight, bias = self.gather(step.weight), self.gather(step.bias)
        self._emit(replace(step, moments=moments.whole(), weight=weight, bias=bias))

    def _attention(self, step: Attention) -> None:
        width, queries, keys = step.width, step.all_queries, step.keys.rows // step.items
        if step.items > _MANY_ITEMS and self._attend_to_whole_items(step):
            return
        sharing = step.queries.columns // step.keys.columns
        head_row = self.pieces.row_bytes(step.keys.take_columns(0, width))
        key_spans = spans((), keys, self.limit // head_row)
        bias_a_head = (
            sharing * queries * self.pieces.row_bytes(step.pair_bias) if step.pair_bias else 0
        )
        most_heads = self.limit // max(head_row * keys, bias_a_head)
        head_spans = spans((), step.keys.columns // width, most_heads)
        longest = queries
        if len(key_spans) > 1:
            # Partial results are f32 and carry their weights, so they take more room.
            longest = min(queries, self.band // DType.F32.row_bytes((width + OCTET) * sharing))
        for first, last in self._bands(step, [step.queries], queries):
            for start, stop in spans((), last - first, longest):
                rows = first + start, first + stop
                blocks = [
                    (self._attend(step, rows, heads, key_spans), heads[0] * sharing * width)
                    for heads in head_spans
                ]
                self._join(step, rows, blocks)

    def _attend_to_whole_items(self, step: Attention) -> bool:
        """Several in each band. False if not even one fits."""
        queries, keys = step.all_queries, step.keys.rows // step.items
        size = max(queries * self._widest(step), keys * self.pieces.row_bytes(step.keys))
        shared = [view for view in (step.offset_bias, step.pair_bias) if view]
        room = self._room(step.output)
        if size > room or any(v.rows * self.pieces.row_bytes(v) > self.limit for v in shared):
            return False
        for first, last in spans((), step.items, room // size):
            rows = first * queries, last * queries
            band = replace(
                step,
                output=_band(step, rows),
                queries=self.gather(step.queries.take_rows(*rows)),
                keys=self.gather(step.keys.take_rows(first * keys, last * keys)),
                values=self.gather(step.values.take_rows(first * keys, last * keys)),
                key_bias=self._key_bias(step, first, last),
                offset_bias=step.offset_bias and self.gather(step.offset_bias),
                pair_bias=step.pair_bias and self.gather(step.pair_bias),
                bias_rows=step.bias_rows and self.gather(step.bias_rows),
                items=last - first,
            )
            self._emit_band(step, rows, band)
        return True

    def _key_bias(self, step: Attention, first: int, last: int) -> View | None:
        bias = step.key_bias
        is_by_item = bias and bias.rows > 1 and not step.bias_rows
        return bias and self.gather(bias.take_rows(first, last) if is_by_item else bias)

    def _attend(self, step: Attention, rows: Span, key_heads: Span, key_spans: list[Span]) -> Value:
        """One band of queries, for some heads, over every range of keys."""
        width, sharing = step.width, step.queries.columns // step.keys.columns
        first, last = (head * sharing for head in key_heads)
        key_columns = key_heads[0] * width, key_heads[1] * width
        queries_each = step.all_queries
        item, first_query = divmod(rows[0], queries_each)
        above = item * key_spans[-1][1]
        finished = _band(step, rows, (last - first) * width)
        partial = len(key_spans) > 1
        queries = step.queries.take_rows(*rows).take_columns(first * width, last * width)

        def unfinished() -> Value:
            return Value(finished.rows, (last - first) * (width + OCTET))

        def within(view: View, start: int, stop: int) -> View:
            view = view.take_rows(above + start, above + stop)
            return self.gather(view.take_columns(*key_columns))

        total = None
        for start, stop in key_spans:
            piece = replace(
                step,
                output=unfinished() if partial else finished,
                queries=self.gather(queries),
                keys=within(step.keys, start, stop),
                values=within(step.values, start, stop),
                key_bias=self._key_bias(step, item, item + 1),
                offset_bias=step.offset_bias
                and self.gather(step.offset_bias.take_rows(first, last)),
                pair_bias=step.pair_bias
                and self.gather(
                    step.pair_bias.take_rows(first * queries_each, last * queries_each)
                ),
                bias_rows=step.bias_rows and self.gather(step.bias_rows),
                items=1,
                first_query=first_query,
                first_key=start,
                partial=partial,
            )
            output = self._emit(piece)
            if total is not None:
                merged = finished if stop == key_spans[-1][1] else unfinished()
                output = self._emit(Merge(merged, total.whole(), output.whole(), width))
            total = output
        return finished


def _lines_seen(window: Window, start: int, stop: int) -> Span:
    """The first and the last stored line under those output lines."""
    shift = int(window.upsampled)
    top = start * window.stride - window.padding
    bottom = (stop - 1) * window.stride - window.padding + window.side - 1
    if not window.wraps:
        return max(top, 0) >> shift, min(bottom, window.height - 1) >> shift
    return top >> shift, bottom >> shift if bottom < window.height else window.stored_lines


def _band(step: Step, rows: Span, columns: int | None = None) -> Value:
    return step.output.resized(rows[1] - rows[0], columns)
