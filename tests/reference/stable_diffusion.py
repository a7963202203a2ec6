"""What diffusers and transformers make of the tiny SD1, SD2 and SDXL models and autoencoders."""

import gzip
import json

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders import single_file_utils
from diffusers.pipelines.flux2.pipeline_flux2_klein import Flux2KleinPipeline

from calotype.models.text import clip_tokenizer
from calotype.system.files import asset
from tests.reference._options import only_checking, quieten
from tests.support import models
from tests.support import sd_cases as cases
from tests.support.pictures import psnr

FLUX1 = {"shift_factor": 0.1159, "use_quant_conv": False, "use_post_quant_conv": False}


def as_torch(tensors):
    return {name: torch.from_numpy(values.copy()) for name, values in tensors.items()}


def channels_first(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


def as_bytes(pixels):
    return (np.clip(np.asarray(pixels), 0, 1) * 255).round().astype(np.uint8)


def loaded(kind, folder):
    network, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return network


def tokenizer(pad="<|endoftext|>"):
    text = gzip.decompress(asset("tokenizers", "clip", "merges.txt.gz").read_bytes()).decode()
    merges = [tuple(line.split(" ")) for line in text.split("\n")]
    vocabulary = dict(clip_tokenizer.built_in().vocabulary)
    return transformers.CLIPTokenizer(vocabulary, merges, pad_token=pad, model_max_length=77)


def watch(network):
    """A list that collects the largest activation of each layer's call."""
    peaks = []
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, out: peaks.append(out.abs().max().item()))
    return peaks


def pipeline(case, folder, tokenizers):
    scheduler = json.loads((folder / "scheduler" / "scheduler_config.json").read_bytes())
    parts = {
        "unet": loaded(diffusers.UNet2DConditionModel, folder / "unet"),
        "vae": loaded(diffusers.AutoencoderKL, folder / "vae"),
        "text_encoder": loaded(transformers.CLIPTextModel, folder / "text_encoder"),
        "tokenizer": tokenizers[case.family == "sd2"],
        "scheduler": diffusers.EulerDiscreteScheduler(
            **scheduler, timestep_spacing="linspace", steps_offset=1
        ),
    }
    if case.family == "ragged":
        own = transformers.CLIPTokenizer.from_pretrained(folder / "tokenizer", model_max_length=77)
        parts["tokenizer"] = own
    if case.family == "sdxl":
        second = loaded(transformers.CLIPTextModelWithProjection, folder / "text_encoder_2")
        check_open_clip_names(case, second)
        return diffusers.StableDiffusionXLPipeline(
            **parts, text_encoder_2=second, tokenizer_2=tokenizers[1], add_watermarker=False
        )
    inpainting = case.options.get("inpainting")
    kind = (
        diffusers.StableDiffusionInpaintPipeline
        if inpainting
        else diffusers.StableDiffusionPipeline
    )
    return kind(**parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False)


def check_open_clip_names(case, encoder):
    """The folder's CLIP-G is what diffusers' own converter makes of the single file."""
    single = as_torch(models.checkpoint_tensors("sdxl", **case.options))
    prefix = "conditioner.embedders.1.model."
    converted = single_file_utils.convert_open_clip_checkpoint(encoder, single, prefix)
    for name, values in encoder.state_dict().items():
        assert torch.equal(converted[name], values), name


def chunked(pipe, text):
    """diffusers cuts a prompt off at 75 tokens, so longer ones are encoded here. As in ComfyUI,
    they are repeated to a common length, of six chunks."""
    words, end = (
        pipe.tokenizer(text, add_special_tokens=False).input_ids,
        pipe.tokenizer.eos_token_id,
    )
    chunks = max(-(-len(words) // 75), 1)
    rows = [[pipe.tokenizer.bos_token_id, *words[75 * n : 75 * n + 75]] for n in range(chunks)]
    ids = torch.tensor([row + [end] * (77 - len(row)) for row in rows] * (6 // chunks))
    return pipe.text_encoder(ids)[0].flatten(0, 1)[None]


def inpainting_inputs(pipe, case, mask):
    """diffusers would sample the masked picture's latent; Calotype takes its mean."""
    image, mask = channels_first(cases.picture(*case.size)), torch.from_numpy(mask)[None, None]
    masked = pipe.vae.encode((image * 2 - 1) * (1 - mask)).latent_dist.mean
    scale = pipe.vae.config.scaling_factor
    return {"image": image, "mask_image": mask, "masked_image_latents": masked * scale}


def generate(pipe, case, **extras):
    text = {"prompt": case.prompt, "negative_prompt": case.negative or None}
    if len(pipe.tokenizer(case.prompt).input_ids) > 77:
        text = {
            "prompt_embeds": chunked(pipe, case.prompt),
            "negative_prompt_embeds": chunked(pipe, case.negative),
        }
    if case.clip_skip:
        # diffusers would skip layers for the prompt alone; A1111 does so for both.
        del pipe.text_encoder.encoder.layers[1 - case.clip_skip :]
    pipe.set_progress_bar_config(disable=True)
    images = pipe(
        **text,
        **extras,
        width=case.size[0],
        height=case.size[1],
        num_inference_steps=cases.STEPS,
        guidance_scale=cases.CFG,
        generator=torch.Generator().manual_seed(cases.SEED),
        output_type="np",
    ).images
    return as_bytes(images[0])


def ragged_layout():
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**cases.RAGGED["text_encoder"]))
    networks = {
        "unet": diffusers.UNet2DConditionModel(**cases.RAGGED["unet"]),
        "vae": diffusers.AutoencoderKL(**cases.RAGGED["vae"]),
        "text_encoder": text,
    }
    shapes = {
        name: {key: values.shape for key, values in network.state_dict().items()}
        for name, network in networks.items()
    }
    return json.dumps(shapes, sort_keys=True)


def pictures():
    tokenizers = (tokenizer(), tokenizer(pad="!"))
    for number, text in enumerate(cases.TEXTS):
        ids = tokenizers[0](text, add_special_tokens=False).input_ids
        yield f"tokens/{number}", np.array(ids, np.int32)
    yield "ragged/layout", np.array(layout := ragged_layout())
    for name, case in cases.CASES.items():
        folder = cases.ragged_folder(layout) if name == "ragged" else case.folder()
        pipe = pipeline(case, folder, tokenizers)
        loud = [pipe.unet, pipe.vae, *([] if case.family == "sdxl" else [pipe.text_encoder])]
        peaks = [watch(network) for network in loud if case.options.get("loud")]
        if case.options.get("inpainting"):
            mask = cases.mask(*case.size)
            yield f"{name}/masked", generate(pipe, case, **inpainting_inputs(pipe, case, mask))
            yield name, generate(pipe, case, **inpainting_inputs(pipe, case, np.ones_like(mask)))
        else:
            yield name, generate(pipe, case)
        assert all(max(network) > 1e6 for network in peaks), name


def autoencoder(name, loud):
    channels = cases.VAES[name][0]
    config = models.vae_config(channels, 0.3611 if name == "flux1" else 0.18215)
    if channels == 32:
        del config["scaling_factor"]
        small = {"decoder_block_out_channels": (4, 4, 8, 8)} if name == "flux2-small" else {}
        vae = diffusers.AutoencoderKLFlux2(**config, **small)
    else:
        vae = diffusers.AutoencoderKL(**config, **(FLUX1 if name == "flux1" else {}))
    tensors = as_torch(models.vae_in_diffusers_names(cases.vae_tensors(name, loud)))
    vae.load_state_dict(tensors | {k: v for k, v in vae.state_dict().items() if "num_batches" in k})
    peaks = watch(vae)

    encoded = vae.encode(channels_first(cases.picture()) * 2 - 1).latent_dist.mean
    if channels == 32:
        shift = vae.bn.running_mean.view(1, -1, 1, 1)
        spread = (vae.bn.running_var.view(1, -1, 1, 1) + vae.config.batch_norm_eps).sqrt()
        encoded = (Flux2KleinPipeline._patchify_latents(encoded) - shift) / spread
        latent = torch.from_numpy(cases.latent(encoded.shape)) * spread + shift
        latent = Flux2KleinPipeline._unpatchify_latents(latent)
    else:
        scale, shift = vae.config.scaling_factor, vae.config.shift_factor or 0
        encoded = (encoded - shift) * scale
        latent = torch.from_numpy(cases.latent(encoded.shape)) / scale + shift
    decoded = vae.decode(latent).sample
    assert (max(peaks) > 1e6) == loud
    return encoded, decoded


class Pooled(torch.nn.Module):
    """TAEF2 puts this branch before its deepest blocks. diffusers has no such block."""

    def __init__(self, block, width):
        super().__init__()
        self.conv = block.conv
        self.pool = torch.nn.Sequential(
            torch.nn.Conv2d(width, 4 * width, 1, bias=False),
            torch.nn.GroupNorm(4, 4 * width),
            torch.nn.ReLU(),
            torch.nn.Conv2d(4 * width, width, 1, bias=False),
        )

    def forward(self, x):
        x = x + self.pool(x)
        return torch.relu(x + self.conv(x))


def tiny_autoencoder(channels, loud):
    widths = {f"{half}_block_out_channels": (8,) * 4 for half in ("encoder", "decoder")}
    vae = diffusers.AutoencoderTiny(latent_channels=channels, **widths)
    for half, numbers in ((vae.encoder, (11, 12, 13)), (vae.decoder, (2, 3, 4))):
        for number in numbers if channels == 32 else ():
            half.layers[number] = Pooled(half.layers[number], 8)
    vae.load_state_dict(as_torch(cases.tiny_vae_tensors(channels, loud)))
    peaks = watch(vae)
    encoded = vae.encode(channels_first(cases.picture()) * 2 - 1).latents
    if channels == 32:
        encoded = Flux2KleinPipeline._patchify_latents(encoded)
    latent = torch.from_numpy(cases.latent(encoded.shape))
    if channels == 32:
        latent = Flux2KleinPipeline._unpatchify_latents(latent)
    decoded = vae.decode(latent).sample
    assert (max(peaks) > 1e6) == loud
    return encoded, decoded


def autoencoders():
    results = {f"vae/{name}": autoencoder(name, False) for name in cases.VAES}
    results |= {f"tiny/{channels}": tiny_autoencoder(channels, False) for channels in (4, 16, 32)}
    results |= {"vae/sd/loud": autoencoder("sd", True), "tiny/4/loud": tiny_autoencoder(4, True)}
    for name, (encoded, decoded) in results.items():
        yield f"{name}/latent", encoded[0].numpy()
        yield f"{name}/pixels", as_bytes(decoded[0].permute(1, 2, 0) / 2 + 0.5)


def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    with torch.no_grad():
        outputs = dict([*pictures(), *autoencoders()])
    if not check:
        np.savez_compressed(cases.REFERENCE, **outputs)
        return
    assert set(cases.reference()) == set(outputs)
    for name, values in outputs.items():
        stored = cases.reference()[name]
        if values.dtype == np.uint8:
            assert psnr(values, stored) > 60, name
        elif values.dtype == np.float32:
            np.testing.assert_allclose(values, stored, rtol=1e-3, atol=1e-3, err_msg=name)
        else:
            np.testing.assert_array_equal(values, stored, err_msg=name)


if __name__ == "__main__":
    main()
