"""What `auto` adds to the error of trained weights, on a GPU. It needs PyTorch and diffusers.

    python -m benchmarks.rounding_error

8-bit matmuls are set beside the error that Q4_0 has already, and f16 sums and scores beside that
of PyTorch in bf16. Each is used whether or not it pays on this GPU. The errors are root mean
squares, as shares of the exact output: flan-t5-base's last hidden state, and the demo's guesses at
the clean latent along its own path from noise.
"""

import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from benchmarks.files import heading, row
from calotype import demo
from calotype.adapters.lora import LoraStack, open_lora
from calotype.compiler.eight_bit import Precision
from calotype.gpu import tuning
from calotype.gpu.attention_tiles import HalfAttention
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.matmul_tiles import PORTABLE_HALF
from calotype.gpu.tiles import Tuning
from calotype.library.conversion import plan_conversion
from calotype.models import identify, open_model
from calotype.models.base import ExtraConditioning
from calotype.models.families.unets import timestep
from calotype.models.text.flow_text import text_key
from calotype.models.text.t5_encoder import T5Encoder
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Floats
from tests.reference.demo import networks
from tests.support.gpus import with_half_attention

Outputs = Callable[[Path, Runtime, Precision], Floats]

_MOST_ADDED = 0.1
_T5 = "google/flan-t5-base"
_TEXT = "A weathered lighthouse keeper reads by lamplight while a storm throws waves over the rocks"
_TOKENS = 32
_SIGMAS = (14.6, 5.0, 2.0, 0.7, 0.2, 0.0)


def _begin(runtime: Runtime, stages: list[Stage]) -> None:
    plan = runtime.plan(stages)
    if plan.plans[-1].is_exact != (stages[-1].precision == "exact"):
        sys.exit("This GPU has no 8-bit matmuls.")
    runtime.begin(plan)


def t5_outputs(path: Path, runtime: Runtime, precision: Precision) -> Floats:
    text = T5Encoder(identify(path).parts["t5"]).stage((_TEXT,), _TOKENS)
    _begin(runtime, [Stage("text", text.graphs, precision=precision)])
    return text.encode(runtime.run)[text_key(0)]


class DemoOutputs:
    """The first model that it is given sets the latents for all."""

    def __init__(self, lora: Path | None = None) -> None:
        self._loras = [(open_lora(lora), 1.0, None)] if lora else []
        self._latents: dict[float, Floats] = {}

    def __call__(self, path: Path, runtime: Runtime, precision: Precision) -> Floats:
        applied = LoraStack().apply(open_model(path), self._loras)
        applied.activate()
        model = applied.model
        text, shape = model.text(demo.EXAMPLE_PROMPTS[:1]), model.latent_shape(256, 256)
        denoiser = model.denoiser(text, shape)
        stages = [Stage("text", text.graphs), Stage("step", denoiser.graphs, precision=precision)]
        _begin(runtime, stages)
        denoise = denoiser.bind(runtime.run, text.encode(runtime.run), ExtraConditioning())
        latent, guesses = np.random.default_rng(0).standard_normal(shape, "f4") * _SIGMAS[0], []
        for sigma, following in pairwise(_SIGMAS):
            latent = self._latents.setdefault(sigma, latent)
            guesses.append(guess := denoise(latent, sigma).reshape(shape))
            latent = guess + (latent - guess) * np.float32(following / sigma)
        return np.stack(guesses)

    def in_pytorch(self, dtype: torch.dtype) -> Floats:
        parts, sigmas = networks(), open_model(demo.model_path()).training_sigmas
        ids = parts["tokenizer"](demo.EXAMPLE_PROMPTS[0], padding="max_length", return_tensors="pt")
        text, unet = parts["text_encoder"](ids.input_ids)[0].to(dtype), parts["unet"].to(dtype)
        guesses = []
        for sigma, latent in self._latents.items():
            signal = (1 + sigma**2) ** -0.5
            noisy = torch.tensor(latent * signal)[None].to(dtype)
            velocity = unet(noisy, timestep(sigmas, sigma), text).sample[0].float().numpy()
            guesses.append(signal**2 * latent - sigma * signal * velocity)
        return np.stack(guesses)


def t5_in_pytorch(dtype: torch.dtype) -> Floats:
    ids = transformers.AutoTokenizer.from_pretrained(_T5)(
        _TEXT, padding="max_length", max_length=_TOKENS, return_tensors="pt"
    )
    model = transformers.T5EncoderModel.from_pretrained(_T5, dtype=dtype)
    return model(ids.input_ids)[0].float().numpy()


def _error(result: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(result - truth) / np.linalg.norm(truth))


def added_error(title: str, path: Path, outputs: Outputs, cpu: Runtime, gpu: Runtime) -> float:
    truth = outputs(path, cpu, "exact")
    with TemporaryDirectory() as folder:
        plan_conversion(path, "Q4_0").write(quantised := Path(folder, "Q4_0.gguf"))
        exact, rounded = (
            _error(outputs(quantised, gpu, precision), truth) for precision in ("exact", "auto")
        )
    row(title, f"{exact:.2%}", f"{rounded:.2%}", f"{rounded / exact - 1:+.1%}")
    return rounded / exact - 1


def _summing_in_half(device: Device, _: Tuning, max_buffer: int | None) -> GpuExecutor:
    tiles = replace(with_half_attention(device), eight_bit=[], half=[PORTABLE_HALF[1]])
    return GpuExecutor(device, tuning.assuming(tiles), max_buffer)


def _scoring_in_half(device: Device, _: Tuning, max_buffer: int | None) -> GpuExecutor:
    tiles = tuning.plainest(device)
    shape = next(shape for shape in device.shapes if shape.half_sums)
    for width in (40, 64):
        tiles.attention[width].insert(0, HalfAttention(shape, width, shape.lanes, 16))
    return GpuExecutor(device, tuning.assuming(tiles), max_buffer)


@mock.patch.object(Tuning, "eight_bit_pays", lambda *sizes: True)
@mock.patch("calotype.runtime.devices.GpuExecutor", _scoring_in_half)
def eight_bit_errors(t5: Path, cpu: Runtime) -> None:
    with closing(Runtime("gpu")) as gpu:
        heading(f"Q4_0, {gpu.path} path", "Float matmuls", "8-bit matmuls", "Added")
        path, with_lora = demo.model_path(), DemoOutputs(demo.lora_paths()[1])
        added = [
            added_error("flan-t5-base", t5, t5_outputs, cpu, gpu),
            added_error("The demo", path, DemoOutputs(), cpu, gpu),
            added_error("The demo with a LoRA", path, with_lora, cpu, gpu),
        ]
    if max(added) >= _MOST_ADDED:
        sys.exit(f"8-bit matmuls add {_MOST_ADDED:.0%} or more to the error.")


@torch.inference_mode()
@mock.patch("calotype.runtime.devices.GpuExecutor", _summing_in_half)
def half_sum_errors(t5: Path, cpu: Runtime) -> None:
    heading("Unquantised", "f16 sums", "PyTorch in bf16")
    of_demo = DemoOutputs()
    with closing(Runtime("gpu", "portable")) as gpu:
        for title, path, outputs, in_pytorch in (
            ("flan-t5-base", t5, t5_outputs, t5_in_pytorch),
            ("The demo", demo.model_path(), of_demo, of_demo.in_pytorch),
        ):
            truth = outputs(path, cpu, "exact")
            ours = _error(outputs(path, gpu, "auto"), truth)
            theirs = _error(in_pytorch(torch.bfloat16), in_pytorch(torch.float32))
            row(title, f"{ours:.2%}", f"{theirs:.2%}")
            if ours >= theirs:
                sys.exit("f16 sums err more than bf16.")


@mock.patch("calotype.runtime.devices.GpuExecutor", _scoring_in_half)
def half_score_error(cpu: Runtime) -> None:
    """T5's scores have a bias for each pair, and so stay in f32."""
    outputs, path = DemoOutputs(), demo.model_path()
    truth = outputs(path, cpu, "exact")
    heading("Unquantised", "exact", "f16 scores")
    with closing(Runtime("gpu", "matrix")) as gpu:
        errors = (_error(outputs(path, gpu, precision), truth) for precision in ("exact", "auto"))
        row("The demo", *(f"{error:.3%}" for error in errors))


def main() -> None:
    t5 = Path(hf_hub_download(_T5, "model.safetensors"))
    with closing(Runtime("cpu")) as cpu:
        half_sum_errors(t5, cpu)
        half_score_error(cpu)
        eight_bit_errors(t5, cpu)


if __name__ == "__main__":
    main()
