"""What every container format says about its contents."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from calotype.formats.disk import DiskFile
from calotype.formats.encodings import Encoding
from calotype.formats.limits import Unusable, damaged, quoted
from calotype.formats.schemes import Scheme
from calotype.formats.tensors import StoredTensor

#: Types of counters, markers and schedules. No kernel reads them, so they are shown as F32.
BOOKKEEPING = {
    name: Encoding(name, 1, np.dtype(dtype).itemsize, np.dtype(dtype))
    for name, dtype in {
        "F64": "<f8",
        "BOOL": "u1",
        "F8_E8M0": "u1",  # only ever mxfp8's scales
        **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
        **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    }.items()
}


@dataclass
class Header:
    tensors: dict[str, StoredTensor]
    metadata: dict[str, Any]
    size: int = 0  # in bytes
    schemes: dict[str, Scheme] = field(default_factory=dict)  # by layer


def unsupported(quantisation: str) -> Unusable:
    return Unusable(
        f"uses {quantisation}, which Calotype cannot run. "
        "Get this model as fp16, bf16, int8, fp8, or a GGUF such as Q8_0, Q4_K or Q4_0."
    )


def cut_off_header(missing: int) -> Unusable:
    return Unusable(
        f"is cut off inside its header: at least {missing:,} bytes are missing. "
        "Finish the download, or download it again."
    )


def check_extents(source: DiskFile, tensors: dict[str, StoredTensor]) -> None:
    """Every tensor has bytes of its own, so a small file cannot pose as a huge model."""
    extents = sorted((t.offset, t.offset + t.nbytes, name) for name, t in tensors.items() if t.size)
    for (_, end, first), (start, _, second) in pairwise(extents):
        if start < end:
            raise damaged(f"tensors {quoted(first)} and {quoted(second)} overlap")
    if extents:
        source.require(extents[-1][1])
