"""The jobs on which Calotype is compared with diffusers, and diffusers' results for them."""

import json
import string
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from calotype.benchmark.shapes import flux1_vae_shapes, flux2_vae_shapes, vae_shapes
from calotype.formats.writers import write_safetensors
from tests.support import models

REFERENCE = Path(__file__).parents[1] / "models" / "data" / "stable_diffusion.npz"
SEED, STEPS, CFG = 7, 3, 4.0
TEXTS = (
    "",
    "a photo of an astronaut riding a horse, 8K UHD!",
    "it's 1024×768   and\nthey'LL see...",
    "富士山の写真、桜 🌸👩‍👩‍👧",
    "cafe\u0301 Ångström naïve ΟΔΟΣ ½ x²",
    "score_9, (masterpiece:1.2) <3 @#$%^&",
)


@dataclass(frozen=True)
class Case:
    family: str
    size: tuple[int, int] = (72, 56)
    prompt: str = "a lighthouse at dusk, oil painting"
    negative: str = "blurry photo"
    clip_skip: int | None = None
    options: dict = field(default_factory=dict)  # of the tiny model
    markers: tuple[str, ...] = ()

    def checkpoint(self):
        return models.checkpoint(self.family, markers=self.markers, **self.options)

    def folder(self):
        if self.family == "ragged":
            return ragged_folder(str(reference()["ragged/layout"]))
        v, zero = "v_pred" in self.markers, "ztsnr" in self.markers
        return models.folder(self.family, v_prediction=v, zero_terminal_snr=zero, **self.options)


CASES = {
    "sd1": Case("sd1"),
    "sd2-v": Case("sd2", markers=("v_pred",)),
    "sdxl": Case("sdxl", size=(56, 88)),
    "sd1-loud": Case("sd1", options={"loud": True}),
    "sd2-loud": Case("sd2", options={"loud": True}),
    "sdxl-loud": Case("sdxl", options={"loud": True}),
    "sd1-clip-skip": Case("sd1", size=(64, 64), clip_skip=2),
    "sd1-151-tokens": Case("sd1", prompt="red fox " * 75 + "snow", negative=""),
    "sd1-3-and-2-chunks": Case("sd1", prompt="red fox " * 75 + "snow", negative="dull sky " * 40),
    "sd1-inpainting": Case("sd1", options={"inpainting": True}),
    "sdxl-empty-negative": Case("sdxl", negative=""),
    "sdxl-v-zero-snr": Case("sdxl", markers=("v_pred", "ztsnr")),
    "ragged": Case("ragged", size=(24, 40)),
}

# A folder that only its configuration explains: widths off multiples of 8, heads 3 and 5 wide,
# uneven levels, a VAE that doubles instead of multiplying by 8, and a tokenizer of its own.
RAGGED = {
    "unet": {
        "block_out_channels": [12, 20],
        "layers_per_block": [2, 1],
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
        "attention_head_dim": 4,
        "cross_attention_dim": 12,
        "norm_num_groups": 2,
        "flip_sin_to_cos": False,
        "freq_shift": 1,
        "sample_size": 32,
    },
    "vae": {
        "block_out_channels": [6, 12],
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
        "norm_num_groups": 3,
        "scaling_factor": 0.5,
    },
    "text_encoder": {
        "model_type": "clip_text_model",
        "hidden_size": 12,
        "intermediate_size": 37,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "hidden_act": "gelu",
        "vocab_size": 60,
        "bos_token_id": 0,
        "eos_token_id": 1,
    },
}


@cache
def ragged_folder(layout):
    """`layout` is JSON of the names and shapes that diffusers gives RAGGED's networks."""
    root = models.fresh_folder() / "ragged"
    for name, shapes in json.loads(layout).items():
        stem = "model" if name == "text_encoder" else "diffusion_pytorch_model"
        tensors = models.seeded(shapes)
        tensors |= {k: 2 * v for k, v in tensors.items() if "attn2.to_v" in k}  # to heed the prompt
        models.write_network(root / name, tensors, RAGGED[name], stem)
    scheduler = {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.01}
    models.write_json(root / "scheduler" / "scheduler_config.json", scheduler)
    letters = string.ascii_lowercase + ","
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(c + "</w>" for c in letters), "in"]
    models.write_json(root / "tokenizer" / "vocab.json", {t: n for n, t in enumerate(tokens)})
    (root / "tokenizer" / "merges.txt").write_text("#version: 0.2\ni n\n", encoding="utf-8")
    return root


#: Latent channels, and the tensors of each autoencoder under ldm's names.
VAES = {
    "sd": (4, vae_shapes(models.VAE_WIDTHS, 1)),
    "flux1": (16, flux1_vae_shapes(models.VAE_WIDTHS, 1)),
    "flux2": (32, flux2_vae_shapes(models.VAE_WIDTHS, 1)),
    "flux2-small": (32, flux2_vae_shapes(models.VAE_WIDTHS, 1, decoder_widths=(4, 4, 8, 8))),
}


def vae_tensors(name, loud=False):
    tensors = models.seeded(VAES[name][1])
    return models.louder(tensors) if loud else tensors


def tiny_vae_tensors(channels, loud=False):
    """With no norm to bring a loud stream back, each change of resolution lowers it by 2⁷."""
    tensors = models.tiny_vae_tensors(channels)
    for half in ("encoder", "decoder") if loud else ():
        loudness = 2**21
        tensors[f"{half}.layers.0.weight"] *= loudness
        for name in [name for name in tensors if name.startswith(half)]:
            if name.endswith("bias"):
                tensors[name] *= loudness
            elif name.count(".") == 3 and name.replace("weight", "bias") not in tensors:
                tensors[name] /= 2**7
                loudness /= 2**7
    return tensors


def write_vae(tensors):
    header = models.metadata({"vae": {"norm_num_groups": models.GROUPS}})
    return write_safetensors(models.fresh_folder() / "vae.safetensors", tensors, header)


def picture(width=48, height=32):
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 5 + y / 9), np.cos(x / 3) * np.sin(y / 4), (x // 6 + y // 5) % 2 - 0.5]
    return (np.stack(waves, -1) / 2 + 0.5).astype(np.float32)


def mask(width, height):
    """1 repaints. Its edges lie between latent pixels."""
    values = np.zeros((height, width), np.float32)
    values[8:40, 24:56] = 1
    return values


def latent(shape):
    return np.random.RandomState(SEED).standard_normal(shape).astype(np.float32)


@cache
def reference():
    return dict(np.load(REFERENCE))
