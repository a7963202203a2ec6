"""What diffusers makes of the demo checkpoint, read through its own converters."""

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders import single_file_utils
from safetensors.torch import load_file

from calotype import demo
from tests.demo import cases
from tests.reference._options import only_checking, quieten
from tests.reference.stable_diffusion import tokenizer
from tests.support.pictures import psnr

SCHEDULE = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "prediction_type": "v_prediction",
    "steps_offset": 1,
}


def networks():
    tensors = load_file(demo.model_path())
    unet = diffusers.UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(64, 96, 128),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=32,
        norm_num_groups=8,
    )
    unet.load_state_dict(single_file_utils.convert_ldm_unet_checkpoint(dict(tensors), unet.config))
    vae = diffusers.AutoencoderKL(
        block_out_channels=(16, 32, 64, 64),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        norm_num_groups=8,
    )
    vae.load_state_dict(single_file_utils.convert_ldm_vae_checkpoint(dict(tensors), vae.config))
    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 3}
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes, num_attention_heads=2))
    prefix = "cond_stage_model.transformer.text_model."
    text.load_state_dict({name: tensors[prefix + name] for name in text.state_dict()})
    return {"unet": unet, "vae": vae, "text_encoder": text, "tokenizer": tokenizer()}


def generate(parts, case):
    if case.get("sampler") == "euler":
        scheduler = diffusers.EulerDiscreteScheduler(**SCHEDULE, timestep_spacing="linspace")
    else:
        scheduler = diffusers.DPMSolverMultistepScheduler(**SCHEDULE, use_karras_sigmas=True)
    pipe = diffusers.StableDiffusionPipeline(
        **parts,
        scheduler=scheduler,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipe.set_progress_bar_config(disable=True)
    width, height = case.get("size", (256, 256))
    return pipe(
        cases.PROMPT,
        width=width,
        height=height,
        num_inference_steps=case.get("steps", 20),
        guidance_scale=7,
        generator=torch.Generator().manual_seed(cases.SEED),
    ).images[0]


def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    parts = networks()
    for name, case in cases.CASES.items():
        image = generate(parts, case)
        if check:
            assert psnr(np.array(image), cases.reference(name)) > 60, f"{name} is out of date"
        else:
            image.save(cases.reference_path(name), optimize=True)


if __name__ == "__main__":
    main()
