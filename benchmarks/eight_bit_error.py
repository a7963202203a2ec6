"""What 8-bit products add to the error that Q4_0 already has, on trained weights and a GPU.

    python -m benchmarks.eight_bit_error

The errors are root mean squares, as shares of the unquantised model's output: flan-t5-base's last
hidden state, and the demo's guesses at the clean latent along its own path from noise. Every
block's linear layers are rounded, whether or not that pays on this GPU.
"""

import sys
from collections.abc import Callable
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.files import heading, row
from calotype import demo
from calotype.compiler.eight_bit import Precision
from calotype.gpu.tiles import Tuning
from calotype.library.conversion import plan_conversion
from calotype.models import identify, open_model
from calotype.models.base import ExtraConditioning
from calotype.models.text.flow_text import text_key
from calotype.models.text.t5_encoder import T5Encoder
from calotype.runtime import Runtime, Stage
from calotype.system.arrays import Floats

Outputs = Callable[[Path, Runtime, Precision], Floats]

_MOST_ADDED = 0.1
_TEXT = "A weathered lighthouse keeper reads by lamplight while a storm throws waves over the rocks"
_TOKENS = 32
_SIGMAS = (14.6, 5.0, 2.0, 0.7, 0.2, 0.0)


def _begin(runtime: Runtime, stages: list[Stage]) -> None:
    plan = runtime.plan(stages)
    if plan.plans[-1].eight_bit != (stages[-1].precision == "auto"):
        sys.exit("This GPU has no 8-bit products.")
    runtime.begin(plan)


def t5_outputs(path: Path, runtime: Runtime, precision: Precision) -> Floats:
    text = T5Encoder(identify(path).parts["t5"]).stage((_TEXT,), _TOKENS)
    _begin(runtime, [Stage("text", text.graphs, precision=precision)])
    return text.encode(runtime.run)[text_key(0)]


class DemoOutputs:
    """The first model that it is given sets the latents for all."""

    def __init__(self) -> None:
        self._latents: dict[float, Floats] = {}

    def __call__(self, path: Path, runtime: Runtime, precision: Precision) -> Floats:
        model = open_model(path)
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


def added_error(title: str, path: Path, outputs: Outputs, cpu: Runtime, gpu: Runtime) -> float:
    truth = outputs(path, cpu, "exact")
    with TemporaryDirectory() as folder:
        plan_conversion(path, "Q4_0").write(quantised := Path(folder, "Q4_0.gguf"))
        exact, rounded = (
            float(
                np.linalg.norm(outputs(quantised, gpu, precision) - truth) / np.linalg.norm(truth)
            )
            for precision in ("exact", "auto")
        )
    row(title, f"{exact:.2%}", f"{rounded:.2%}", f"{rounded / exact - 1:+.1%}")
    return rounded / exact - 1


@mock.patch.object(Tuning, "eight_bit_pays", lambda *sizes: True)
def main() -> None:
    t5 = Path(hf_hub_download("google/flan-t5-base", "model.safetensors"))
    with closing(Runtime("cpu")) as cpu, closing(Runtime("gpu")) as gpu:
        heading(f"Q4_0, {gpu.path} path", "Float products", "8-bit products", "Added")
        added = [
            added_error("flan-t5-base", t5, t5_outputs, cpu, gpu),
            added_error("The demo", demo.model_path(), DemoOutputs(), cpu, gpu),
        ]
    if max(added) >= _MOST_ADDED:
        sys.exit(f"8-bit products add {_MOST_ADDED:.0%} or more to the error.")


if __name__ == "__main__":
    main()
