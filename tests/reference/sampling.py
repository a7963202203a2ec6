"""Noise from torch, and trajectories from diffusers' schedulers on a toy denoiser."""

from pathlib import Path

import diffusers
import numpy as np
import scipy.stats
import torch
from diffusers.guiders.guider_utils import rescale_noise_cfg

from tests.reference._options import only_checking
from tests.sampling.toy import (
    FLOW_SHIFT,
    SEED,
    SHAPE,
    STEPS,
    clean_from_v,
    guidance_inputs,
    toy_clean,
)

OUTPUT = Path(__file__).parents[1] / "sampling" / "reference.npz"
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
LINSPACE = {**BETAS, "timestep_spacing": "linspace"}
FLOW = {"use_flow_sigmas": True, "flow_shift": FLOW_SHIFT, "prediction_type": "flow_prediction"}
SDE = {"algorithm_type": "sde-dpmsolver++"}

SCHEDULERS = {
    "euler": diffusers.EulerDiscreteScheduler(**LINSPACE),
    "euler-a": diffusers.EulerAncestralDiscreteScheduler(**LINSPACE),
    "heun": diffusers.HeunDiscreteScheduler(**LINSPACE),
    "ddim": diffusers.DDIMScheduler(**BETAS, clip_sample=False, timestep_spacing="trailing"),
    "dpmpp-2m": diffusers.DPMSolverMultistepScheduler(**LINSPACE),
    "dpmpp-2m-sde": diffusers.DPMSolverMultistepScheduler(**LINSPACE, **SDE),
    "unipc": diffusers.UniPCMultistepScheduler(**LINSPACE),
    "lcm": diffusers.LCMScheduler(**BETAS),
    "flow/euler": diffusers.FlowMatchEulerDiscreteScheduler(shift=FLOW_SHIFT),
    "flow/heun": diffusers.FlowMatchHeunDiscreteScheduler(shift=FLOW_SHIFT),
    "flow/dpmpp-2m": diffusers.DPMSolverMultistepScheduler(**FLOW),
    "flow/dpmpp-2m-sde": diffusers.DPMSolverMultistepScheduler(**FLOW, **SDE),
    "flow/unipc": diffusers.UniPCMultistepScheduler(**FLOW),
    "flow/lcm": diffusers.FlowMatchEulerDiscreteScheduler(
        shift=FLOW_SHIFT, stochastic_sampling=True
    ),
}


def trajectory(name, scheduler):
    scheduler.set_timesteps(STEPS)
    flow = name.startswith("flow/")
    if hasattr(scheduler, "sigmas"):
        sigmas = scheduler.sigmas.tolist()
    else:
        power = scheduler.alphas_cumprod[scheduler.timesteps]
        sigmas = [*((1 - power) / power).sqrt().tolist(), 0.0]
    generator = torch.Generator().manual_seed(SEED)
    x = torch.randn((1, *SHAPE), generator=generator) * getattr(scheduler, "init_noise_sigma", 1)
    for timestep, sigma in zip(scheduler.timesteps, sigmas, strict=False):
        if flow:
            output = (x - torch.from_numpy(toy_clean(x.numpy(), 1 - sigma, sigma))) / sigma
        else:
            exploded = scheduler.scale_model_input(x, timestep) * (1 + sigma**2) ** 0.5
            output = (exploded - torch.from_numpy(toy_clean(exploded.numpy(), 1, sigma))) / sigma
        draws = name.endswith(("-a", "-sde", "lcm"))
        x = scheduler.step(output, timestep, x, **({"generator": generator} if draws else {}))[0]
    return {f"{name}/sigmas": np.array(list(dict.fromkeys(sigmas))), f"{name}/end": x[0].numpy()}


def schedules():
    for name, zero_snr in (("plain", False), ("zero-snr", True)):
        scheduler = diffusers.EulerDiscreteScheduler(**BETAS, rescale_betas_zero_snr=zero_snr)
        power = scheduler.alphas_cumprod
        yield f"table/{name}", ((1 - power) / power).sqrt().numpy()
    options = {
        "normal": LINSPACE,
        "simple": {**BETAS, "timestep_spacing": "trailing"},
        "karras": {**LINSPACE, "use_karras_sigmas": True},
        "exponential": {**LINSPACE, "use_exponential_sigmas": True},
        "zero-snr": {**LINSPACE, "rescale_betas_zero_snr": True},
    }
    for name, config in options.items():
        scheduler = diffusers.EulerDiscreteScheduler(**config)
        scheduler.set_timesteps(STEPS)
        yield f"schedule/{name}", scheduler.sigmas.numpy()
    for name in ("simple", "karras", "exponential"):
        config = {} if name == "simple" else {f"use_{name}_sigmas": True}
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=FLOW_SHIFT, **config)
        scheduler.set_timesteps(sigmas=np.linspace(1, 1 / STEPS, STEPS))
        yield f"schedule/flow/{name}", scheduler.sigmas.numpy()
    for family, key in (("sd1", "StableDiffusionSigmas"), ("sdxl", "StableDiffusionXLSigmas")):
        yield f"schedule/ays/{family}", np.array(diffusers.schedulers.AysSchedules[key])
    yield "schedule/beta-quantiles", scipy.stats.beta.ppf(1 - np.arange(STEPS) / STEPS, 0.6, 0.6)


def noise():
    for seed, size in ((0, 16), (42, 100), (2**40 + 5, 64)):
        generator = torch.Generator().manual_seed(seed)
        draws = [torch.randn(size, generator=generator).numpy() for _ in range(2)]
        yield f"noise/{seed}", np.stack(draws)


def guidance():
    """From a v model's outputs to the guess at the clean latent, through diffusers' rescaling."""
    x, positive, negative = map(torch.from_numpy, guidance_inputs()[:, None])
    v = rescale_noise_cfg(negative + 6 * (positive - negative), positive, 0.7)
    yield "guidance/rescale", clean_from_v(x, v)[0].numpy()


def main():
    check = only_checking(__doc__)
    outputs = dict([*schedules(), *noise(), *guidance()])
    for name, scheduler in SCHEDULERS.items():
        outputs |= trajectory(name, scheduler)
    if not check:
        np.savez_compressed(OUTPUT, **outputs)
        return
    stored = np.load(OUTPUT)
    assert set(stored) == set(outputs)
    for name, values in outputs.items():
        np.testing.assert_allclose(values, stored[name], rtol=1e-4, atol=1e-4, err_msg=name)


if __name__ == "__main__":
    main()
