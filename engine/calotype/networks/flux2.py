"""FLUX.2's transformer: FLUX.1's blocks with gated MLPs, and one modulation shared by all."""

from collections.abc import Iterator
from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks import flux
from calotype.networks.positions import Rotary


@dataclass(frozen=True)
class Apart:
    """References as klein 9B-KV takes them: clean, and attending only to themselves. So their keys
    and values are the same on every step."""

    tokens: Tensor
    time: Tensor
    rotary: Rotary


def flux2(
    w: Weights,
    image: Tensor,
    text: Tensor,
    time: Tensor,
    rotary: Rotary,
    outputs: int,
    apart: Apart | None = None,
    guidance: Tensor | None = None,
) -> Tensor:
    """The velocity of the first `outputs` image tokens; the rest belong to reference pictures."""
    condition = flux.embed(w / "time_in", time)
    if guidance is not None:
        condition += flux.embed(w / "guidance_in", guidance)
    condition = ops.silu(condition)
    streams = [w.linear("txt_in", text), w.linear("img_in", image)]
    x = _blocks(w, streams, condition, rotary, _joining(_remembered(w, apart)) if apart else None)
    return flux.final_layer(w / "final_layer", x.narrow(1, text.rows, outputs), condition)


def _blocks(
    w: Weights, streams: list[Tensor], condition: Tensor, rotary: Rotary, keys: flux.Keys | None
) -> Tensor:
    names = flux.STREAMS[-len(streams) :]
    mods = [flux.modulations(w / f"double_stream_modulation_{name}", condition) for name in names]
    (single_mod,) = flux.modulations(w / "single_stream_modulation", condition)
    for block in w.numbered("double_blocks"):
        streams = flux.double_block(block, streams, mods, rotary, gated=True, keys=keys)
    x = concat(streams, axis=1)
    for block in w.numbered("single_blocks"):
        x = flux.single_block(block, x, single_mod, rotary, gated=True, keys=keys)
    return x


def _remembered(w: Weights, apart: Apart) -> Iterator[tuple[Tensor, Tensor]]:
    """The references' keys and values in each block."""
    found = []

    def note(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        found.append((k, v))
        return k, v

    condition = ops.silu(flux.embed(w / "time_in", apart.time))
    _blocks(w, [w.linear("img_in", apart.tokens)], condition, apart.rotary, note)
    return iter(found)


def _joining(remembered: Iterator[tuple[Tensor, Tensor]]) -> flux.Keys:
    def join(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        more_keys, more_values = next(remembered)
        return concat([k, more_keys], axis=1), concat([v, more_values], axis=1)

    return join
