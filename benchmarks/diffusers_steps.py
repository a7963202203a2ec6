"""A denoising step in diffusers: eager PyTorch on CUDA, in 16 bits, on random weights.

    python -m benchmarks.diffusers_steps [FAMILY ...]

The sizes are those of `calotype bench`. A UNet's step includes both halves of CFG.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable

import diffusers
import torch

from benchmarks.files import heading, row
from calotype.benchmark.subjects import SUBJECTS

Step = Callable[[], object]

_IMAGE_TOKENS = 4096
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
_KLEIN = {
    "num_layers": 5,
    "num_single_layers": 20,
    "num_attention_heads": 24,
    "joint_attention_dim": 7680,
    "guidance_embeds": False,
}


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def _unet(side: int, text_width: int, config: dict[str, object]) -> Step:
    unet = diffusers.UNet2DConditionModel(cross_attention_dim=text_width, **config).half()
    shapes = (2, 4, side // 8, side // 8), (2, 77, text_width), (2, 1280), (2, 6)
    latent, text, pooled, sizes = (torch.randn(shape).half() for shape in shapes)
    extras = {"text_embeds": pooled, "time_ids": sizes}
    return lambda: unet(latent, 500, text, added_cond_kwargs=extras)


def _flux(model: torch.nn.Module, text: torch.Tensor, axes: int, **more: torch.Tensor) -> Step:
    inputs = {
        "hidden_states": _noise(1, _IMAGE_TOKENS, model.x_embedder.in_features),
        "encoder_hidden_states": text,
        "timestep": torch.full((1,), 0.7),
        "img_ids": torch.zeros(_IMAGE_TOKENS, axes),
        "txt_ids": torch.zeros(text.shape[1], axes),
    }
    model.to(torch.bfloat16)
    return lambda: model(**inputs, **more)


def _z_image() -> Step:
    model = diffusers.ZImageTransformer2DModel().to(torch.bfloat16)
    latent, time, caption = _noise(16, 1, 128, 128), torch.full((1,), 0.3), _noise(32, 2560)
    return lambda: model([latent], time, [caption])


_STEPS: dict[str, Callable[[], Step]] = {
    "sd1": lambda: _unet(512, 768, {}),
    "sdxl": lambda: _unet(1024, 2048, _SDXL),
    "flux2-klein": lambda: _flux(
        diffusers.Flux2Transformer2DModel(**_KLEIN), _noise(1, 512, 7680), axes=4
    ),
    "z-image": _z_image,
    "flux1": lambda: _flux(
        diffusers.FluxTransformer2DModel(),
        _noise(1, 256, 4096),
        axes=3,
        pooled_projections=_noise(1, 768),
    ),
}


@torch.inference_mode()
def step_seconds(family: str) -> float:
    with torch.device("cuda"):
        step = _STEPS[family]()
    seconds = []
    for _ in range(15):
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[8:])


def report(families: Iterable[str]) -> None:
    heading("diffusers", "Step, ms")
    for family in filter(_STEPS.__contains__, families):
        row(SUBJECTS[family].title, f"{step_seconds(family) * 1e3:.1f}")
        torch.cuda.empty_cache()


if __name__ == "__main__":
    report(sys.argv[1:] or _STEPS)
