"""What programs do differently with the same settings. `Request.like` chooses one record.

Each default is Calotype's own way, which is mostly that of diffusers. The others were read from
ComfyUI 0.3.64, its later source for the newer families, and Forge at dfdcbab6.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Rng = Literal["cpu", "cuda"]
#: The steps of a pass that starts from a picture: the strength's share of them, that share and
#: one more, or all of them, at the end of a longer schedule.
StepCount = Literal["share", "share+1", "all"]


class FlowTable(NamedTuple):
    """A flow model's noise levels, where a program keeps them as a table."""

    shift: float
    length: int = 1000
    length_when_shifted: int = 1000  # by the node that is usual for the family


@dataclass(frozen=True, kw_only=True, eq=False)
class Conventions:
    title: str

    # Noise
    rng: Rng = "cpu"
    step_rng: Rng | None = None  # of a new generator for the steps; None goes on with the first
    brownian: bool = False  # the DPM++ SDE samplers follow a Brownian tree
    tree_rng: Rng | None = None  # None is the picture's
    tree_spans_schedule: bool = False  # and not only the steps that run
    #: When the start has unit variance: from nothing with DDIM, UniPC and LCM, or at the top sigma.
    unit_start: Literal["sampler", "top", "never"] = "sampler"
    noise_alone_in_mask: bool = True  # at a strength of 1, nothing of the picture lies under it
    own_mask_noise: tuple[str, ...] = ()  # samplers that put the next seed's noise outside a mask

    # Steps
    img2img_steps: StepCount = "share"
    hires_steps: StepCount = "share"
    enlarges_small: bool = True  # a small start picture is painted at the model's own area
    hires_rounds_down: bool = False
    controls_by_sigma: bool = False  # a control's start and end are noise levels, not steps

    # Schedules and samplers
    tabled: bool = False  # whole timesteps, a line in log sigma between them, no family's schedule
    flows: Mapping[str, FlowTable] = field(default_factory=dict)  # by `FlowModel.kind`
    schedules: Mapping[str, str] = field(default_factory=dict)  # the variant that a name means
    samplers: Mapping[str, str] = field(default_factory=dict)
    drops_a_sigma: tuple[str, ...] = ()  # samplers that leave out the last one before 0
    by_timestep: tuple[str, ...] = ()  # samplers with timesteps of their own, and no schedule
    below_pure_noise: tuple[str, ...] = ()  # samplers that enter a flow at time 0.9999

    # Guidance
    cfg_below_one: bool = False  # leans towards the negative prompt, where ours is off
    norms_the_guess: bool = False  # CFG norm limits the guess, not the velocity, and only if asked

    # Prompts
    syntax: Literal["a1111", "parentheses"] = "a1111"  # the latter has no edits, [ ] or BREAK
    #: Multiply and restore a mean that is not near 0, or any mean; or move from the empty prompt.
    weighting: Literal["solid-mean", "mean", "from-empty"] = "solid-mean"
    tags: bool = True  # <lora:…> and comments are markup, and not words
    edits_by_call: bool = False  # edits count the model's calls, and switch one later
    t5_weights: bool = False
    t5_length: int | None = None  # at least; None is the model's own
    exact_padding: bool = False  # a long prompt is not padded on to a round length
    verbatim: bool = False  # a language model gets weights and BREAK as text
    pads_empty: bool = False  # a prompt of no tokens is one pad token
    zeroes_empty_negative: bool = True  # where the model was trained so
    makers_empty_negative: bool = True  # none stands for what the model's makers give it
    exact_clip_skip: bool = False  # 1 is the last layer also for SDXL

    # Not a program's habit but one job's choice, which the text encoders need too.
    weight_norm: bool = True


OWN = Conventions(title="Calotype")

_AS_K_DIFFUSION = {
    "euler-a": "euler-a-straight",
    "heun": "heun-throughout",
    "dpmpp-2m": "dpmpp-2m-log-sigma",
    "unipc": "unipc3-bh1",
    "unipc-bh2": "unipc3-bh2",
}

_A1111 = Conventions(
    title="A1111 and Forge",
    rng="cuda",
    brownian=True,
    tree_spans_schedule=True,
    unit_start="never",
    noise_alone_in_mask=False,
    img2img_steps="share+1",
    hires_steps="all",
    hires_rounds_down=True,
    tabled=True,
    flows={
        "flux1": FlowTable(math.exp(1.15), 10_000, 10_000),
        "flux1-schnell": FlowTable(math.e, 10_000, 10_000),
    },
    schedules={"beta": "beta-of-sigmas", "ays": "ays-to-the-end", "kl-optimal": "kl-without-zero"},
    samplers=_AS_K_DIFFUSION,
    drops_a_sigma=("dpmpp-3m-sde",),
    by_timestep=("ddim", "unipc", "unipc-bh2"),
    cfg_below_one=True,
    weighting="mean",
    edits_by_call=True,
    t5_weights=True,
    t5_length=256,
    exact_padding=True,
    makers_empty_negative=False,
)

_COMFYUI = Conventions(
    title="ComfyUI",
    step_rng="cuda",
    brownian=True,
    tree_rng="cpu",
    unit_start="top",
    noise_alone_in_mask=False,
    own_mask_noise=("ddim",),
    enlarges_small=False,
    img2img_steps="all",
    hires_steps="all",
    controls_by_sigma=True,
    tabled=True,
    flows={
        "flux1": FlowTable(math.exp(1.15), 10_000, 10_000),
        "flux1-schnell": FlowTable(1.0),
        "flux2-klein": FlowTable(math.exp(2.02), 10_000),
        "flux2-dev": FlowTable(math.exp(2.02), 10_000),
        "qwen-image": FlowTable(math.exp(1.15), 10_000),
        "qwen-image-2.1": FlowTable(math.exp(0.69), 10_000),
        "krea2": FlowTable(math.exp(1.15), 10_000),
        "z-image": FlowTable(3.0),
        "anima": FlowTable(3.0),
    },
    schedules={"beta": "beta-of-whole-timesteps", "ays": "ays-unrounded"},
    samplers=_AS_K_DIFFUSION,
    drops_a_sigma=("unipc", "unipc-bh2"),
    below_pure_noise=("dpmpp-sde", "dpmpp-2m-sde", "dpmpp-3m-sde"),
    cfg_below_one=True,
    norms_the_guess=True,
    syntax="parentheses",
    weighting="from-empty",
    tags=False,
    t5_weights=True,
    t5_length=256,
    exact_padding=True,
    verbatim=True,
    pads_empty=True,
    zeroes_empty_negative=False,
    makers_empty_negative=False,
    exact_clip_skip=True,
)

CONVENTIONS: Mapping[str, Conventions] = {"calotype": OWN, "a1111": _A1111, "comfyui": _COMFYUI}
