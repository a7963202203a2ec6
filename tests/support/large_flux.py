"""Tiny seeded FLUX.2 dev and FLUX.1 Fill, and the jobs that are compared with diffusers' own."""

import shutil
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from calotype import Engine
from calotype.benchmark.flow_shapes import flux1_shapes, flux2_dev_shapes
from calotype.benchmark.part_shapes import mistral_shapes
from calotype.formats.writers import write_safetensors
from calotype.models.families import flux1, flux2_dev
from calotype.models.text import mistral
from calotype.networks.qwen3 import EMBEDDINGS
from tests.support import flow_cases, flow_models, models, pictures
from tests.support.flow_cases import PROMPT, SEED, WRONG_PROMPT, picture
from tests.support.flow_models import HEAD, POOLED_WIDTH, TEXT_WIDTH, renamed, seeded

OUTPUTS = flow_cases.OUTPUTS.with_name("large_flux_outputs.npz")
SIZE, STEPS = (96, 64), 3
_SIZES = {"width": 64, "head": HEAD, "doubles": 2, "singles": 2}
MISTRAL_CONFIG = {
    "model_type": "mistral",
    "vocab_size": mistral.VOCABULARY_SIZE,
    "hidden_size": TEXT_WIDTH,
    "intermediate_size": 64,
    "head_dim": mistral.HEAD,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e9,
    "sliding_window": None,
}


@dataclass(frozen=True)
class Case:
    family: str
    prompt: str = PROMPT
    guidance: float | None = None
    references: tuple[tuple[int, int], ...] = ()
    lora: bool = False
    strength: float | None = None
    other_picture: bool = False

    def mistakes(self):
        yield replace(self, prompt=WRONG_PROMPT)
        yield replace(self, guidance=9.0)
        if self.references or self.family == "fill":
            yield replace(self, other_picture=True)
        if self.lora:
            yield replace(self, lora=False)


CASES = {
    "dev": Case("dev"),
    "dev-edit": Case("dev", guidance=2.5, references=((160, 128), (128, 64))),
    "dev-lora": Case("dev", lora=True),
    "fill": Case("fill"),
    "fill-partly": Case("fill", strength=2 / 3),
}


def dev_denoiser():
    return flow_models.keener(seeded(flux2_dev_shapes(text=3 * TEXT_WIDTH, **_SIZES)))


def fill_denoiser():
    layout = flux1_shapes(guidance=True, fill=True, text=TEXT_WIDTH, pooled=POOLED_WIDTH, **_SIZES)
    tensors = flow_models.keener(seeded(layout))
    heed = np.repeat(np.float32([1, 4, 1]), [64, 64, 256])  # of the picture around the hole
    return tensors | {"img_in.weight": tensors["img_in.weight"] * heed}


@cache
def encoder():
    """As in the published one, the padding's vector is zeros."""
    tensors = seeded(mistral_shapes(width=TEXT_WIDTH, hidden=64, heads=4, key_heads=2, layers=4))
    tensors[EMBEDDINGS] = tensors[EMBEDDINGS].astype(np.float16)
    tensors[EMBEDDINGS][mistral.PAD] = 0
    return flow_models.scaled(tensors, {"q_proj": 3})


def dev_lora():
    """As ai-toolkit writes one."""
    shapes = {}
    for name, values in dev_denoiser().items():
        if "blocks" in name and values.ndim == 2:
            layer = f"diffusion_model.{name.removesuffix('.weight')}"
            shapes[f"{layer}.lora_A.weight"] = 4, values.shape[1]
            shapes[f"{layer}.lora_B.weight"] = len(values), 4
    return models.seeded(shapes)


@cache
def dev_files():
    """As ComfyUI has them, in one folder."""
    root, vocabulary = models.fresh_folder(), {"tekken_model": np.frombuffer(b"{}", np.uint8)}
    vae = flow_models.files("flux2-klein")["vae"]
    (root / vae.name).write_bytes(vae.read_bytes())
    return {
        "denoiser": write_safetensors(root / "flux2-dev.safetensors", dev_denoiser()),
        "mistral": write_safetensors(root / "mistral.safetensors", encoder() | vocabulary),
        "vae": root / vae.name,
        "lora": write_safetensors(root / "style.safetensors", dev_lora()),
    }


@cache
def dev_folder():
    root, klein = models.fresh_folder() / "FLUX.2-dev", flow_models.folder("flux2-klein")
    transformer = renamed(flux2_dev.DIFFUSERS, dev_denoiser())
    config = flow_models.transformer_config("flux2-klein", transformer)
    models.write_network(root / "transformer", transformer, config)
    tensors = {f"language_model.{name}": values for name, values in encoder().items()}
    tensors["vision_tower.ln_pre.weight"] = np.ones(8, np.float32)
    config = {"model_type": "mistral3", "text_config": MISTRAL_CONFIG}
    models.write_network(root / "text_encoder", tensors, config, "model")
    return _with_parts_of(klein, root)


@cache
def fill_folder():
    root = models.fresh_folder() / "FLUX.1-Fill-dev"
    transformer = renamed(flux1.DIFFUSERS, fill_denoiser())
    config = flow_models.transformer_config("flux1", transformer)
    channels = {"in_channels": 384, "out_channels": 64}
    models.write_network(root / "transformer", transformer, config | channels)
    return _with_parts_of(flow_models.folder("flux1", base=True), root)


def _with_parts_of(other, root):
    for part in other.iterdir():
        if part.is_dir() and not (root / part.name).exists():
            shutil.copytree(part, root / part.name)
    return root


@cache
def fill_files():
    path = write_safetensors(models.fresh_folder() / "painter.safetensors", fill_denoiser())
    return flow_models.files("flux1") | {"denoiser": path}


def mask():
    """Its edges lie inside latent cells, and it has stripes that are narrower than one."""
    y, x = np.ogrid[: SIZE[1], : SIZE[0]]
    return (255 * ((y > 5) & (y < 45) & (x > 27) & ((x < 70) | (x % 5 < 3)))).astype(np.uint8)


def fields(case):
    """Of a request."""
    tint = np.uint8([0, 0, 1] if case.other_picture else 1)
    found = {"prompt": case.prompt, "guidance": case.guidance, "strength": case.strength}
    found |= {"size": SIZE, "steps": STEPS, "seed": SEED}
    if case.family == "fill":
        model, *parts = fill_files().values()
        given = picture(*SIZE) * np.where(mask()[..., None], np.uint8(1), tint)
        return found | {"model": model, "parts": parts, "image": given, "mask": mask()}
    found["references"] = [picture(*size) * tint for size in case.references]
    return found | {"model": dev_files()["denoiser"], "loras": [dev_files()["lora"]] * case.lora}


def generate(case, device="cpu", **options):
    """Of Fill, only what was painted."""
    with Engine() as engine:
        pixels = pictures.picture(engine, **fields(case) | {"device": device} | options)
    return pixels[mask() > 0] if case.family == "fill" else pixels


@cache
def expected():
    with np.load(OUTPUTS) as outputs:
        return dict(outputs)
