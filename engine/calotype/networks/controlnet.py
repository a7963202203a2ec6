"""ControlNet for the UNet, under ldm's names, with the additions of xinsir's Union."""

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat, require
from calotype.graph.weights import Weights
from calotype.networks import ragged, unet

_EPS = 1e-5


def embedded_hint(w: Weights, x: Tensor) -> Tensor:
    """A map from 0 to 1, brought to the latent's size and the UNet's first width."""
    *layers, last = w.numbered("input_hint_block")
    for number, layer in enumerate(layers):
        stride = 2 if number and number % 2 == 0 else 1
        x = ops.silu(ops.conv(x, layer["weight"], layer["bias"], stride=stride))
    return ops.conv(x, last["weight"], last["bias"])


def union_shift(w: Weights, x: Tensor) -> Tensor:
    """What a Union adds to every pixel of its hint, from their mean plus the type's embedding.

    Its attention runs across the batch, whose items are alike, so the values pass straight through.
    """
    for layer in w.numbered("transformer_layes"):  # spelt so
        *_, values = layer["attn.in_proj_weight"].split(3, axis=0)
        bias = ragged.narrow(layer["attn.in_proj_bias"], 2 * x.channels, x.channels)
        attended = ops.linear(layer.layer_norm("ln_1", x, _EPS), values, bias)
        x = x + layer.linear("attn.out_proj", attended)
        hidden = ops.quick_gelu(layer.linear("mlp.c_fc", layer.layer_norm("ln_2", x, _EPS)))
        x = x + layer.linear("mlp.c_proj", hidden)
    return w.linear("spatial_ch_projs", x)


def residuals(
    w: Weights, x: Tensor, hint: Tensor, types: Tensor | None, conditions: unet.Conditions
) -> list[Tensor]:
    """One for each of the UNet's skips, and one for its middle. `types` are a Union's flags."""
    embedding = unet.time_embedding(w, conditions)
    if types is not None:
        hidden = ops.silu(w.linear("control_add_embedding.linear_1", types))
        embedding = embedding + w.linear("control_add_embedding.linear_2", hidden)
    x = ragged.narrow(x, 0, w.shape("input_blocks.0.0.weight")[1])  # not an inpainting UNet's mask
    x = w.conv("input_blocks.0.0", x) + concat([hint] * x.shape[0], axis=0)
    outputs = unet.Blocks(embedding, conditions).descend(w, x)
    exits = [*w.numbered("zero_convs"), w / "middle_block_out"]
    require(len(exits) == len(outputs), "it has another number of outputs than of blocks")
    return [layer.linear("0", output) for layer, output in zip(exits, outputs, strict=True)]
