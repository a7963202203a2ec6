"""The last phase: a ControlNet for the shipped model that follows edges, found or drawn."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from autoencoding import PLAIN, training_scenes
from denoising import CAPTIONS_PER_PICTURE, captions, noised, sample, save, signal_shares
from exchange import SHEET_COLUMNS, save_sheet
from networks import LATENT_SCALE, Checkpoint, ControlNet
from painting import SIZE, Painter
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from trainer import DEVICE, Budget, Trainer, mixed_precision

from calotype import demo

PAINTED_TOGETHER = 256


class Controlled(Checkpoint):
    """The frozen demo model, steered by `control` towards `hints`, [picture, y, x] in bytes."""

    hints: Tensor

    def __init__(self) -> None:
        super().__init__()
        shipped = load_file(demo.model_path())
        del shipped["v_pred"]
        self.load_state_dict(shipped)
        self.requires_grad_(False)
        self.control = ControlNet()
        self.control.load_state_dict(self.model.diffusion_model.state_dict(), strict=False)

    def forward(self, noisy: Tensor, timestep: Tensor, ids: Tensor) -> Tensor:
        text = self.text_encoder(ids)
        hints = (self.hints / 255)[..., None].repeat(1, 1, 1, 3).permute(0, 3, 1, 2)
        control = self.control(noisy, timestep, text, hints)
        return self.model.diffusion_model(noisy, timestep, text, control).float()


def random_ridges(count: int, rng: random.Random) -> Tensor:
    """Outlines such as people draw: a few straight strokes, some level, or one smooth curve."""
    ridges = np.empty((count, SIZE), np.float32)
    for ridge in ridges:
        low = rng.uniform(0.4, 0.62)
        high = rng.uniform(0.1, low - 0.08)
        xs = sorted([0, SIZE, *(rng.uniform(0, SIZE) for _ in range(rng.randint(1, 9)))])
        ys = [rng.uniform(high, low)]
        for _ in xs[1:]:
            ys.append(ys[-1] if rng.random() < 0.15 else rng.uniform(high, low))
        strokes = np.interp(np.arange(SIZE), xs, ys)[None]
        ridge[:] = cv2.GaussianBlur(strokes, (0, 0), rng.choice((0.5, 0.5, 2, 6, 14)))[0]
    return torch.from_numpy(ridges).view(count, 1, 1, SIZE).to(DEVICE)


def hint(picture: np.ndarray, skyline: np.ndarray, seed: int) -> np.ndarray:
    """Canny's edges at some sensitivity, the skyline as one stroke of some pen, or both."""
    rng = random.Random(seed)
    share = rng.random()
    lines = np.zeros((SIZE, SIZE), np.uint8)
    if share < 0.5:
        threshold = rng.choice((30, 50, 70, 100, 100))
        lines = cv2.Canny(picture, threshold, 2 * threshold)
    if share > 0.4:
        points = np.stack([np.arange(SIZE), skyline * SIZE - 0.5], 1).round().astype(np.int32)
        pen, edge = rng.choice((1, 1, 2, 2, 3, 5)), rng.choice((cv2.LINE_8, cv2.LINE_AA))
        cv2.polylines(lines, [points], False, 255, pen, edge)
    return lines


@torch.no_grad()
def examples(model: Checkpoint, pictures: int) -> tuple[Tensor, Tensor]:
    """The latent and the hint of each scene. Half of them have a ridge of a random outline."""
    scenes, rng = training_scenes(PLAIN, pictures), random.Random("ridges")
    together = min(PAINTED_TOGETHER, pictures // 2)
    latents, hints = [], []
    with ThreadPoolExecutor() as pool:
        for number, start in enumerate(range(0, pictures, together)):
            batch = scenes[start : start + together]
            ridges = random_ridges(len(batch), rng) if number % 2 == 0 else None
            with DEVICE:
                painter = Painter(batch, ridges)
                painted = painter.paint()
            with mixed_precision():
                latents.append(model.first_stage_model.encode(painted * 2 - 1) * LATENT_SCALE)
            pixels = (painted * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
            skylines = painter.skyline.flatten(1).cpu().numpy()
            hints.append(pool.map(hint, pixels, skylines, range(start, pictures)))
        stacked = np.stack([each for batch in hints for each in batch])
    return torch.cat(latents), torch.from_numpy(stacked).to(DEVICE)


def train_controlnet(folder: Path, budget: Budget) -> None:
    model = Controlled().to(DEVICE)
    latents, hints = examples(model, budget.pictures)
    ids, shares = captions(PLAIN, budget.pictures), signal_shares()

    def loss() -> Tensor:
        picture, wording = (
            torch.randint(count, (budget.batch,), device=DEVICE)
            for count in (len(latents), CAPTIONS_PER_PICTURE)
        )
        # Mostly high noise, since only there does the hint tell what the latent does not.
        timestep = (torch.rand(budget.batch, device=DEVICE) ** 0.6 * (len(shares) - 1)).round()
        noisy, velocity = noised(latents[picture], shares[timestep.long()])
        model.hints = hints[picture]
        return functional.mse_loss(model(noisy, timestep, ids[picture, wording]), velocity)

    steps = Trainer(model.parameters(), loss).fit(2e-3, budget)
    metadata = {
        "modelspec.architecture": "stable-diffusion-v1/controlnet",
        "modelspec.title": "Edges, for the Calotype demo",
        "calotype.training_steps": str(steps),
    }
    save(model.control.state_dict(), folder / "demo-edges.safetensors", metadata)

    shown = hints[: SHEET_COLUMNS * budget.sheet_rows]
    model.hints = shown.repeat(2, 1, 1)  # for both sides of the guidance
    pictures = sample(model, budget.sheet_rows)
    save_sheet(torch.cat([pictures, pictures + shown[:, None] / 127.5]), folder / "edges.png")
    print(f"{steps} steps")
