"""A UNet step with CFG in diffusers: eager PyTorch on CUDA, in f16, on random weights."""

import statistics
import time

import torch
from diffusers import UNet2DConditionModel

from benchmarks.files import heading, row

_SDXL = {
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}


@torch.inference_mode()
def step_seconds(side: int, text_width: int, config: dict[str, object]) -> float:
    with torch.device("cuda"):
        unet = UNet2DConditionModel(cross_attention_dim=text_width, **config).half()
        shapes = (2, 4, side // 8, side // 8), (2, 77, text_width), (2, 1280), (2, 6)
        latent, text, pooled, sizes = (torch.randn(shape).half() for shape in shapes)
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        unet(latent, 500, text, added_cond_kwargs={"text_embeds": pooled, "time_ids": sizes})
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[10:])


def report() -> None:
    heading("diffusers", "Step, ms")
    row("SD1.5", f"{step_seconds(512, 768, {}) * 1e3:.1f}")
    row("SDXL", f"{step_seconds(1024, 2048, _SDXL) * 1e3:.1f}")
