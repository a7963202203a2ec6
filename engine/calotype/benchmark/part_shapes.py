"""The tensors of the flow families' text encoders and VAEs. Defaults are the published sizes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from calotype.benchmark.shapes import (
    TensorShapes,
    as_biases,
    as_weights,
    biased,
    prefixed,
    repeated,
)
from calotype.formats.tensors import computed
from calotype.models.autoencoders.qwen import LATENT_CHANNELS
from calotype.models.names import aliases
from calotype.models.text import mistral
from calotype.models.text.qwen3_parts import LLAMA_CPP
from calotype.models.text.qwen25_parts import WIDTH_OF_7B
from calotype.networks import qwen3


def qwen3_shapes(
    *,
    width: int = 2560,
    hidden: int = 9728,
    head: int = 128,
    heads: int = 32,
    key_heads: int = 8,
    layers: int = 36,
) -> TensorShapes:
    """Qwen3-4B under transformers' names. The 8B has width 4096 and hidden 12288."""
    block: TensorShapes = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * head, width),
        "self_attn.k_proj": (key_heads * head, width),
        "self_attn.v_proj": (key_heads * head, width),
        "self_attn.o_proj": (width, heads * head),
        "self_attn.q_norm": (head,),
        "self_attn.k_norm": (head,),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    others: TensorShapes = {"model.embed_tokens": (151936, width), "model.norm": (width,)}
    return as_weights(others | repeated("model.layers", layers, block))


def qwen25_shapes(
    *,
    width: int = WIDTH_OF_7B,
    hidden: int = 18944,
    head: int = 128,
    keys: int = 4,
    layers: int = 28,
) -> TensorShapes:
    """The 7B's language model, under transformers' names."""
    sizes = {"heads": width // head, "key_heads": keys, "layers": layers}
    found = qwen3_shapes(width=width, hidden=hidden, head=head, **sizes)
    found = {name: shape for name, shape in found.items() if "_norm." not in name}
    biased = ("q_proj.weight", "k_proj.weight", "v_proj.weight")
    projections = {n.removesuffix(".weight"): s for n, s in found.items() if n.endswith(biased)}
    return found | as_biases(projections) | {qwen3.EMBEDDINGS: (152064, width)}


def mistral_shapes(
    *,
    width: int = mistral.WIDTH,
    hidden: int = mistral.HIDDEN,
    heads: int = 32,
    key_heads: int = 8,
    layers: int = 30,
) -> TensorShapes:
    """Under transformers' names, with those of its 40 layers that FLUX.2 dev reads."""
    found = qwen3_shapes(
        width=width, hidden=hidden, heads=heads, key_heads=key_heads, layers=layers
    )
    found = {name: shape for name, shape in found.items() if "_norm." not in name}
    return found | {qwen3.EMBEDDINGS: (mistral.VOCABULARY_SIZE, width)}


def mistral_gguf_shapes(**sizes: int) -> TensorShapes:
    """Under llama.cpp's names, which also say how the rows of its heads are ordered."""
    shapes = mistral_shapes(**sizes)
    blanks = {name: computed(name, shape, lambda: np.zeros(0)) for name, shape in shapes.items()}
    return {alias.name: shapes[alias.target] for alias in aliases(LLAMA_CPP, blanks)}


def t5_shapes(
    *, width: int = 4096, hidden: int = 10240, heads: int = 64, layers: int = 24
) -> TensorShapes:
    """The encoder of T5-XXL 1.1, under transformers' names."""
    block: TensorShapes = {
        **{f"layer.0.SelfAttention.{name}": (width, width) for name in "qkvo"},
        "layer.0.layer_norm": (width,),
        "layer.1.DenseReluDense.wi_0": (hidden, width),
        "layer.1.DenseReluDense.wi_1": (hidden, width),
        "layer.1.DenseReluDense.wo": (width, hidden),
        "layer.1.layer_norm": (width,),
    }
    others: TensorShapes = {
        "shared": (32128, width),
        "encoder.block.0.layer.0.SelfAttention.relative_attention_bias": (32, heads),
        "encoder.final_layer_norm": (width,),
    }
    return as_weights(others | repeated("encoder.block", layers, block))


def wan_vae_shapes(widths: Sequence[int] = (96, 192, 384, 384), blocks: int = 2) -> TensorShapes:
    """Qwen-Image's, under Wan's names."""
    deepest = widths[-1]
    found = biased("conv1", 32, 32, 1, 1, 1) | biased("conv2", 16, 16, 1, 1, 1)
    found |= prefixed("encoder.", _wan_ends(3, widths[0], deepest, deepest, 32))
    found |= prefixed("decoder.", _wan_ends(16, deepest, deepest, widths[0], 3))
    falling: list[TensorShapes] = []
    width = widths[0]
    for level, after in enumerate(widths):
        falling += [_wan_residual(width, after), *[_wan_residual(after, after)] * (blocks - 1)]
        width = after
        if level < len(widths) - 1:
            in_time = biased("time_conv", width, width, 3, 1, 1) if level else {}
            falling.append(biased("resample.1", width, width, 3, 3) | in_time)
    rising: list[TensorShapes] = []
    for level, after in reversed(list(enumerate(widths))):
        rising += [_wan_residual(width, after), *[_wan_residual(after, after)] * blocks]
        if level:
            in_time = biased("time_conv", 2 * after, after, 3, 1, 1) if level > 1 else {}
            rising.append(biased("resample.1", width := after // 2, after, 3, 3) | in_time)
    for name, layers in (("encoder.downsamples", falling), ("decoder.upsamples", rising)):
        for number, layer in enumerate(layers):
            found |= prefixed(f"{name}.{number}.", layer)
    return found


def _wan_ends(
    inputs: int, first: int, deepest: int, last: int, outputs: int, frames: int = 3
) -> TensorShapes:
    return (
        biased("conv1", first, inputs, frames, 3, 3)
        | prefixed("middle.0.", _wan_residual(deepest, deepest, frames))
        | {"middle.1.norm.gamma": (deepest, 1, 1), "head.0.gamma": (last, 1, 1, 1)}
        | biased("middle.1.to_qkv", 3 * deepest, deepest, 1, 1)
        | biased("middle.1.proj", deepest, deepest, 1, 1)
        | prefixed("middle.2.", _wan_residual(deepest, deepest, frames))
        | biased("head.2", outputs, last, frames, 3, 3)
    )


def _wan_residual(before: int, after: int, frames: int = 3) -> TensorShapes:
    return (
        biased("residual.2", after, before, frames, 3, 3)
        | biased("residual.6", after, after, frames, 3, 3)
        | {"residual.0.gamma": (before, 1, 1, 1), "residual.3.gamma": (after, 1, 1, 1)}
        | (biased("shortcut", after, before, 1, 1, 1) if before != after else {})
    )


def qwen_vae_shapes(
    encoder: Sequence[int] = (96, 192, 384, 768, 768),
    decoder: Sequence[int] = (1152, 1152, 576, 288, 144),
    blocks: int = 2,
) -> TensorShapes:
    """Under Wan's names, given the width that each stage ends with."""
    found = biased("conv1", 128, 128, 1, 1, 1) | biased("conv2", 64, 64, 1, 1, 1)
    found |= prefixed("encoder.", _qwen_vae_half("down", 4, encoder, blocks, 2 * LATENT_CHANNELS))
    return found | prefixed(
        "decoder.", _qwen_vae_half("up", LATENT_CHANNELS, decoder, blocks + 1, 4)
    )


def _qwen_vae_half(
    way: str, inputs: int, widths: Sequence[int], blocks: int, outputs: int
) -> TensorShapes:
    found = _wan_ends(inputs, widths[0], max(widths), widths[-1], outputs, frames=1)
    last = len(widths) - 1
    for stage, (before, after) in enumerate(pairwise((widths[0], *widths))):
        taken = (before, *[after] * (blocks - 1))
        layers = [_wan_residual(width, after, frames=1) for width in taken]
        if stage < last:
            layers.append(biased("resample.1", after, after, 3, 3))
            if stage != (last - 1 if way == "up" else 0):
                layers[-1] |= biased("time_conv", after * (1 + (way == "up")), after, 1, 1, 1)
        for number, layer in enumerate(layers):
            found |= prefixed(f"{way}samples.{stage}.{way}samples.{number}.", layer)
    return found
