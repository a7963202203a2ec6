"""Stable Diffusion 2.x."""

from collections.abc import Mapping
from functools import partial

from calotype.graph.weights import Weights
from calotype.models import autoencoders
from calotype.models.base import Defaults, Prediction, Role
from calotype.models.families import unets
from calotype.models.families.stable_diffusion import StableDiffusion
from calotype.models.families.unet_controlnet import UNetControlNet
from calotype.models.family import Family, LoraRules, LoraSignature
from calotype.models.text import clip_encoders
from calotype.models.text.clip_encoders import ClipEncoderConfig
from calotype.networks import clip
from calotype.request.conventions import Conventions

_FULL_DEPTH = 24
# No SD2 file is marked. ComfyUI found that this bias spreads wider in the v-prediction models.
_TELLING_BIAS = "output_blocks.11.1.transformer_blocks.0.norm1.bias"
_V_SPREAD = 0.09


class SD2(StableDiffusion):
    family = "sd2"
    space = autoencoders.SD_LATENTS

    def _usual_defaults(self) -> Defaults:
        size = 768 if self.prediction == "v" else 512
        return Defaults(size, 20, 7.0, "dpmpp-2m", "karras", clip_skip=2)

    def _usual_target(self) -> Prediction:
        bias = self._unet.tensors.get(_TELLING_BIAS)
        if bias is None or unets.is_inpainting(self._unet):
            return "epsilon"
        return "v" if bias.array().std() > _V_SPREAD else "epsilon"

    def _text_configs(self, clip_skip: int, like: Conventions) -> Mapping[Role, ClipEncoderConfig]:
        """SD2 never reads the last layer, and diffusers folders leave it out."""
        part = self.parts["clip_h"]
        open_clip = part.config_as(clip_encoders.ClipConfig).open_clip
        whole = open_clip or len(clip.layers(Weights(part.tensors))) == _FULL_DEPTH
        skip = clip_skip if like.exact_clip_skip and whole else max(clip_skip, 2)
        return {"clip_h": ClipEncoderConfig(skip=skip - (0 if whole else 1))}


_LORA_SIGNATURES = (
    LoraSignature(r"\w+_attn2_to_[kv] (?:320|640|1280)x1024$|encoder_layers_\w+ 1024x1024$"),
    LoraSignature(unets.LORA_BLOCK, claim=r"sd_v2|diffusion-v2"),
)

FAMILY = Family(
    name="sd2",
    title="Stable Diffusion 2",
    recognise=partial(unets.recognise, family="sd2"),
    needs=partial(unets.needs, "clip_h", SD2.space),
    build=SD2,
    lora=LoraRules("SD2", unets.aliases, _LORA_SIGNATURES),
    gguf=unets.gguf_rules("sd1"),
    controlnet=UNetControlNet,
)
