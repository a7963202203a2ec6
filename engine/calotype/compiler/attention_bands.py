"""Cuts attention into bands of queries and, where the keys fit no buffer, by heads and by keys."""

from dataclasses import replace

from calotype.compiler.pieces import Cutter, Span, band_of, spans
from calotype.compiler.steps import Attention, DType, Merge, Value, View
from calotype.graph.tensor import OCTET

_MANY_ITEMS = 8  # as of attention within windows, where a step for each would be too many


def split_attention(cutter: Cutter, step: Attention) -> None:
    width, queries, keys = step.width, step.all_queries, step.keys.rows // step.items
    if step.items > _MANY_ITEMS and _attend_to_whole_items(cutter, step):
        return
    sharing = step.queries.columns // step.keys.columns
    head_row = cutter.row_bytes(step.keys.take_columns(0, width))
    key_spans = spans((), keys, cutter.limit // head_row)
    bias_a_head = sharing * queries * cutter.row_bytes(step.pair_bias) if step.pair_bias else 0
    most_heads = cutter.limit // max(head_row * keys, bias_a_head)
    head_spans = spans((), step.keys.columns // width, most_heads)
    longest = queries
    if len(key_spans) > 1:
        # Partial results are f32 and carry their weights, so they take more room.
        longest = min(queries, cutter.band // DType.F32.row_bytes((width + OCTET) * sharing))
    for first, last in cutter.bands(step, [step.queries], queries):
        for start, stop in spans((), last - first, longest):
            rows = first + start, first + stop
            blocks = [
                (_attend(cutter, step, rows, heads, key_spans), heads[0] * sharing * width)
                for heads in head_spans
            ]
            cutter.join(step, rows, blocks)


def _attend_to_whole_items(cutter: Cutter, step: Attention) -> bool:
    """Several in each band. False if not even one fits."""
    queries, keys = step.all_queries, step.keys.rows // step.items
    size = max(queries * cutter.widest(step), keys * cutter.row_bytes(step.keys))
    shared = [view for view in (step.offset_bias, step.pair_bias) if view]
    room = cutter.room(step.output)
    if size > room or any(v.rows * cutter.row_bytes(v) > cutter.limit for v in shared):
        return False
    for first, last in spans((), step.items, room // size):
        rows = first * queries, last * queries
        band = replace(
            step,
            output=band_of(step, rows),
            queries=cutter.gather(step.queries.take_rows(*rows)),
            keys=cutter.gather(step.keys.take_rows(first * keys, last * keys)),
            values=cutter.gather(step.values.take_rows(first * keys, last * keys)),
            key_bias=_key_bias(cutter, step, first, last),
            offset_bias=step.offset_bias and cutter.gather(step.offset_bias),
            pair_bias=step.pair_bias and cutter.gather(step.pair_bias),
            bias_rows=step.bias_rows and cutter.gather(step.bias_rows),
            items=last - first,
        )
        cutter.emit_band(step, rows, band)
    return True


def _key_bias(cutter: Cutter, step: Attention, first: int, last: int) -> View | None:
    bias = step.key_bias
    is_by_item = bias and bias.rows > 1 and not step.bias_rows
    return bias and cutter.gather(bias.take_rows(first, last) if is_by_item else bias)


def _attend(
    cutter: Cutter, step: Attention, rows: Span, key_heads: Span, key_spans: list[Span]
) -> Value:
    """One band of queries, for some heads, over every range of keys."""
    width, sharing = step.width, step.queries.columns // step.keys.columns
    first, last = (head * sharing for head in key_heads)
    key_columns = key_heads[0] * width, key_heads[1] * width
    queries_each = step.all_queries
    item, first_query = divmod(rows[0], queries_each)
    above = item * key_spans[-1][1]
    finished = band_of(step, rows, (last - first) * width)
    partial = len(key_spans) > 1
    queries = step.queries.take_rows(*rows).take_columns(first * width, last * width)

    def unfinished() -> Value:
        return Value(finished.rows, (last - first) * (width + OCTET))

    def within(view: View, start: int, stop: int) -> View:
        view = view.take_rows(above + start, above + stop)
        return cutter.gather(view.take_columns(*key_columns))

    total = None
    for start, stop in key_spans:
        piece = replace(
            step,
            output=unfinished() if partial else finished,
            queries=cutter.gather(queries),
            keys=within(step.keys, start, stop),
            values=within(step.values, start, stop),
            key_bias=_key_bias(cutter, step, item, item + 1),
            offset_bias=step.offset_bias and cutter.gather(step.offset_bias.take_rows(first, last)),
            pair_bias=step.pair_bias
            and cutter.gather(step.pair_bias.take_rows(first * queries_each, last * queries_each)),
            bias_rows=step.bias_rows and cutter.gather(step.bias_rows),
            items=1,
            first_query=first_query,
            first_key=start,
            partial=partial,
        )
        output = cutter.emit(piece)
        if total is not None:
            merged = finished if stop == key_spans[-1][1] else unfinished()
            output = cutter.emit(Merge(merged, total.whole(), output.whole(), width))
        total = output
    return finished
