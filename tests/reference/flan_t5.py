"""Compares Calotype's T5 encoder with transformers' on the trained weights of google/flan-t5-base.

    python -m tests.reference.flan_t5 [--check] [--paths cpu portable matrix]

Nothing is stored, because the everyday tests lack the weights; with or without --check it checks.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, T5EncoderModel

from calotype.models import identify
from calotype.models.text.flow_text import text_key
from calotype.models.text.t5_encoder import T5Encoder
from calotype.runtime import Runtime

MODEL = "google/flan-t5-base"
PROMPT = "A weathered fisherman mends his nets at dawn, 35 mm film; the sign reads “Café 海” 🐟"
LENGTH = 256
#: Runtime options, and the least signal-to-noise ratio in dB. The GPU paths round to float16.
PATHS = {
    "cpu": ({"device": "cpu"}, 80),
    "portable": ({"device": "gpu", "kernels": "portable"}, 40),
    "matrix": ({"device": "gpu", "kernels": "matrix"}, 40),
}


@torch.no_grad()
def reference():
    ids = AutoTokenizer.from_pretrained(MODEL)(PROMPT, padding="max_length", max_length=LENGTH)
    return T5EncoderModel.from_pretrained(MODEL)(torch.tensor([ids.input_ids]))[0].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=["cpu"])
    paths = parser.parse_args().paths

    expected = reference()
    part = identify(Path(hf_hub_download(MODEL, "model.safetensors"))).parts["t5"]
    stage = T5Encoder(part).stage((PROMPT,), LENGTH)
    for path in paths:
        options, least = PATHS[path]
        runtime = Runtime(**options)
        error = stage.encode(runtime.run)[text_key(0)] - expected
        runtime.close()
        ratio = 10 * np.log10(np.sum(expected**2) / np.sum(error**2))
        print(f"{path}: {ratio:.1f} dB, largest difference {np.abs(error).max():.1e}")
        assert ratio >= least


if __name__ == "__main__":
    main()
