"""Options' names in other programs, so that a refusal can say which one was meant."""

from collections.abc import Collection
from difflib import get_close_matches

# From diffusers, A1111 and stable-diffusion.cpp.
_ELSEWHERE = {
    "size": "width height w resolution",
    "negative": "negative_prompt",
    "steps": "num_inference_steps num_steps",
    "cfg": "guidance_scale cfg_scale true_cfg_scale",
    "count": "num_images_per_prompt num_images batch_size batch_count n_iter n",
    "sampler": "sampler_name sampling_method",
    "schedule": "scheduler",
    "seed": "generator",
    "image": "init_image init_images init_img input",
    "mask": "mask_image",
    "strength": "denoising_strength denoise",
    "model": "checkpoint ckpt diffusion_model",
    "memory": "lowvram medvram",
    "output": "out outdir output_dir",
    "scale": "factor outscale",
}
_OURS = {theirs: ours for ours, names in _ELSEWHERE.items() for theirs in names.split()}


def meant(name: str, known: Collection[str]) -> str | None:
    """Which of `known` another program's name, or a mistyped one, stands for."""
    if (ours := _OURS.get(name.lower())) in known:
        return ours
    return next(iter(get_close_matches(name.lower()[:100], known, cutoff=0.8)), None)
