"""Calotype beside diffusers on CUDA, eager and compiled, in 16 bits and on random weights.

    python -m benchmarks.diffusers_steps [FAMILY ...] [decode]

The sizes are those of `calotype bench`. A UNet's step includes both halves of CFG. Denoisers are
compiled by `compile_repeated_blocks`, and SDXL's decoder whole. They compile side by side, which
takes 60 GB on the GPU for all of them, and are then timed one at a time.
"""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from threading import Barrier, Lock
from typing import NamedTuple

import diffusers
import torch

from benchmarks.files import heading, row
from benchmarks.steps import our_times
from calotype.benchmark.subjects import SUBJECTS
from calotype.runtime import Runtime


class Step(NamedTuple):
    run: Callable[[], object]
    compile: Callable[[], object]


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
    return Step(
        lambda: unet(latent, 500, text, added_cond_kwargs=extras), unet.compile_repeated_blocks
    )


def _flux(model: torch.nn.Module, text: torch.Tensor, axes: int, **more: torch.Tensor) -> Step:
    inputs = {
        "hidden_states": _noise(1, _IMAGE_TOKENS, model.x_embedder.in_features),
        "encoder_hidden_states": text,
        "timestep": torch.full((1,), 0.7),
        "img_ids": torch.zeros(_IMAGE_TOKENS, axes),
        "txt_ids": torch.zeros(text.shape[1], axes),
    }
    model.to(torch.bfloat16)
    return Step(lambda: model(**inputs, **more), model.compile_repeated_blocks)


def _z_image() -> Step:
    model = diffusers.ZImageTransformer2DModel().to(torch.bfloat16)
    latent, time, caption = _noise(16, 1, 128, 128), torch.full((1,), 0.3), _noise(32, 2560)
    return Step(lambda: model([latent], time, [caption]), model.compile_repeated_blocks)


def _decode() -> Step:
    blocks = {
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
    }
    vae = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks
    )
    vae, latent = vae.to(torch.bfloat16), _noise(1, 4, 128, 128)
    return Step(lambda: vae.decode(latent), vae.decoder.compile)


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
    "decode": _decode,
}


def _seconds(step: Step) -> float:
    """The median of the last five runs in most of a second."""
    seconds: list[float] = []
    while sum(seconds[1:]) < 0.7 or len(seconds) < 7:
        start = time.perf_counter()
        step.run()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-5:])


@torch.inference_mode()
def _eager_and_compiled(work: str, compiled: Barrier, turn: Lock) -> tuple[float, float]:
    torch.set_default_dtype(torch.bfloat16)  # or the models would first be made in f32
    try:
        with torch.device("cuda"):
            step = _STEPS[work]()
        step.run()
        step.compile()
        step.run()
    finally:
        compiled.wait()
    with turn:
        with torch.compiler.set_stance("force_eager"):
            eager = _seconds(step)
        return eager, _seconds(step)


def their_times(works: Sequence[str]) -> dict[str, tuple[float, float]]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(works), context) as pool:
        shared = manager.Barrier(len(works)), manager.Lock()
        futures = {work: pool.submit(_eager_and_compiled, work, *shared) for work in works}
        return {work: future.result() for work, future in futures.items()}


def report(works: Sequence[str]) -> None:
    theirs = their_times(works)
    print(f"diffusers {diffusers.__version__}, PyTorch {torch.__version__}")
    heading("ms", "Calotype", "diffusers, eager", "compiled")
    with closing(Runtime("gpu")) as runtime:
        for work in works:
            family, kind = ("sdxl", work) if work == "decode" else (work, "step")
            ours = our_times(runtime, family, works=[kind])[kind].seconds
            times = (f"{seconds * 1e3:.1f}" for seconds in (ours, *theirs[work]))
            row(f"{SUBJECTS[family].title} {kind}", *times)


if __name__ == "__main__":
    report(sys.argv[1:] or list(_STEPS))
