"""Trains the demo model, its LoRAs and its ControlNet. CONTRIBUTING.md gives the commands."""

import argparse
import dataclasses
import math
from pathlib import Path

import torch
from autoencoding import train_autoencoder
from controlling import train_controlnet
from denoising import train_denoiser, train_lora
from trainer import Budget

BUDGETS = {  # the steps are those of the shipped files
    "autoencoder": Budget(steps=3800, batch=16),
    "denoiser": Budget(steps=12260, batch=128),
    "sepia": Budget(steps=840, batch=32),
    "neon": Budget(steps=830, batch=32),
    "edges": Budget(steps=1436, batch=64, pictures=12288),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phase", choices=BUDGETS)
    parser.add_argument("folder", type=Path, help="where all phases put their results")
    parser.add_argument("--until", type=float, default=math.inf, help="a deadline, as Unix time")
    parser.add_argument("--compile", action="store_true", help="use torch.compile on the denoiser")
    parser.add_argument("--toy", action="store_true", help="only try the recipe, as a CPU can")
    arguments = parser.parse_args()

    budget = dataclasses.replace(BUDGETS[arguments.phase], deadline=arguments.until)
    if arguments.toy:
        budget = Budget(steps=3, batch=2, pictures=16, sheet_rows=1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.backends.cuda.enable_cudnn_sdp(False)  # flash attention needs no plan for each shape
    torch.manual_seed(list(BUDGETS).index(arguments.phase))
    if arguments.phase == "autoencoder":
        train_autoencoder(arguments.folder, budget)
    elif arguments.phase == "denoiser":
        train_denoiser(arguments.folder, budget, arguments.compile)
    elif arguments.phase == "edges":
        train_controlnet(arguments.folder, budget)
    else:
        train_lora(arguments.folder, budget, arguments.phase)


if __name__ == "__main__":
    main()
