"""Runs the tiny Krea 2, Anima and FLUX.3 klein models through diffusers' own pipelines.

python -m tests.reference.tiny_families [--check]
"""

from types import SimpleNamespace

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders import single_file_utils
from diffusers.models.transformers import transformer_cosmos
from PIL import Image

from calotype.benchmark.part_shapes import wan_vae_shapes
from calotype.models.autoencoders import wan
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.reference.flow import qwen_tokenizer, watch
from tests.support import flow_models, sd_cases, tiny_families
from tests.support.flow_cases import PROMPT, SEED, picture
from tests.support.tiny_families import CASES, OUTPUTS

TRANSFORMERS = {
    "krea2": (diffusers.Krea2Transformer2DModel, "krea2"),
    "anima": (diffusers.CosmosTransformer3DModel, "cosmos"),
    "flux3-klein": (diffusers.Flux3Transformer2DModel, "flux3"),
}
# Cosmos shrinks its padding mask, which is all zeros, with torchvision.
transformer_cosmos.transforms = SimpleNamespace(
    functional=SimpleNamespace(
        resize=lambda mask, size, interpolation: torch.nn.functional.interpolate(mask, size)
    ),
    InterpolationMode=SimpleNamespace(NEAREST=None),
)


def as_torch(tensors):
    return {name: torch.tensor(values) for name, values in tensors.items()}


def assert_converts(convert, tensors, network):
    """The folder holds what diffusers' own converter makes of the single file."""
    converted, loaded = convert(as_torch(tensors)), network.state_dict()
    assert converted.keys() == loaded.keys(), converted.keys() ^ loaded.keys()
    assert all(torch.equal(converted[name], loaded[name]) for name in loaded)


def wan_vae(tensors):
    vae = diffusers.AutoencoderKLQwenImage(**tiny_families.WAN_CONFIG)
    vae.load_state_dict(as_torch(tiny_families.wan_in_diffusers_names(tensors)))
    return vae.eval()


def components(case, tokenizers):
    folder = tiny_families.folder(case.family, **case.options)
    tensors, text, vae = tiny_families.networks(case.family, **case.options).values()
    kind, converter = TRANSFORMERS[case.family]
    found = {
        "transformer": kind.from_pretrained(folder / "transformer"),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler.from_pretrained(
            folder / "scheduler"
        ),
        "tokenizer": tokenizers["qwen3"],
    }
    convert = getattr(single_file_utils, f"convert_{converter}_transformer_checkpoint_to_diffusers")
    tensors = {name: values for name, values in tensors.items() if "llm_adapter" not in name}
    assert_converts(convert, tensors, found["transformer"])
    if case.family == "flux3-klein":
        found["vae"] = diffusers.AutoencoderKLFlux2.from_pretrained(folder / "vae")
    else:
        found["vae"] = wan_vae(vae)
    if case.family == "anima":
        conditioner = diffusers.AnimaTextConditioner.from_pretrained(folder / "text_conditioner")
        encoder = transformers.Qwen3Model.from_pretrained(folder / "text_encoder")
        found |= {"text_conditioner": conditioner, "t5_tokenizer": tokenizers["t5"]}
    else:
        config = transformers.Qwen3VLTextConfig(**tiny_families.QWEN3_VL_CONFIG)
        encoder = transformers.Qwen3VLTextModel(config).eval()
        encoder.load_state_dict({n.removeprefix("model."): t for n, t in as_torch(text).items()})
    return found | {"text_encoder": encoder}


def scaled(depths):
    return tuple(depth * flow_models.QWEN3["layers"] // 36 for depth in depths)


def generate(case, tokenizers):
    parts, peaks, ids = components(case, tokenizers), {}, []
    watch(parts["transformer"], peaks)
    watch(parts["text_encoder"], peaks)

    def note_ids(encoder, arguments, named):
        ids.append(named["input_ids"][named["attention_mask"].bool()].numpy())

    parts["text_encoder"].register_forward_pre_hook(note_ids, with_kwargs=True)
    distilled = not case.options.get("base")
    job = {
        "prompt": case.prompt,
        "width": case.size[0],
        "height": case.size[1],
        "num_inference_steps": case.steps,
        "generator": torch.Generator("cpu").manual_seed(SEED),
    }
    job |= {} if distilled else {"negative_prompt": case.negative}
    if case.family == "krea2":  # whose guidance counts from the prompt, not from the negative
        layers = scaled(range(2, 36, 3))
        pipe = diffusers.Krea2Pipeline(
            **parts, text_encoder_select_layers=layers, is_distilled=distilled
        )
        job["guidance_scale"] = case.cfg - 1
    else:
        blocks = diffusers.AnimaAutoBlocks
        if case.family == "flux3-klein":
            blocks = diffusers.Flux3DistilledAutoBlocks if distilled else diffusers.Flux3AutoBlocks
            job["text_encoder_out_layers"] = scaled(range(4, 33, 4))
            if case.references:
                job["image"] = [Image.fromarray(picture(*size)) for size in case.references]
        blocks = blocks()
        for name in [name for name in blocks.sub_blocks if "upsampl" in name]:
            blocks.sub_blocks.pop(name)  # a language model that rewrites the prompt
        pipe = blocks.init_pipeline()
        if "guider" in pipe.components:
            parts["guider"] = diffusers.ClassifierFreeGuidance(case.cfg)
        pipe.update_components(**parts)
    pipe.set_progress_bar_config(disable=True)
    (image,) = pipe(**job).images
    assert not case.options.get("loud") or min(peaks.values()) > 1e6, peaks.values()
    return np.asarray(image), ids[0]


def autoencoded(loud):
    vae = wan_vae(tiny_families.wan_vae(loud=loud))
    peaks = []
    vae.decoder.conv_in.register_forward_hook(lambda _, __, out: peaks.append(out.abs().max()))
    mean, deviation = (
        torch.tensor(values).view(1, -1, 1, 1, 1)
        for values in (vae.config.latents_mean, vae.config.latents_std)
    )
    pixels = torch.tensor(sd_cases.picture()).permute(2, 0, 1)[None, :, None] * 2 - 1
    latent = (vae.encode(pixels).latent_dist.mean - mean) / deviation
    given = torch.tensor(sd_cases.latent(latent[0, :, 0].shape))[None, :, None]
    decoded = vae.decode(given * deviation + mean).sample[0, :, 0].permute(1, 2, 0)
    assert not loud or min(peaks) > 1e6
    return latent[0, :, 0].numpy(), ((decoded + 1) * 127.5).round().byte().numpy()


def adapted(tokenizers):
    """What Anima's transformer attends to, for a prompt past 512 tokens."""
    parts, prompt = components(CASES["anima"], tokenizers), PROMPT * 45
    source, target = (
        torch.tensor([tokenizers[name](prompt).input_ids]) for name in ("qwen3", "t5")
    )
    text = parts["text_conditioner"](parts["text_encoder"](source).last_hidden_state, target)
    latent = torch.tensor(sd_cases.latent((16, 4, 6)))[None, :, None]
    mask, time = torch.zeros(1, 1, 32, 48), torch.tensor([0.5])
    velocity = parts["transformer"](latent, time, text, padding_mask=mask).sample
    assert text.shape[1] > 512
    return (latent - 0.5 * velocity)[0, :, 0].numpy()


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    tokenizers = {
        "t5": transformers.AutoTokenizer.from_pretrained("google/flan-t5-base"),
        "qwen3": qwen_tokenizer(),
    }
    tokenizers["qwen3"].tokenizer = tokenizers["qwen3"]  # FLUX.3 expects a processor
    names = {name: name for name in wan_vae_shapes()}
    renamed = single_file_utils.convert_wan_vae_to_diffusers(names)
    assert renamed == tiny_families.wan_in_diffusers_names(names) == wan.from_diffusers(renamed)

    outputs = {"anima/long": adapted(tokenizers)}
    for name, case in CASES.items():
        outputs[name], outputs[f"{name}/ids"] = generate(case, tokenizers)
    for name in ("wan", "wan-loud"):
        outputs[f"{name}/latent"], outputs[f"{name}/pixels"] = autoencoded("loud" in name)
    save_and_compare(outputs, OUTPUTS, check=check)


if __name__ == "__main__":
    main()
