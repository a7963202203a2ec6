"""The dispatches of a language model's token."""

import itertools
from typing import NamedTuple

from calotype.compiler.steps import CachedAttention, Matvec
from calotype.gpu.shaders import Dispatch, kernel


class MatvecTile(NamedTuple):
    height: int = 4
    unrolled: int = 4
    threads: int = 160
    wide: bool = False
    convert: str = "plain"


TILES: dict[object, MatvecTile] = {}
DEFAULT = MatvecTile()
ATTENTION = {"reach": 1, "run": 8}


def matvec(step: Matvec) -> Dispatch:
    encodings = tuple(weight.value.encoding.for_kernels for weight in step.weights)
    tile = TILES.get((step.output.columns, step.x.columns, encodings[-1].name), DEFAULT)
    units = step.x.columns // (
        (32 if tile.wide else 16) if encodings[0].name in ("Q4_K", "Q6_K") else 8
    )
    # The fewest turns of the loop, and then the fewest idle threads.
    threads = min(range(32, tile.threads + 1, 32), key=lambda count: (-(-units // count), count))
    height = tile.height
    given = {"x": step.x, "gain": step.gain, "residual": step.residual}
    operands = {name: view for name, view in given.items() if view}
    operands |= {f"w{number}": weight for number, weight in enumerate(step.weights)}
    starts = itertools.accumulate(weight.rows for weight in step.weights[:-1])
    numbers = {"rows": 1, "eps": float(step.eps), "height": height, "zero": 0}
    numbers |= {f"start{number}": start for number, start in enumerate(starts, 1)}
    variant = kernel(
        "matvec",
        encodings=encodings,
        threads=threads,
        height=height,
        convert=tile.convert,
        wide=tile.wide,
        unrolled=tile.unrolled,
        normed=step.gain is not None,
        adds=step.residual is not None,
        gated=step.gated,
    )
    out = step.output.whole()
    return Dispatch(variant, out.columns // height, out, operands, numbers, {}, step.operations)


def cached_attention(step: CachedAttention) -> Dispatch:
    gains = dict(zip(("query_gain", "key_gain"), step.gains, strict=False))
    operands = {"x": step.x, "place": step.place, **gains, "cache": step.cache}
    variant = kernel("cached_attention", width=step.width, normed=bool(gains), **ATTENTION)
    out = step.output.whole()
    numbers = {"rows": 1, "eps": float(step.eps)}
    return Dispatch(variant, out.columns // step.width, out, operands, numbers, changes_last=True)
