"""What diffusers' pipelines make of the tiny models with controls, and with circular padding."""

from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders.single_file_utils import convert_controlnet_checkpoint
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from diffusers.models.controlnets.controlnet_z_image import ZImageControlNetModel
from PIL import Image

from calotype.request.items import CONTROL_TYPES
from tests.jobs.cases import Case
from tests.reference import flow, pipeline, stable_diffusion
from tests.reference._options import only_checking, quieten
from tests.reference.tools import as_torch, layout_of, store_or_compare
from tests.support import flow_cases
from tests.tools import cases

HINT_WIDTHS = (8, 8, 16, 16)
ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "projection_dim": 24}
ENCODER |= {"image_size": 28, "patch_size": 7}
STYLE_BLOCKS = {"sd1": {"block_1": 1.0}, "sdxl": {"block_0": [0.0, 1.0]}}  # InstantStyle's
FLUX1_MODES = {"depth": 2}
layouts = {}


def seeded(name, network):
    layouts[name] = layout_of(network)
    network.load_state_dict(as_torch(cases.seeded(name, layouts[name])))
    return network.eval()


def unet_controlnet(name, unet):
    shared = diffusers.ControlNetModel.from_unet(unet, load_weights_from_unet=False).config
    config = {**shared, "conditioning_embedding_out_channels": HINT_WIDTHS}
    if name.startswith("controlnet"):
        network = seeded(name, diffusers.ControlNetModel.from_config(config))
        check_ldm_names(name, network)
        return network
    width = unet.config.block_out_channels[0]
    config |= {"num_control_type": 8 if name == "promax" else 6, "num_trans_head": 2}
    config |= {"num_trans_channel": width, "num_proj_channel": width}
    return seeded(name, diffusers.ControlNetUnionModel.from_config(config))


def check_ldm_names(name, network):
    """diffusers' own converter turns the names that the tests call ldm's back into these."""
    state = network.state_dict()
    converted = convert_controlnet_checkpoint(cases.in_ldm_names(state), dict(network.config))
    # It forgets SDXL's extra embedding, which has the same names as in the UNet.
    assert all(converted[key] is state[key] for key in state if "add_embedding" not in key), name


def ip_adapter(name, unet):
    context, hidden = unet.config.cross_attention_dim, ENCODER["hidden_size"]
    layout = {"proj.weight": [4 * context, ENCODER["projection_dim"]], "proj.bias": [4 * context]}
    layout |= {"norm.weight": [context], "norm.bias": [context]}
    if "plus" in name:
        layout = {"latents": [1, 6, 40], "proj_in.weight": [40, hidden], "proj_in.bias": [40]}
        layout |= {"proj_out.weight": [context, 40], "proj_out.bias": [context]}
        layout |= {"norm_out.weight": [context], "norm_out.bias": [context]}
        layer = {
            f"{n}.{s}": [40] for n in ("0.norm1", "0.norm2", "1.0") for s in ("weight", "bias")
        }
        layer |= {"0.to_q.weight": [128, 40], "0.to_kv.weight": [256, 40]}
        layer |= {"0.to_out.weight": [40, 128], "1.1.weight": [160, 40], "1.3.weight": [40, 160]}
        layout |= {f"layers.{n}.{key}": shape for n in range(4) for key, shape in layer.items()}
    layouts[name] = {f"image_proj.{key}": shape for key, shape in layout.items()}
    attentions = [key.removesuffix(".processor") for key in unet.attn_processors if "attn2" in key]
    for number, key in enumerate(attentions):
        shape = list(unet.get_submodule(key).to_k.weight.shape)
        layouts[name] |= {f"ip_adapter.{2 * number + 1}.to_{kv}_ip.weight": shape for kv in "kv"}
    nested = {"image_proj": {}, "ip_adapter": {}}
    for key, tensor in as_torch(cases.seeded(name, layouts[name])).items():
        group, _, rest = key.partition(".")
        nested[group][rest] = tensor
    return nested


def pad_circularly(*networks):
    for layer in (layer for network in networks for layer in network.modules()):
        if isinstance(layer, torch.nn.Conv2d):
            layer.padding_mode = "circular"


def stable_diffusion_job(job, pictures, tokenizers):
    parts = pipeline.stable_diffusion_parts(Case(job.family, "text"), tokenizers)
    arguments = {"guidance_scale": cases.CFG, "negative_prompt": cases.NEGATIVE}
    kind = "StableDiffusionXL" if job.family == "sdxl" else "StableDiffusion"
    uses = [use for use in job.uses if not use.file.startswith("ip")]
    if uses:
        networks = [unet_controlnet(use.file, parts["unet"]) for use in uses]
        settings = {
            "image": pictures[: len(uses)],
            "controlnet_conditioning_scale": [use.strength for use in uses],
            "control_guidance_start": [use.start for use in uses],
            "control_guidance_end": [use.end for use in uses],
        }
        parts["controlnet"], kind = networks, f"{kind}ControlNet"
        if uses[0].type:
            settings = {name: values[0] for name, values in settings.items()}
            settings["control_image"] = [settings.pop("image")]
            settings["control_mode"] = [CONTROL_TYPES.index(uses[0].type)]
            parts["controlnet"], kind = networks[0], f"{kind}Union"
        arguments |= settings
    if job.seamless:
        pad_circularly(parts["unet"], parts["vae"])
    if len(uses) == len(job.uses):
        return getattr(diffusers, f"{kind}Pipeline")(**parts), arguments

    use, side = job.uses[-1], ENCODER["image_size"]
    config = transformers.CLIPVisionConfig(**ENCODER, **cases.ENCODER_CONFIG)
    parts["image_encoder"] = seeded("encoder", transformers.CLIPVisionModelWithProjection(config))
    parts["feature_extractor"] = transformers.CLIPImageProcessorPil(size=side, crop_size=side)
    pipe = getattr(diffusers, f"{kind}Pipeline")(**parts)
    pipe.load_ip_adapter(ip_adapter(use.file, pipe.unet), "", "", image_encoder_folder=None)
    style = {
        key: np.multiply(on, use.strength).tolist() for key, on in STYLE_BLOCKS[job.family].items()
    }
    pipe.set_ip_adapter_scale({"up": style} if use.type else use.strength)
    return pipe, arguments | {"ip_adapter_image": pictures[-1]}


def flux1_job(job, pictures, tokenizers):
    (use,), plain = job.uses, flow.pipeline(flow_cases.Case("flux1", job.options), tokenizers)
    config = {**plain.transformer.config, "num_layers": 3, "num_single_layers": 0}
    if use.type:
        config |= {"num_layers": 1, "num_single_layers": 2, "num_mode": 10}
    network = seeded(use.file, diffusers.FluxControlNetModel.from_config(config))
    arguments = {"control_image": pictures[0], "controlnet_conditioning_scale": use.strength}
    arguments |= {"control_mode": FLUX1_MODES.get(use.type), "guidance_scale": 3.5}
    return diffusers.FluxControlNetPipeline(**plain.components, controlnet=network), arguments


def z_image_job(job, pictures, tokenizers):
    (use,), plain = job.uses, flow.pipeline(flow_cases.Case("z-image"), tokenizers)
    shared = ("dim", "n_heads", "n_kv_heads", "n_refiner_layers")
    network = ZImageControlNetModel(
        control_layers_places=[0] if "lite" in use.file else [0, 1],
        control_refiner_layers_places=[0],
        control_in_dim=33,
        add_control_noise_refiner="control_noise_refiner",
        **{name: plain.transformer.config[name] for name in shared},
    )
    pipe = diffusers.ZImageControlNetPipeline(
        **plain.components, controlnet=seeded(use.file, network)
    )

    # diffusers adds the refiner's hint only to the ControlNet's own copy of the stream. The authors
    # add it to the transformer's, which runs the same layer a second time.
    pending = []
    network.control_noise_refiner[0].register_forward_hook(
        lambda _, __, stack: pending.extend([stack[0] * use.strength, 0])
    )
    pipe.transformer.noise_refiner[0].register_forward_hook(lambda _, __, x: x + pending.pop())
    arguments = {"control_image": pictures[0], "controlnet_conditioning_scale": use.strength}
    return pipe, arguments | {"guidance_scale": 0.0}


def generate(job, tokenizers):
    pictures = [Image.fromarray(cases.control_picture(job, n)) for n in range(len(job.uses))]
    make = {"flux1": flux1_job, "z-image": z_image_job}.get(job.family, stable_diffusion_job)
    pipe, arguments = make(job, pictures, tokenizers)
    pipe.set_progress_bar_config(disable=True)
    images = pipe(
        prompt=cases.PROMPT,
        width=job.size[0],
        height=job.size[1],
        num_inference_steps=cases.STEPS,
        generator=torch.Generator().manual_seed(cases.SEED),
        **arguments,
    ).images
    return np.array(images[0])


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    tokenizers = {
        "clip": stable_diffusion.tokenizer(),
        "open_clip": stable_diffusion.tokenizer(pad="!"),
        "t5": transformers.AutoTokenizer.from_pretrained("google/flan-t5-base"),
        "qwen3": flow.qwen_tokenizer(),
    }
    # Calotype encodes a map to its posterior's mean, as ComfyUI does; diffusers would sample.
    with mock.patch.object(DiagonalGaussianDistribution, "sample", lambda self, *_: self.mean):
        pictures = {name: generate(job, tokenizers) for name, job in cases.JOBS.items()}
    store_or_compare("controls", check, layouts, pictures)


if __name__ == "__main__":
    main()
