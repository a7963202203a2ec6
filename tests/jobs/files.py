"""Small files for the tiny SD1 model."""

import shutil

import numpy as np

from calotype.formats.writers import write_safetensors
from tests.support import models

DENOISER_LAYER = "lora_unet_input_blocks_1_1_transformer_blocks_0_attn2_to_v"
TEXT_LAYER = "lora_te_text_model_encoder_layers_0_self_attn_v_proj"


def write_lora(path, layers=(DENOISER_LAYER, TEXT_LAYER)):
    shapes = {}
    for layer in layers:
        shapes |= {f"{layer}.lora_down.weight": (4, 16), f"{layer}.lora_up.weight": (16, 4)}
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_safetensors(path, models.seeded(shapes))


def write_embedding(path, width=models.TEXT_WIDTH):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_safetensors(path, models.seeded({"emb_params": (2, width)}))


def write_damaged(path, tensor, value=np.nan):
    tensors = models.checkpoint_tensors("sd1")
    tensors[tensor] = np.full_like(tensors[tensor], value)
    return write_safetensors(path, tensors, models.metadata(models.configs("sd1")))


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target
