"""Tells Stable Diffusion's UNets apart, and reads the noise levels that each was trained on."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from calotype.errors import InputError
from calotype.formats.tensors import Parameter, StoredTensor
from calotype.models import autoencoders, configs
from calotype.models.base import Part, Prediction, Role
from calotype.models.family import (
    ConversionMetadata,
    GgufRules,
    Overrides,
    PartRequirement,
    require_whole_layers,
)
from calotype.models.names import Alias, unet_from_diffusers, unet_to_diffusers, whole_aliases
from calotype.models.sections import Section, Unsupported
from calotype.models.text import clip_encoders
from calotype.networks import unet
from calotype.sampling.noise_levels import TIMESTEPS
from calotype.system.arrays import Floats

UNET_FAMILIES = ("sd1", "sd2", "sdxl")
_FIRST_LAYER = "input_blocks.0.0.weight"
_CROSS_KEYS = ".attn2.to_k.weight"
_BLOCKS = r"(input|output|down|up)_blocks\.|mid(dle)?_block\."
_BIASED_LAYERS = r"(time_embed|label_emb|\w+_blocks?|out)\.(?!.*\.to_[qkv]\.)"
FAMILY_BY_CONTEXT = {768: "sd1", 1024: "sd2", 2048: "sdxl"}
_REFINER_CONTEXT = 1280
_BY_INPUT_CHANNELS = {
    5: "a depth-guided Stable Diffusion 2 model",
    7: "the Stable Diffusion x4 upscaler",
    8: "an instruction-editing model (InstructPix2Pix, CosXL Edit)",
}
_UNET_SETTINGS: Mapping[str, tuple[Any, ...]] = {
    "act_fn": ("silu", "swish"),
    "addition_embed_type": ("text_time",),
    "attention_type": ("default",),
    "center_input_sample": (False,),
    "class_embed_type": (),
    "downsample_padding": (1,),
    "dual_cross_attention": (False,),
    "encoder_hid_dim": (),
    "mid_block_scale_factor": (1,),
    "mid_block_type": ("UNetMidBlock2DCrossAttn", "UNetMidBlock2D"),
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
    "num_class_embeds": (),
    "only_cross_attention": (False,),
    "resnet_time_scale_shift": ("default",),
    "time_embedding_act_fn": (),
    "time_embedding_type": ("positional",),
    "timestep_post_act": (),
}
_SCHEDULER_SETTINGS: Mapping[str, tuple[Any, ...]] = {
    "beta_schedule": ("scaled_linear", "linear"),
    "num_train_timesteps": (TIMESTEPS,),
    "prediction_type": ("epsilon", "v_prediction"),
    "trained_betas": (),
}
_MIN_BETA, _MAX_BETA = 1e-6, 0.05
_YAML_SAYS_V = re.compile(rb"""^\s*parameterization:\s*["']?v\b""", re.MULTILINE)
_MAX_YAML_BYTES = 1 << 16
_DELICATE = r"(time_embed|label_emb|input_blocks\.0\.0|out)\."
#: How a LoRA's flat layer names begin, in ldm's and in diffusers' dialect.
LORA_BLOCK = r"(?:input|output|middle|down|up|mid)_blocks?_"
_BETA_START, _BETA_END = 0.00085, 0.012
# With no signal at all sigma would be infinite. ComfyUI stops here, so its seeds carry over.
_TERMINAL_SIGNAL_POWER = 4.8973451890853435e-08


@dataclass(frozen=True)
class UNetConfig:
    """What a UNet's file, or the folder around it, says of its layers and its training."""

    network: unet.UNetOptions
    prediction: Prediction | None
    zero_terminal_snr: bool
    betas: tuple[float, float]
    linear_betas: bool
    resolution: int | None  # in pixels
    sample_size: int | None  # in latent pixels
    zeros_for_empty_prompt: bool


def recognise(section: Section, family: str) -> Part | None:
    tensors = section.tensors
    if "conv_in.weight" in tensors and section.has("down_blocks."):
        tensors = {new: tensors[old] for old, new in unet_from_diffusers(tensors).items()}
    if _FIRST_LAYER not in tensors or not any(name.endswith(_CROSS_KEYS) for name in tensors):
        return None
    if _family(section, tensors) != family:
        return None
    _refuse_variants(section, tensors, family)
    require_whole_layers(tensors, _BIASED_LAYERS)
    config = _config(section, family)
    inpainting = tensors[_FIRST_LAYER].shape[1] != latent_channels(tensors)
    variants = {"inpainting": inpainting, "v-prediction": config.prediction == "v"}
    variant = ", ".join(name for name, applies in variants.items() if applies)
    return Part("denoiser", section.path, tensors, config, family, variant)


def context_width(tensors: Mapping[str, Parameter]) -> int:
    return next(t.shape[1] for name, t in tensors.items() if name.endswith(_CROSS_KEYS))


def latent_channels(tensors: Mapping[str, Parameter]) -> int:
    return tensors["out.2.weight"].shape[0]


def needs(
    encoder: Role, space: autoencoders.LatentSpace, parts: Mapping[Role, Part]
) -> tuple[PartRequirement, ...]:
    """Of a UNet that has one text encoder."""
    tensors = parts["denoiser"].tensors
    vae = autoencoders.needs(space, latent_channels(tensors))
    return clip_encoders.need(encoder, context_width(tensors)), *vae


def is_inpainting(part: Part) -> bool:
    return part.tensors[_FIRST_LAYER].shape[1] != latent_channels(part.tensors)


def refuse_unread_layers(part: Part, read: Set[str]) -> None:
    """A variant that adds layers to the blocks would run, and draw nonsense."""
    for name in filter(re.compile(_BLOCKS).match, sorted(part.tensors.keys() - read)):
        raise Unsupported(part.path, f"a UNet with an extra layer ({name[:100]})")


def aliases(tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    return whole_aliases(tensors, unet_to_diffusers(tensors))


def gguf_rules(architecture: str) -> GgufRules:
    def metadata(part: Part) -> ConversionMetadata:
        config = part.config_as(UNetConfig)
        markers = {"v_pred": config.prediction == "v", "ztsnr": config.zero_terminal_snr}
        return ConversionMetadata(
            markers=tuple(name for name, applies in markers.items() if applies)
        )

    return GgufRules(architecture, _DELICATE, foldable=True, metadata=metadata)


def network_config(section: Section, family: str) -> unet.UNetOptions:
    path, config = section.path, section.config
    # diffusers' attention_head_dim is, despite its name, the number of heads.
    key = "attention_head_dim"
    heads = config.get(key) or (8 if family == "sd1" else [])
    levels = heads if isinstance(heads, list) else [heads]
    return unet.UNetOptions(
        tuple(configs.positive(path, {key: count}, key, 8) for count in levels),
        configs.positive(path, config, "norm_num_groups", 32),
        configs.positive(path, config, "norm_eps", 1e-5),
        bool(config.get("flip_sin_to_cos", True)),
        configs.number(path, config, "freq_shift", 0.0),
    )


def target(part: Part, overrides: Overrides, usual: Prediction) -> tuple[Prediction, bool]:
    """The prediction and whether the terminal SNR is zero.

    The user's word counts first, then the file's, then what is `usual` for the family.
    """
    if overrides.prediction == "flow":
        raise InputError(f"{part.path} is not a flow model. Choose epsilon or v prediction.")
    config = part.config_as(UNetConfig)
    prediction: Prediction = overrides.prediction or config.prediction or usual
    if overrides.zero_terminal_snr is not None:
        return prediction, overrides.zero_terminal_snr
    # Noise cannot be predicted where no signal is left.
    return prediction, config.zero_terminal_snr and prediction == "v"


def training_sigmas(part: Part, zero_terminal_snr: bool) -> Floats:
    """By timestep. Unless the betas are linear, it is their roots that rise evenly."""
    config = part.config_as(UNetConfig)
    exponent = 1 if config.linear_betas else 2
    ends = np.array(config.betas) ** (1 / exponent)
    power = np.cumprod(1 - np.linspace(ends[0], ends[1], TIMESTEPS) ** exponent)
    if zero_terminal_snr:
        amplitude = np.sqrt(power)
        first, last = amplitude[0], amplitude[-1]
        power = ((amplitude - last) * first / (first - last)) ** 2
        power[-1] = _TERMINAL_SIGNAL_POWER
    return np.asarray(np.sqrt((1 - power) / power), np.float32)


def _family(section: Section, tensors: Mapping[str, StoredTensor]) -> str:
    if family := FAMILY_BY_CONTEXT.get(context_width(tensors)):
        return family
    if "label_emb.0.0.weight" in tensors:
        return "sdxl"
    projections = (t for name, t in tensors.items() if name.endswith(".proj_in.weight"))
    return "sd2" if any(len(tensor.shape) == 2 for tensor in projections) else "sd1"


def _refuse_variants(section: Section, tensors: Mapping[str, StoredTensor], family: str) -> None:
    path, markers = section.path, section.markers
    inputs, outputs = tensors[_FIRST_LAYER].shape[1], latent_channels(tensors)
    refiner = section.pipeline.get("requires_aesthetics_score")
    if family == "sdxl" and (refiner or context_width(tensors) == _REFINER_CONTEXT):
        raise Unsupported(path, "the SDXL refiner", "Choose an SDXL base model.")
    if inputs not in (outputs, 2 * outputs + 1):
        name = _BY_INPUT_CHANNELS.get(inputs, f"a UNet with {inputs} input channels")
        raise Unsupported(path, name)
    if "edm_mean" in markers or str(section.scheduler.get("_class_name")).startswith("EDM"):
        raise Unsupported(path, "an EDM model such as Playground 2.5")
    if "edm_vpred.sigma_max" in markers and "v_pred" not in markers:
        raise Unsupported(path, "a CosXL model")
    if family != "sdxl" and any(n.startswith(("label_emb.", "class_embedding.")) for n in tensors):
        raise Unsupported(path, "a Stable unCLIP model")
    if any(".cond_proj." in name for name in tensors):
        advice = "Use an ordinary checkpoint with an LCM LoRA."
        raise Unsupported(path, "a latent consistency model with a guidance embedding", advice)
    if any(".fuser." in name or ".motion_modules." in name for name in tensors):
        raise Unsupported(path, "a GLIGEN or AnimateDiff model")
    configs.require_values(path, section.config, "a UNet", _UNET_SETTINGS)
    configs.require_values(path, section.scheduler, "a model", _SCHEDULER_SETTINGS)


def _config(section: Section, family: str) -> UNetConfig:
    """Trainers say these things in several places."""
    path, metadata, scheduler = section.path, section.metadata, section.scheduler

    def says(key: str) -> bool:
        return str(metadata.get(key)).lower() == "true"

    named = str(scheduler.get("prediction_type") or metadata.get("modelspec.prediction_type"))
    is_v = (
        "v_pred" in section.markers
        or named.lower().startswith("v")
        or says("ss_v_parameterization")
        or _yaml_says_v(section)
    )
    resolution = re.fullmatch(
        r"(\d{2,4})(?:x(\d{2,4}))?", str(metadata.get("modelspec.resolution"))
    )
    start = configs.between(path, scheduler, "beta_start", _BETA_START, _MIN_BETA, _MAX_BETA)
    end = configs.between(path, scheduler, "beta_end", _BETA_END, start, _MAX_BETA)
    return UNetConfig(
        network=network_config(section, family),
        prediction="v" if is_v else "epsilon" if named.lower().startswith("eps") else None,
        zero_terminal_snr="ztsnr" in section.markers
        or says("ss_zero_terminal_snr")
        or bool(scheduler.get("rescale_betas_zero_snr")),
        betas=(start, end),
        linear_betas=scheduler.get("beta_schedule") == "linear",
        resolution=int(resolution[1]) if resolution else None,
        sample_size=_sample_size(section),
        zeros_for_empty_prompt=bool(section.pipeline.get("force_zeros_for_empty_prompt", True)),
    )


def _sample_size(section: Section) -> int | None:
    if not isinstance(section.config.get("sample_size"), int):
        return None
    size = configs.positive(section.path, section.config, "sample_size", 1)
    # Before 0.9, diffusers wrote 32 into the folders of models that were trained at 64.
    is_early = re.match(r"0\.[0-8]\.", str(section.config.get("_diffusers_version")))
    return max(size, 64) if is_early else size


def _yaml_says_v(section: Section) -> bool:
    """A1111 reads this from a .yaml of the checkpoint's name."""
    yaml = section.path.with_suffix(".yaml")
    if not yaml.is_file():
        return False
    with yaml.open("rb") as file:
        return bool(_YAML_SAYS_V.search(file.read(_MAX_YAML_BYTES)))


def timestep(sigmas: Floats, sigma: float, *, whole: bool = False) -> float:
    """The inverse of the straight lines that schedules draw between whole timesteps."""
    if whole:
        return float(np.abs(np.log(sigmas / sigma)).argmin())
    return float(np.interp(sigma, sigmas, np.arange(len(sigmas))))
