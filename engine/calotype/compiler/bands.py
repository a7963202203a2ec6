"""Rewrites steps so that no value is larger than a limit, without changing what they compute.

One mechanism serves small buffer limits and VAE tiling: a large value becomes bands of rows.
Convolutions read the lines around their band, group norms sum their statistics over all bands,
and attention reads every key, so there are no seams.
"""

from collections.abc import Iterator
from dataclasses import replace

from calotype.compiler.attention_bands import split_attention
from calotype.compiler.pieces import Cutter, Span, band_of, spans
from calotype.compiler.steps import (
    Affine,
    Assemble,
    AssemblyPart,
    Attention,
    CachedAttention,
    Epilogue,
    Fusing,
    Kron,
    Lowered,
    Map,
    Matmul,
    Moments,
    Norm,
    Pool,
    Result,
    Rope,
    RoundedSum,
    Sample,
    Softmax,
    Step,
    View,
    Window,
)
from calotype.errors import InputError, OptionName
from calotype.graph.tensor import OCTET
from calotype.system.tasks import check_cancelled

_MOST_STEPS = 60_000  # FLUX.1 takes 1,400 whole


def split(lowered: Lowered, *, limit: int, band: int) -> Lowered:
    """See `Cutter`. One row, or the lines under a convolution, is never cut: callers check."""
    splitter = _Splitter(limit, min(band, limit), lowered.dtype)
    for step in lowered.steps:
        check_cancelled()
        splitter.split(step)
        if len(splitter.steps) > _MOST_STEPS:
            raise InputError(
                f"Buffers of {limit:,} bytes would cut this job into more than {_MOST_STEPS:,} "
                "steps. Raise ",
                OptionName("max_buffer"),
                " or choose a smaller picture.",
            )
    results = [
        Result(result.name, piece, first_row)
        for result in lowered.results
        for first_row, piece in splitter.of(result.value)
    ]
    return Lowered(splitter.steps, results, lowered.dtype)


class _Splitter(Cutter):
    def split(self, step: Step) -> None:
        values = [view.value for view in step.operands]
        for value in values:
            is_leaf = value.stored or value.feed
            if is_leaf and value not in self and value.nbytes > self.room(value):
                self.cut_leaf(value, self.room(value))
        fits = step.output.nbytes <= self.room(step.output)
        if fits and not any(value in self for value in values):
            self.emit(step)
            return
        self._cut(step)
        if fits and not isinstance(step, Moments | Pool):
            self.rejoin(step.output)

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
                split_attention(self, step)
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

    def _epilogue(self, step: Fusing, rows: Span, columns: Span | None = None) -> Epilogue:
        """For one band, which lies within one batch item."""

        def part(view: View) -> View:
            repeats = step.output.rows // view.rows
            view = view.take_rows(rows[0] // repeats, (rows[1] - 1) // repeats + 1)
            return self.gather(view.take_columns(*columns) if columns else view)

        return step.epilogue.with_operands(part)

    def _row_by_row(self, step: Map | Norm) -> None:
        for rows in self.bands(step, [step.x]):
            x, epilogue = self.gather(step.x.take_rows(*rows)), self._epilogue(step, rows)
            band = replace(step, output=band_of(step, rows), x=x, epilogue=epilogue)
            self.emit_band(step, rows, band)

    def _rope(self, step: Rope) -> None:
        tokens = step.cos.rows
        for rows in self.bands(step, [step.x], tokens):
            first = rows[0] % tokens
            cos, sin = (
                self.gather(table.take_rows(first, first + rows[1] - rows[0]))
                for table in (step.cos, step.sin)
            )
            x = self.gather(step.x.take_rows(*rows))
            band = replace(step, output=band_of(step, rows), x=x, cos=cos, sin=sin)
            self.emit_band(step, rows, band)

    def _rounded_sum(self, step: RoundedSum) -> None:
        for rows in self.bands(step, [step.weight, step.up]):
            weight, up = (self.gather(view.take_rows(*rows)) for view in (step.weight, step.up))
            band = replace(step, output=band_of(step, rows), weight=weight, up=up)
            self.emit_band(step, rows, band)

    def _softmax(self, step: Softmax) -> None:
        for rows in self.bands(step, [step.x]):
            x = self.gather(step.x.take_rows(*rows))
            self.emit_band(step, rows, Softmax(band_of(step, rows), x, step.scale))

    def _kron(self, step: Kron) -> None:
        left, right = map(self.gather, step.operands)
        for rows in self.bands(step, []):
            self.emit_band(step, rows, Kron(band_of(step, rows), left, right, rows[0]))

    def _sample(self, step: Sample) -> None:
        """An image that fits no buffer is read part by part, and the readings are summed."""
        parts = spans((), step.x.rows, self.limit // self.row_bytes(step.x))
        by_row = step.places, step.offsets, step.gains
        for rows in self.bands(step, list(filter(None, by_row))):
            places, offsets, gains = (
                view and self.gather(view.take_rows(*rows)) for view in by_row
            )
            assert places is not None
            carry = None
            for start, stop in parts:
                reading = replace(
                    step,
                    output=band_of(step, rows),
                    x=self.gather(step.x.take_rows(start, stop)),
                    places=places,
                    offsets=offsets,
                    gains=gains,
                    first_row=start,
                    carry=carry,
                )
                carry = self.emit(reading).whole()
            self.add(step.output, rows[0], reading.output)

    def _pool(self, step: Pool) -> None:
        carry, cuts = None, [cut for view in step.operands for cut in self.cuts(view)]
        for rows in spans(cuts, step.x.rows, step.x.rows):
            x = self.gather(step.x.take_rows(*rows))
            weights = step.weights and self.gather(step.weights.take_rows(*rows))
            is_last = rows[1] == step.x.rows
            output = step.output if is_last else step.output.resized(step.output.rows)
            carry = self.emit(Pool(output, x, weights, step.scale, carry)).whole()

    def _assemble(self, step: Assemble) -> None:
        rows = step.output.rows
        longest = self.room(step.output) // self.row_bytes(step.output.whole())
        # Halves where they fit: for the two sides of CFG, those are the batch items.
        halves = [rows // 2] if rows > longest and rows % (2 * OCTET) == 0 else []
        for start, stop in spans(halves, rows, longest):
            parts = []
            for view, row, column in step.parts:
                first, last = max(start, row), min(stop, row + view.rows)
                if first < last:
                    inside = self.parts(view.take_rows(first - row, last - row))
                    parts += [AssemblyPart(part, first - start + at, column) for at, part in inside]
            band = replace(step, output=band_of(step, (start, stop)), parts=parts)
            self.emit_band(step, (start, stop), band)

    def _matmul(self, step: Matmul) -> None:
        cuts = self.cuts(step.weight)
        outputs = step.weight.rows
        longest = outputs if len(cuts) == 1 else self.limit // self.row_bytes(step.weight)
        column_spans = spans(cuts, outputs, longest, OCTET)
        for rows, x, window in self._matmul_bands(step):
            blocks = []
            for columns in column_spans:
                part = columns if len(column_spans) > 1 else None
                block = replace(
                    step,
                    output=band_of(step, rows, part and part[1] - part[0]),
                    x=self.gather(x),
                    weight=self.gather(step.weight.take_rows(*columns)),
                    window=window,
                    epilogue=self._epilogue(step, rows, part),
                )
                blocks.append((self.emit(block), columns[0]))
            self.join(step, rows, blocks)

    def _matmul_bands(self, step: Matmul) -> Iterator[tuple[Span, View, Window | None]]:
        x, window = step.x, step.window
        if window is None:
            for rows in self.bands(step, [x]):
                yield rows, x.take_rows(*rows), None
            return
        everything = [step.output, x.value, *(view.value for view in step.epilogue.operands)]
        if all(each.nbytes <= self.room(each) for each in everything):
            yield (0, step.output.rows), x, window
            return
        shift, width = int(window.upsampled), window.output_width
        widest = self.widest(step)
        line_bytes = self.row_bytes(x) * window.stored_width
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
        return self.stack([*before, inside, *after]) if before or after else inside

    def _moments(self, step: Moments) -> None:
        """Each band adds to the sums of the one before, so their number does not matter."""
        x, items = step.x, step.items
        pixels = x.rows // items
        fitting = self.band // (items * self.row_bytes(step.output.whole()))
        chunks = max(min(step.output.rows // items, fitting), 1)
        totals = []
        for item in range(items):
            carry = None
            for _, part in self.parts(x.take_rows(item * pixels, (item + 1) * pixels)):
                carry = self.emit(Moments(step.output.resized(chunks), part, 1, carry)).whole()
            assert carry is not None
            totals.append(AssemblyPart(carry, item * chunks))
        rows = 0, items * chunks
        self.emit_band(step, rows, Assemble(band_of(step, rows), totals))

    def _affine(self, step: Affine) -> None:
        ((_, moments),) = self.of(step.moments.value)
        weight, bias = self.gather(step.weight), self.gather(step.bias)
        self.emit(replace(step, moments=moments.whole(), weight=weight, bias=bias))


def _lines_seen(window: Window, start: int, stop: int) -> Span:
    """The first and the last stored line under those output lines."""
    shift = int(window.upsampled)
    top = start * window.stride - window.padding
    bottom = (stop - 1) * window.stride - window.padding + window.side - 1
    if not window.wraps:
        return max(top, 0) >> shift, min(bottom, window.height - 1) >> shift
    return top >> shift, bottom >> shift if bottom < window.height else window.stored_lines
