"""The first phase: paint the pictures, train the VAE on them, and encode them all."""

import random
from pathlib import Path

import torch
from exchange import hand_over, save_sheet
from networks import Autoencoder
from painting import SIZE, STYLES, Painter
from scenes import Scene, random_scene
from torch import Tensor
from torch.nn import functional
from trainer import DEVICE, Budget, Trainer, mixed_precision

PLAIN = "plain"

# Each latent channel's share in red, green and blue. The VAE learns to suit this map, which then
# serves for live previews.
PREVIEW = (
    (0.3512, 0.2297, 0.3227),
    (0.3250, 0.4974, 0.2350),
    (-0.2829, 0.1762, 0.2721),
    (-0.2120, -0.2616, -0.7177),
)


def training_scenes(style: str, pictures: int) -> list[Scene]:
    """The same in every phase. Each style has an eighth as many as the plain set."""
    rng = random.Random(style)
    return [random_scene(rng) for _ in range(pictures if style == PLAIN else pictures // 8)]


def paint_all(style: str, pictures: int) -> Tensor:
    scenes = training_scenes(style, pictures)
    batches = []
    with DEVICE:
        for start in range(0, len(scenes), 256):
            painted = Painter(scenes[start : start + 256]).paint()
            styled = painted if style == PLAIN else STYLES[style](painted)
            batches.append((styled * 255).round().byte())
    return torch.cat(batches)


def train_autoencoder(folder: Path, budget: Budget) -> None:
    sets = {style: paint_all(style, budget.pictures) for style in (PLAIN, *STYLES)}
    pictures = torch.cat(list(sets.values()))
    vae = Autoencoder().to(DEVICE)
    preview = torch.tensor(PREVIEW, device=DEVICE).T.reshape(3, 4, 1, 1)

    def loss() -> Tensor:
        pixels = pictures[torch.randint(len(pictures), (budget.batch,), device=DEVICE)] / 127.5 - 1
        latent = vae.encode(pixels)
        # The decoder learns to overlook what the denoiser will get slightly wrong.
        noise = torch.randn_like(latent) * torch.rand_like(latent[:, :1, :1, :1]) * 0.12
        error = vae.decode(latent + noise) - pixels
        edges = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
        rough = functional.conv2d(functional.avg_pool2d(latent, 2), preview)
        return (
            error.abs().mean()
            + 4 * error.square().mean()
            + edges
            + 0.3 * functional.mse_loss(rough.float(), functional.avg_pool2d(pixels, 16))
            + 0.1 * functional.relu(latent.square().mean() - 1)
        )

    torch.backends.cudnn.benchmark = True
    steps = Trainer(vae.parameters(), loss).fit(2.5e-3, budget)
    torch.backends.cudnn.benchmark = False

    with torch.no_grad(), mixed_precision():
        latents = {
            style: torch.cat([vae.encode(batch / 127.5 - 1) for batch in painted.split(128)])
            for style, painted in sets.items()
        }
        originals = sets[PLAIN][:14] / 127.5 - 1
        decoded = vae.decode(latents[PLAIN][:14])
    vae.adopt_convention()
    hand_over(folder, "autoencoder", {"vae": vae.state_dict(), "latents": latents, "steps": steps})
    save_sheet(torch.cat([originals, decoded]), folder / "autoencoder.png")
    psnr = -10 * torch.log10((decoded - originals).square().mean() / 4)
    print(f"{steps} steps; {psnr:.1f} dB at {SIZE} px; latent std {latents[PLAIN].std():.2f}")
