"""Times the denoising step and the decode of one model, as a job runs them."""

import statistics
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from calotype.compiler.eight_bit import Precision
from calotype.compiler.planner import Tiling
from calotype.events import KernelTime, StageForecast
from calotype.graph.tensor import Graph
from calotype.models.base import ExtraConditioning, Model
from calotype.runtime import Runtime, Stage

_PROMPTS = ("a red fox reads by lamplight", "blurry")
_WARM_UPS = 2  # streamed weights are pinned during the second run
_WARM_SECONDS = 1.0  # a GPU that has idled takes this long to raise its clock


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of the warm runs
    operations: float
    memory: StageForecast
    kernels: list[KernelTime]
    eight_bit: bool  # whether any matmul was made from 8-bit codes


def measure(
    runtime: Runtime,
    model: Model,
    side: int,
    *,
    cfg: bool,
    repeats: int,
    tiling: Tiling = "auto",
    precision: Precision = "auto",
    profile: bool = False,
    works: Collection[str] = ("step", "decode"),
) -> dict[str, Timing]:
    """Everything from the host's latent to the host's result is counted."""
    text = model.text(_PROMPTS[: 1 + cfg])
    shape = model.latent_shape(side, side)
    denoiser, decoder = model.denoiser(text, shape), model.decoder(shape)
    stages = [
        Stage("text", text.graphs),
        Stage("step", denoiser.graphs, precision=precision, repeats=True),
        Stage("decode", [decoder.graph], tiling=tiling),
    ]
    plan = runtime.plan(stages)
    runtime.begin(plan)
    latent = model.arranged(np.random.default_rng(0).standard_normal(shape, np.float32))
    denoise = denoiser.bind(
        runtime.run, text.encode(runtime.run), ExtraConditioning(sigmas=(0.7, 0.6, 0.0))
    )

    def timed(number: int, graph: Graph, work: Callable[[], object]) -> Timing:
        warming = [_seconds(work) for _ in range(_WARM_UPS)]
        while sum(warming[1:]) < _WARM_SECONDS:
            warming.append(_seconds(work))
        return Timing(
            statistics.median(_seconds(work) for _ in range(repeats)),
            plan.plans[number].layouts[0].operations_per_run,
            plan.forecast.stages[number],
            runtime.profile(graph) if profile else [],
            plan.plans[number].eight_bit,
        )

    def decode() -> object:
        if decoder.feed is None:
            return decoder.apply(runtime.run, latent)
        return runtime.run_to_bytes(decoder.graph, decoder.feed(latent), signed=decoder.signed)

    timings = {
        "step": lambda: timed(1, denoiser.graphs[0], lambda: denoise(latent, 0.7)),
        "decode": lambda: timed(2, decoder.graph, decode),
    }
    return {work: timings[work]() for work in works}


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
