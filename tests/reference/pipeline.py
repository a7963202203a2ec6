"""Image to image, inpainting, a second pass and editing, through diffusers' own pipelines."""

from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from PIL import Image

from tests.jobs import cases
from tests.reference import flow, stable_diffusion
from tests.reference._options import only_checking, quieten
from tests.support import flow_cases, models
from tests.support.pictures import psnr

SPACING = {"timestep_spacing": "linspace", "steps_offset": 1}
KINDS = {
    ("sd1", "img2img"): diffusers.StableDiffusionImg2ImgPipeline,
    ("sd1", "inpaint"): diffusers.StableDiffusionInpaintPipeline,
    ("sd1", "text"): diffusers.StableDiffusionPipeline,
    ("sdxl", "img2img"): diffusers.StableDiffusionXLImg2ImgPipeline,
    ("sdxl", "inpaint"): diffusers.StableDiffusionXLInpaintPipeline,
    ("z-image", "img2img"): diffusers.ZImageImg2ImgPipeline,
    ("z-image", "inpaint"): diffusers.ZImageInpaintPipeline,
    ("flux2-klein", "edit"): diffusers.Flux2KleinPipeline,
}


def stable_diffusion_parts(case, tokenizers):
    folder = models.folder(case.family, inpainting=case.nine_channels)
    ancestral = case.kind == "ancestral"
    scheduler = getattr(diffusers, f"Euler{'Ancestral' * ancestral}DiscreteScheduler")
    parts = {
        "unet": diffusers.UNet2DConditionModel.from_pretrained(folder / "unet"),
        "vae": diffusers.AutoencoderKL.from_pretrained(folder / "vae"),
        "text_encoder": transformers.CLIPTextModel.from_pretrained(folder / "text_encoder"),
        "tokenizer": tokenizers["clip"],
        "scheduler": scheduler.from_pretrained(folder / "scheduler", **SPACING),
    }
    if case.family == "sd1":
        unchecked = {"safety_checker": None, "requires_safety_checker": False}
        return parts | unchecked | {"feature_extractor": None}
    second = transformers.CLIPTextModelWithProjection.from_pretrained(folder / "text_encoder_2")
    second_parts = {"text_encoder_2": second, "tokenizer_2": tokenizers["open_clip"]}
    return parts | second_parts | {"add_watermarker": False}


def generate(case, tokenizers):
    if case.family in models.FAMILIES:
        parts = stable_diffusion_parts(case, tokenizers)
        guidance = {"guidance_scale": cases.CFG, "negative_prompt": cases.NEGATIVE}
    else:
        parts = flow.pipeline(flow_cases.Case(case.family), tokenizers).components
        guidance = {"guidance_scale": 0.0}

    def call(kind, **arguments):
        pipe = KINDS[case.family, kind](**parts)
        pipe.set_progress_bar_config(disable=True)
        return pipe(
            prompt=cases.PROMPT,
            num_inference_steps=cases.STEPS,
            generator=torch.Generator().manual_seed(cases.SEED),
            **guidance,
            **arguments,
        ).images[0]

    size = dict(zip(("width", "height"), cases.SIZE, strict=True))
    start, mask = Image.fromarray(cases.START), Image.fromarray(cases.MASK)
    match case.kind:
        case "img2img":
            return call("img2img", image=start, strength=case.strength)
        case "inpaint":
            painted = call("inpaint", image=start, mask_image=mask, strength=case.strength, **size)
            return Image.composite(painted, start, mask)
        case "hires":
            enlarged = call("text", **size).resize(cases.HIRES_SIZE, Image.Resampling.LANCZOS)
            return call("img2img", image=enlarged, strength=case.strength)
        case "edit":
            reference = Image.fromarray(cases.REFERENCE)
            return call("edit", image=reference, text_encoder_out_layers=(1, 2, 3))
    return call("text", **size)


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    tokenizers = {
        "clip": stable_diffusion.tokenizer(),
        "open_clip": stable_diffusion.tokenizer(pad="!"),
        "qwen3": flow.qwen_tokenizer(),
    }
    # Calotype encodes a picture to its posterior's mean, as ComfyUI does; diffusers would sample.
    with mock.patch.object(DiagonalGaussianDistribution, "sample", lambda self, *_: self.mean):
        pictures = {name: np.array(generate(c, tokenizers)) for name, c in cases.CASES.items()}
    if not check:
        np.savez_compressed(cases.OUTPUTS, **pictures)
    stored = np.load(cases.OUTPUTS)
    for name, pixels in pictures.items():
        assert psnr(pixels, stored[name]) > 60, f"{name} in {cases.OUTPUTS} is out of date"


if __name__ == "__main__":
    main()
