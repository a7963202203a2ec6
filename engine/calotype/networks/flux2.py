"""FLUX.2's transformer: FLUX.1's blocks with gated MLPs, and one modulation shared by all."""

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks import flux
from calotype.networks.positions import Rotary


def flux2(
    w: Weights, image: Tensor, text: Tensor, time: Tensor, rotary: Rotary, outputs: int
) -> Tensor:
    """The velocity of the first `outputs` image tokens; the rest belong to reference pictures."""
    condition = ops.silu(flux.embed(w / "time_in", time))
    mods = [
        flux.modulations(w / f"double_stream_modulation_{name}", condition) for name in flux.STREAMS
    ]
    (single_mod,) = flux.modulations(w / "single_stream_modulation", condition)

    streams = [w.linear("txt_in", text), w.linear("img_in", image)]
    for block in w.numbered("double_blocks"):
        streams = flux.double_block(block, streams, mods, rotary, gated=True)
    x = concat(streams, axis=1)
    for block in w.numbered("single_blocks"):
        x = flux.single_block(block, x, single_mod, rotary, gated=True)
    return flux.final_layer(w / "final_layer", x.narrow(1, text.rows, outputs), condition)
