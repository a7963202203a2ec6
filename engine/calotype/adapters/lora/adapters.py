"""What each kind of adapter adds to a weight. Shapes come from headers; nothing is read here."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from calotype.formats.encodings import F16
from calotype.formats.tensors import StoredTensor
from calotype.system.arrays import Floats, Shape

Slots = Mapping[str, StoredTensor]


class Malformed(ValueError):
    """A layer's tensors are missing or do not fit each other."""


@dataclass(frozen=True)
class Scale:
    """alpha / rank, where alpha is a tensor in the file, a configured number, or absent."""

    alpha: StoredTensor | float | None = None
    rank: float = 1

    def value(self) -> float:
        alpha = self.alpha.array().item() if isinstance(self.alpha, StoredTensor) else self.alpha
        return alpha / self.rank if alpha else 1.0


@dataclass(frozen=True)
class Product:
    """A matrix stored as up · down, with a convolution's Tucker core between them or not."""

    up: StoredTensor
    down: StoredTensor
    core: StoredTensor | None = None
    up_transposed: bool = False
    scale: Scale = Scale()

    def __post_init__(self) -> None:
        if min(len(self.up.shape), len(self.down.shape)) < 2:
            raise Malformed
        inner = self._up_shape[1], _matrix_shape(self.down)[0]
        if inner != (self.core.shape[:2] if self.core else inner[::-1]):
            raise Malformed

    @property
    def _up_shape(self) -> Shape:
        return _matrix_shape(self.up)[:: -1 if self.up_transposed else 1]

    @property
    def rank(self) -> int:
        return self._up_shape[1]

    @property
    def shape(self) -> Shape:
        taps = math.prod(self.core.shape[2:]) if self.core else 1
        return self._up_shape[0], _matrix_shape(self.down)[1] * taps

    def up_matrix(self) -> Floats:
        """[rows, rank]"""
        return _matrix(self.up).T if self.up_transposed else _matrix(self.up)

    def down_matrix(self) -> Floats:
        """[rank, columns], with the core multiplied in."""
        down = _matrix(self.down)
        if self.core is None:
            return down
        core = self.core.array().reshape(self.rank, len(down), -1)
        return (down.T @ core).reshape(self.rank, -1)

    def matrices(self) -> tuple[Floats, Floats]:
        """Up and down. They stay in f16 if nothing but reading is needed."""
        stored = self.up, self.down
        if self.core or self.up_transposed or any(t.encoding is not F16 or t.scale for t in stored):
            return self.up_matrix(), self.down_matrix()
        up, down = (np.frombuffer(t.raw(), F16.dtype).reshape(t.shape[0], -1) for t in stored)
        return up, down

    def array(self) -> Floats:
        """Without the scale."""
        return self.up_matrix() @ self.down_matrix()


@dataclass(frozen=True)
class Hadamard:
    left: Product
    right: Product

    def __post_init__(self) -> None:
        if self.left.shape != self.right.shape:
            raise Malformed

    @property
    def shape(self) -> Shape:
        return self.left.shape


@dataclass(frozen=True)
class Full:
    values: StoredTensor
    scale: Scale = Scale()
    one_row: bool = False  # for a layer with a single output, whose weight is no vector

    @property
    def shape(self) -> Shape:
        is_vector = self.values.size == math.prod(self.values.shape[-1:]) and not self.one_row
        return (self.values.size,) if is_vector else _matrix_shape(self.values)


@dataclass(frozen=True)
class Kronecker:
    left: Product | StoredTensor
    right: Product | StoredTensor
    scale: Scale

    def __post_init__(self) -> None:
        if min(len(self.left.shape), len(self.right.shape)) < 2:
            raise Malformed

    @property
    def shape(self) -> Shape:
        (a, b), (c, d) = _matrix_shape(self.left), _matrix_shape(self.right)
        return a * c, b * d


Delta = Product | Hadamard | Kronecker | Full


@dataclass(frozen=True)
class Magnitude:
    """DoRA: the length that each row, or each input's columns, has once the delta is added."""

    values: StoredTensor
    of_rows: bool


@dataclass(frozen=True)
class Adapter:
    """One change to one tensor."""

    kind: str
    rank: int | None
    delta: Delta
    magnitude: Magnitude | None = None
    is_bias: bool = False
    identity: Hashable = None  # of its file and its place there


@dataclass(frozen=True)
class Configured:
    """What PEFT's configuration says of a layer."""

    alpha: float | None = None
    rank: float | None = None
    rank_stabilised: bool = False


def read_adapters(slots: Slots, configured: Configured) -> list[Adapter]:
    """A layer's adapters: for its weight, its bias, or both."""
    if any(not tensor.size for tensor in slots.values()) or (
        "alpha" in slots and slots["alpha"].size != 1
    ):
        raise Malformed

    def scale(rank: int) -> Scale:
        if "alpha" in slots:  # trainers that save it have folded any square root into it
            return Scale(slots["alpha"], rank)
        return Scale(configured.alpha, math.sqrt(rank) if configured.rank_stabilised else rank)

    adapters = []
    try:
        if slots.keys() & {"up", "down"}:
            product = Product(slots["up"], slots["down"], slots.get("mid"))
            product = replace(product, scale=scale(product.rank))
            kind = "LoCon" if math.prod((product.core or product.down).shape[2:]) > 1 else "LoRA"
            adapters.append(Adapter(kind, product.rank, product))
            if "up_bias" in slots:
                bias = Full(_flat(slots["up_bias"]), product.scale)
                adapters.append(Adapter(kind, product.rank, bias, is_bias=True))
        elif any(slot.startswith("hada") for slot in slots):
            left, right = _half(slots, "hada", 1), _half(slots, "hada", 2)
            delta = Hadamard(replace(left, scale=scale(left.rank)), right)
            adapters.append(Adapter("LoHa", left.rank, delta))
        elif any(slot.startswith("lokr") for slot in slots):
            sides = [slots.get(f"lokr_w{side}") or _half(slots, "lokr", side) for side in (1, 2)]
            rank = next((side.rank for side in sides[::-1] if isinstance(side, Product)), None)
            # LyCORIS ignores the alpha that it saves with two full matrices; PEFT applies its own.
            unranked = Scale(configured.alpha, configured.rank) if configured.rank else Scale()
            kronecker = Kronecker(sides[0], sides[1], scale(rank) if rank else unranked)
            adapters.append(Adapter("LoKr", rank, kronecker))
    except KeyError:
        raise Malformed from None
    if "diff" in slots:
        adapters.append(Adapter("full", None, Full(slots["diff"])))
    if adapters and slots.keys() & {"dora_scale", "magnitude"}:
        adapters[0] = _decomposed(adapters[0], slots)
    if "diff_b" in slots:
        adapters.append(Adapter("full", None, Full(_flat(slots["diff_b"])), is_bias=True))
    return adapters


def _half(slots: Slots, kind: str, side: int) -> Product:
    core = slots.get(f"{kind}_t{side}")
    return Product(slots[f"{kind}_w{side}_a"], slots[f"{kind}_w{side}_b"], core, core is not None)


def _decomposed(adapter: Adapter, slots: Slots) -> Adapter:
    values = slots.get("dora_scale") or slots["magnitude"]
    of_rows = "dora_scale" not in slots or values.shape[:1] != (1,)
    match adapter.delta.shape:
        case (rows, _) if of_rows and values.size == rows:
            pass
        case (_, columns) if not of_rows and columns in (values.size, values.size * 9):
            pass
        case _:
            raise Malformed
    kind = "DoRA" if adapter.kind in ("LoRA", "LoCon") else f"{adapter.kind} with DoRA"
    return replace(adapter, kind=kind, magnitude=Magnitude(values, of_rows))


def _matrix_shape(tensor: StoredTensor | Product) -> Shape:
    return tensor.shape[0], math.prod(tensor.shape[1:])


def _flat(tensor: StoredTensor) -> StoredTensor:
    return tensor.reshaped((tensor.size,))


def _matrix(tensor: StoredTensor) -> Floats:
    return np.reshape(tensor.array(), _matrix_shape(tensor))
