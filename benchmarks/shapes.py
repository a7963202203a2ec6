"""Tensors that only these benchmarks and the tests fill: vision towers, SD2 and a LoRA."""

from calotype.benchmark.shapes import (
    TensorShapes,
    as_biases,
    as_weights,
    open_clip_shapes,
    prefixed,
    repeated,
    unet_shapes,
    vae_shapes,
)
from calotype.benchmark.subjects import random_tensors
from calotype.formats.tensors import StoredTensor
from calotype.models.base import Model
from calotype.models.text.qwen3_parts import VISION
from calotype.networks.qwen_vision import MERGED
from calotype.system.arrays import Shape


def qwen3_vision_shapes(
    *, width: int = 1152, hidden: int = 4304, blocks: int = 27, outputs: int = 4096, side: int = 48
) -> TensorShapes:
    """Qwen3-VL-8B's, under transformers' names."""
    block = _vision_attention(width) | {"norm1": (width,), "norm2": (width,)}
    block |= {"mlp.linear_fc1": (hidden, width), "mlp.linear_fc2": (width, hidden)}
    joined = MERGED * width
    merger: TensorShapes = {"linear_fc1": (joined, joined), "linear_fc2": (outputs, joined)}
    biased = {
        "patch_embed.proj": (width, 3, 2, 16, 16),
        **repeated("blocks", blocks, block),
        **prefixed("merger.", merger | {"norm": (width,)}),
        **repeated("deepstack_merger_list", 3, merger | {"norm": (joined,)}),
    }
    weights = as_weights(biased | {"pos_embed": (side**2, width)})
    return prefixed(VISION, weights | as_biases(biased))


def qwen25_vision_shapes(
    *, width: int = 1280, hidden: int = 3420, blocks: int = 32, outputs: int = 3584
) -> TensorShapes:
    """Qwen2.5-VL-7B's, under transformers' names."""
    block = _vision_attention(width) | {"mlp.down_proj": (width, hidden)}
    block |= {"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width)}
    biased, joined = repeated("blocks", blocks, block), MERGED * width
    biased |= {"merger.mlp.0": (joined, joined), "merger.mlp.2": (outputs, joined)}
    bare = repeated("blocks", blocks, {"norm1": (width,), "norm2": (width,)})
    bare |= {"merger.ln_q": (width,), "patch_embed.proj": (width, 3, 2, 14, 14)}
    return prefixed(VISION, as_weights(biased | bare) | as_biases(biased))


def _vision_attention(width: int) -> TensorShapes:
    return {"attn.qkv": (3 * width, width), "attn.proj": (width, width)}


def sd2_shapes() -> TensorShapes:
    return (
        prefixed("model.diffusion_model.", unet_shapes(context=1024, linear=True))
        | prefixed("first_stage_model.", vae_shapes())
        | prefixed("cond_stage_model.model.", open_clip_shapes(1024, 24))
    )


def random_lora(model: Model, rank: int) -> dict[str, StoredTensor]:
    """A LoRA on every linear layer of the denoiser."""
    layout: dict[str, Shape] = {}
    for name, tensor in model.parts["denoiser"].tensors.items():
        if name.endswith(".weight") and len(tensor.shape) == 2:
            layer = "diffusion_model." + name.removesuffix(".weight")
            layout[f"{layer}.lora_A.weight"] = (rank, tensor.shape[1])
            layout[f"{layer}.lora_B.weight"] = (tensor.shape[0], rank)
    return random_tensors(f"rank {rank} LoRA for {model.family}", layout)
