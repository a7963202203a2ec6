"""Attention and matmuls whose last wave of workgroups would leave most of the GPU idle.

The heads or rows that fill whole waves stay one dispatch. The rest, the tail, are cut finer.
"""

import functools
import math
from typing import NamedTuple

from calotype.gpu.attention_tiles import AttentionTile, PortableAttention
from calotype.gpu.matmul_tiles import MOST_THREADS
from calotype.gpu.tiles import LAUNCH_SECONDS, Tuning, choose_matmul
from calotype.graph.tensor import OCTET

_FEWEST_WAVES = 2
_WORTH_IT = 0.98  # of the time without a tail
_MOST_PARTS = 12
#: Starting and finishing a tile of attention costs as much as this many keys.
_OVERHEAD_KEYS = 160
_ATTENTION_SHARE = 0.75  # of the rate of matmuls


class AttentionCut(NamedTuple):
    heads: int  # before the tail
    parts: int  # into which the tail's keys are cut


@functools.lru_cache(maxsize=256)
def cut_attention(
    tuning: Tuning, tile: AttentionTile, queries: int, keys: int, heads: int, sharing: int
) -> AttentionCut | None:
    """For the largest tiles, which run one to a multiprocessor. `sharing` heads stay together."""
    speed = tuning.speeds[0]
    if isinstance(tile, PortableAttention) or tile.threads < MOST_THREADS:
        return None
    a_head = -(-queries // tile.queries) * -(-tile.width // tile.values)
    a_key = 4 * tile.queries * tile.width * speed.wave / (tuning.rate * _ATTENTION_SHARE)
    waves = a_head * heads // speed.wave
    before = waves * speed.wave // (a_head * sharing) * sharing
    if not (speed.knows_waves and 0 < before < heads):
        return None

    def seconds(heads: int, parts: int = 1) -> float:
        return -(-a_head * heads * parts // speed.wave) * (keys / parts + _OVERHEAD_KEYS) * a_key

    def with_tail(parts: int) -> float:
        merging = 2 * 4 * parts * queries * (heads - before) * tile.width / tuning.bandwidth
        return seconds(before) + seconds(heads - before, parts) + 2 * LAUNCH_SECONDS + merging

    # Parts are whole octets long, and the last must not be left empty.
    most = min(math.isqrt(keys // OCTET), _MOST_PARTS)
    parts = min(range(1, most + 1), key=with_tail, default=1)
    pays = parts > 1 and with_tail(parts) < _WORTH_IT * seconds(heads)
    return AttentionCut(before, parts) if pays else None


@functools.lru_cache(maxsize=1024)
def rows_before_tail(tuning: Tuning, rows: int, columns: int, depth: int, **manner: bool) -> int:
    """Of a matmul: all of them, if a tail does not pay. `manner` is for `choose_matmul`."""

    def seconds(rows: int) -> float:
        return choose_matmul(tuning, rows, columns, depth, **manner).seconds

    def with_tail(before: int) -> float:
        """However few its rows, the tail reads all of the weight once more."""
        reading = columns * depth * (1 if manner["eight_bit"] else 2) / tuning.bandwidth
        return seconds(before) + max(seconds(rows - before), reading) + LAUNCH_SECONDS

    cuts = [
        waves * speed.wave // speed.tile.count(1, columns) * speed.tile.rows
        for speed in tuning.speeds
        if speed.knows_waves and speed.tile.eight_bit == manner["eight_bit"]
        if (waves := speed.tile.count(rows, columns) // speed.wave) >= _FEWEST_WAVES
    ]
    before = min((cut for cut in cuts if 0 < cut < rows), key=with_tail, default=0)
    return before if before and with_tail(before) < _WORTH_IT * seconds(rows) else rows
