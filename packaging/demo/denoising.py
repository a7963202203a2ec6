"""The later phases: the text encoder and UNet together, then one LoRA for each style."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import networks
import torch
from autoencoding import PLAIN, PREVIEW, training_scenes
from exchange import hand_over, save_sheet, wait_for
from networks import CONTEXT, LATENT_SCALE, VOCABULARY, Checkpoint
from painting import SIZE, STYLES
from safetensors.torch import save_file
from scenes import UNKNOWN_WORD, caption
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from trainer import DEVICE, Budget, Trainer, mixed_precision

from calotype.models.text import clip_tokenizer

CAPTIONS_PER_PICTURE = 4
LATENT = (4, SIZE // 8, SIZE // 8)
RANK = 8

SHEET_PROMPTS = (
    "snowy mountains at sunset",
    "a pine forest by a lake at night, full moon",
    "desert dunes at noon, sun",
    "autumn hills in the fog at dawn",
    "mountains by a lake at noon, cloudy",
    "the sea at sunset, sun",
    "an astronaut riding a horse",
)

CONFIG = {  # what shapes cannot tell, under diffusers' names
    "version": 1,
    "denoiser": {"attention_head_dim": networks.UNET_HEADS, "norm_num_groups": networks.GROUPS},
    "vae": {"norm_num_groups": networks.GROUPS, "preview_rows": [*PREVIEW, (0, 0, 0)]},
    "text_encoder": {"num_attention_heads": networks.TEXT_HEADS, "hidden_act": "quick_gelu"},
    "scheduler": {"prediction_type": "v_prediction"},
}


def tokenize(texts: list[str]) -> Tensor:
    words = clip_tokenizer.built_in()
    rows = [[words.start, *words(text)[: CONTEXT - 2], *[words.end] * CONTEXT] for text in texts]
    return torch.tensor([row[:CONTEXT] for row in rows]).to(DEVICE)


def captions(style: str, pictures: int) -> Tensor:
    """[picture, wording, token]. In the plain set, trigger words appear and mean nothing."""
    rng = random.Random(f"{style} captions")
    triggers = [*STYLES, *[""] * 20] if style == PLAIN else [style]
    texts = [
        caption(scene, rng, rng.choice(triggers))
        for scene in training_scenes(style, pictures)
        for _ in range(CAPTIONS_PER_PICTURE)
    ]
    return tokenize(texts).view(-1, CAPTIONS_PER_PICTURE, CONTEXT)


def signal_shares() -> Tensor:
    """Stable Diffusion's schedule: the share of the variance that is picture, by timestep."""
    return (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000, device=DEVICE) ** 2).cumprod(0)


def noised(clean: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Latents with those shares of signal left, and their velocities."""
    shares = shares.view(-1, 1, 1, 1)
    signal, spread = shares**0.5, 1 - shares
    # The schedule never hides a picture's mean colour. Without an offset in the noise, the
    # model would read it off its input, and could not start a dark picture from pure noise.
    offset = torch.randn_like(clean[..., :1, :1]) * 0.1 * spread**8
    noise = torch.randn_like(clean) + offset
    return signal * clean + spread**0.5 * noise, signal * noise - spread**0.5 * clean


def velocity_loss(
    model: nn.Module, latents: Tensor, ids: Tensor, batch: int
) -> Callable[[], Tensor]:
    shares = signal_shares()

    def loss() -> Tensor:
        picture, wording, timestep = (
            torch.randint(count, (batch,), device=DEVICE)
            for count in (len(latents), CAPTIONS_PER_PICTURE, len(shares))
        )
        noisy, velocity = noised(latents[picture], shares[timestep])
        return functional.mse_loss(model(noisy, timestep.float(), ids[picture, wording]), velocity)

    return loss


@torch.no_grad()
def sample(model: Checkpoint, rows: int, suffix: str = "", cfg: float = 3) -> Tensor:
    """Twenty guided DDIM steps for each prompt of the sheet."""
    prompts = [prompt + suffix for prompt in SHEET_PROMPTS] * rows
    ids = tokenize(prompts + [""] * len(prompts))
    x = torch.randn(len(prompts), *LATENT, device=DEVICE)
    timesteps = torch.linspace(999, 0, 20, device=DEVICE).round()
    shares = [*signal_shares()[timesteps.long()].tolist(), 1.0]
    with mixed_precision():
        for timestep, now, then in zip(timesteps, shares, shares[1:], strict=False):
            wanted, unguided = model(x.repeat(2, 1, 1, 1), timestep.expand(len(ids)), ids).chunk(2)
            velocity = torch.lerp(unguided, wanted, cfg)
            clean = now**0.5 * x - (1 - now) ** 0.5 * velocity
            noise = now**0.5 * velocity + (1 - now) ** 0.5 * x
            x = then**0.5 * clean + (1 - then) ** 0.5 * noise
        return model.first_stage_model.decode(x / LATENT_SCALE)


def save(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str]) -> None:
    common = {
        "modelspec.sai_model_spec": "1.0.0",
        "modelspec.author": "The Calotype authors",
        "modelspec.license": "MIT",
        "modelspec.resolution": f"{SIZE}x{SIZE}",
    }
    halves = {name: tensor.detach().half().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(halves, path, common | metadata)


def train_denoiser(folder: Path, budget: Budget, compiled: bool) -> None:
    model = Checkpoint().to(DEVICE)
    model.first_stage_model.requires_grad_(False)
    ids = captions(PLAIN, budget.pictures)
    latents = torch.randn(len(ids), *LATENT, device=DEVICE)
    network = torch.compile(model, dynamic=False) if compiled else model
    trainer = Trainer(model.parameters(), velocity_loss(network, latents, ids, budget.batch))

    first = wait_for(folder, "autoencoder")
    model.first_stage_model.load_state_dict(first["vae"])
    latents.copy_(first["latents"][PLAIN])
    steps = trainer.fit(2.5e-3, budget)

    table = model.text_encoder.embeddings.token_embedding.weight.data
    unseen = torch.bincount(ids.flatten(), minlength=VOCABULARY) == 0
    table[unseen] = table[tokenize([UNKNOWN_WORD])[0, 1]].clone()
    hand_over(folder, "denoiser", {"model": model.state_dict(), "latents": first["latents"]})
    metadata = {
        "modelspec.architecture": "stable-diffusion-v1",
        "modelspec.title": "Calotype demo",
        "modelspec.prediction_type": "v",
        "calotype.config": json.dumps(CONFIG),
        "calotype.training_steps": json.dumps({"autoencoder": first["steps"], "denoiser": steps}),
    }
    tensors = {**model.state_dict(), "v_pred": torch.zeros(0)}
    save(tensors, folder / "calotype-demo.safetensors", metadata)
    save_sheet(sample(model, budget.sheet_rows), folder / "denoiser.png")
    print(f"{steps} steps")


class LowRank(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(RANK, *weight.shape[1:]) / weight[0].numel() ** 0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), RANK, *[1] * (weight.ndim - 2)))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up.flatten(1) @ self.down.flatten(1)).view_as(weight)


def adapt(model: Checkpoint) -> dict[str, LowRank]:
    """Puts a LoRA on the text encoder's layers and the UNet's blocks, by kohya's names."""
    roots = {
        "lora_te_text_model_encoder": model.text_encoder.encoder,
        "lora_unet": model.model.diffusion_model,
    }
    adapters = {}
    for prefix, root in roots.items():
        for name, layer in list(root.named_modules(prefix=prefix)):
            weighted = isinstance(layer, nn.Linear | nn.Conv2d) and "time_embed" not in name
            if weighted and min(layer.weight.shape[:2]) > RANK:
                adapter = adapters[name.replace(".", "_")] = LowRank(layer.weight).to(DEVICE)
                parametrize.register_parametrization(layer, "weight", adapter)
    return adapters


def train_lora(folder: Path, budget: Budget, style: str) -> None:
    model = Checkpoint().to(DEVICE).requires_grad_(False)
    base = model.state_dict()
    adapters = adapt(model)
    ids = captions(style, budget.pictures)
    latents = torch.randn(len(ids), *LATENT, device=DEVICE)
    trainer = Trainer(model.parameters(), velocity_loss(model, latents, ids, budget.batch))

    trained = wait_for(folder, "denoiser")
    for name, tensor in base.items():
        tensor.copy_(trained["model"][name])
    latents.copy_(trained["latents"][style])
    steps = trainer.fit(5e-3, budget)

    tensors = {}
    for name, adapter in adapters.items():
        tensors[f"{name}.lora_down.weight"] = adapter.down
        tensors[f"{name}.lora_up.weight"] = adapter.up
        tensors[f"{name}.alpha"] = torch.tensor(RANK)
    metadata = {
        "modelspec.architecture": "stable-diffusion-v1/lora",
        "modelspec.title": f"{style.capitalize()}, for the Calotype demo",
        "modelspec.trigger_phrase": style,
        "ss_base_model_version": "sd_v1",
        "ss_network_dim": str(RANK),
        "ss_network_alpha": str(RANK),
        "ss_steps": str(steps),
        "ss_tag_frequency": json.dumps({style: {style: len(ids)}}),
    }
    save(tensors, folder / f"{style}.safetensors", metadata)
    save_sheet(sample(model, 1, f", {style}"), folder / f"{style}.png")
    print(f"{steps} steps")
