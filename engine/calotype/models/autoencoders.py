"""Between pixels and the latents that a denoiser works on, for every family."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import ClassVar

import numpy as np

from calotype.arrays import Floats, Shape
from calotype.errors import InputError
from calotype.graph.tensor import Graph, Tensor, placeholder, require
from calotype.graph.weights import Weights
from calotype.locations import asset
from calotype.models import settings
from calotype.models.base import CodecStage, Model, Part, Role, Run
from calotype.models.family import Need, Unsupported, require_whole_layers
from calotype.models.names import vae_from_diffusers
from calotype.models.sections import Section
from calotype.networks import taesd, vae

_KEPT_SIZES = 8


@dataclass(frozen=True)
class LatentSpace:
    """The denoiser's latent is (the VAE's latent - shift) × scale, unless it is `packed`."""

    name: str
    vae: str
    tiny_vae: str
    scale: float = 1.0
    shift: float = 0.0
    packed: bool = False  # 2×2 pixels become channels, standardised by the VAE's own statistics
    # Different spaces have autoencoders of one shape, so only file names tell those apart.
    own_names: str = "$^"
    foreign_names: str = "$^"

    def rank(self, file_name: str) -> int:
        if re.search(self.foreign_names, file_name):
            return -1
        return int(bool(re.search(self.own_names, file_name)))


SD_LATENTS = LatentSpace(
    "sd",
    "the Stable Diffusion VAE (vae-ft-mse-840000-ema-pruned.safetensors)",
    "TAESD",
    scale=0.18215,
    own_names=r"ft-(mse|ema)|taesd",
    foreign_names=r"xl|pony|illustrious|x4",
)
SDXL_LATENTS = LatentSpace(
    "sdxl",
    "the SDXL VAE (sdxl_vae.safetensors)",
    "TAESDXL",
    scale=0.13025,
    own_names=r"xl",
    foreign_names=r"ft-(mse|ema)|sd[-_]?(1|2|v1|vae)|kl-f8|orangemix|taesd(?!xl)|x4",
)
FLUX1_LATENTS = LatentSpace(
    "flux1",
    "the FLUX.1 VAE (ae.safetensors)",
    "TAEF1",
    scale=0.3611,
    shift=0.1159,
    own_names=r"^ae\b|flux|taef1",
    foreign_names=r"sd[-_]?3",
)
FLUX2_LATENTS = LatentSpace(
    "flux2", "the FLUX.2 VAE (flux2-vae.safetensors)", "TAEF2", packed=True, foreign_names="sana"
)

_FAMILY_BY_CHANNELS = {16: "flux1", 32: "flux2-klein"}
_TINY_PREFIX = re.compile(r"^(?:taesd_)?((?:en|de)coder)\.(?:layers\.)?(?=\d)")


def needs(space: LatentSpace, channels: int) -> tuple[Need, Need]:
    """`channels` are the VAE's own, before any packing."""
    return (
        Need("vae", space.vae, channels, rank=space.rank),
        Need("tiny_vae", space.tiny_vae, channels, optional=True, rank=space.rank),
    )


def recognise_vae(section: Section) -> Part | None:
    if "decoder.conv_in.weight" not in section.tensors:
        return None
    tensors = {
        new: section.tensors[old] for old, new in vae_from_diffusers(section.tensors).items()
    }
    first = tensors["decoder.conv_in.weight"].shape
    if len(first) != 4 or "decoder.mid.block_1.conv1.weight" not in tensors:
        return None
    require_whole_layers(tensors, r"(en|de)coder\.|(post_)?quant_conv\.")
    if section.config.get("latents_mean"):
        raise Unsupported(section.path, "the VAE of Playground 2.5")
    settings.require_values(section.path, section.config, "a VAE", {"act_fn": ("silu", "swish")})
    family = _FAMILY_BY_CHANNELS.get(first[1])
    return Part("vae", section.path, tensors, section.config, family, width=first[1])


def recognise_tiny_vae(section: Section) -> Part | None:
    """Whole, in diffusers' or ComfyUI's names, or the bare half that its maker publishes."""
    if {"1.weight", "3.conv.0.weight"} <= section.tensors.keys():
        tensors = {f"decoder.{name}": tensor for name, tensor in section.tensors.items()}
    elif {"0.weight", "1.conv.0.weight"} <= section.tensors.keys():
        tensors = {f"encoder.{name}": tensor for name, tensor in section.tensors.items()}
    else:
        tensors = {_TINY_PREFIX.sub(r"\1.", name): t for name, t in section.tensors.items()}
    halves = {name.split(".")[0] for name in tensors if name.endswith(".3.conv.0.weight")}
    if not halves or not halves <= {"encoder", "decoder"}:
        return None
    w = Weights(tensors)
    if "decoder" in halves:
        channels = w.numbered("decoder")[0].shape("weight")[1]
    else:
        channels = w.numbered("encoder")[-1].shape("weight")[0]
    variant = halves.pop() if len(halves) == 1 else "tiny"
    family = _FAMILY_BY_CHANNELS.get(channels)
    return Part("tiny_vae", section.path, tensors, section.config, family, variant, channels)


class Autoencoder:
    """A model's VAE and tiny autoencoder. The tiny one stands in where there is no VAE."""

    def __init__(self, parts: Mapping[Role, Part], space: LatentSpace) -> None:
        self._space = space
        self._main = parts.get("vae") or parts["tiny_vae"]
        self._tiny = parts.get("tiny_vae")
        self._patch = 2 if space.packed else 1
        self.size_multiple: int = _magnification(self._main) * self._patch
        self._preview_rows = _preview_rows(self._main, space)
        self._decoder = lru_cache(_KEPT_SIZES)(self._trace_decoder)
        self._encoder = lru_cache(_KEPT_SIZES)(self._trace_encoder)

    def latent_shape(self, width: int, height: int) -> Shape:
        channels = self._main.width * self._patch**2
        return (channels, height // self.size_multiple, width // self.size_multiple)

    def decoder(self, latent: Shape, *, tiny: bool = False) -> CodecStage:
        return self._decoder(self._choose(tiny), tuple(latent))

    def encoder(self, width: int, height: int) -> CodecStage:
        return self._encoder(self._main, width, height)

    def preview(self, latent: Floats) -> Floats:
        image, rows = self._unpacked(latent), self._preview_rows
        channels = min(image.shape[-1], len(rows) - 1)
        signed = image[..., :channels] @ rows[:channels] + rows[-1]
        return np.asarray(np.clip(signed / 2 + 0.5, 0, 1), np.float32)

    def _choose(self, tiny: bool) -> Part:
        if not tiny:
            return self._main
        if self._tiny is None:
            raise InputError(f"Fast decoding needs {self._space.tiny_vae}. Add it as a part.")
        return self._tiny

    def _trace_decoder(self, part: Part, latent: Shape) -> CodecStage:
        shape = (1, latent[1] * self._patch, latent[2] * self._patch, part.width)
        graph = _traced(part, "decoder", shape, vae.decode, taesd.decode)

        def decode(run: Run, latent: Floats) -> Floats:
            scale, shift = self._statistics(part)
            pixels = _run(run, graph, self._unpacked(latent / scale + shift))
            if part.role == "vae":
                pixels += 1
                pixels *= 0.5
            # Clipping would hide an infinity from the caller's check.
            return np.clip(pixels, 0, 1, out=pixels) if np.isfinite(pixels).all() else pixels

        return CodecStage(graph, decode)

    def _trace_encoder(self, part: Part, width: int, height: int) -> CodecStage:
        graph = _traced(part, "encoder", (1, height, width, 3), vae.encode, taesd.encode)

        def encode(run: Run, pixels: Floats) -> Floats:
            scale, shift = self._statistics(part)
            moments = _run(run, graph, pixels * 2 - 1 if part.role == "vae" else pixels)
            return (self._packed(moments[..., : part.width]) - shift) * scale

        return CodecStage(graph, encode)

    def _statistics(self, part: Part) -> tuple[Floats, Floats]:
        """Scale and shift, shaped to apply to a latent."""
        space, path, config = self._space, part.path, part.config
        scale: Floats | float
        shift: Floats | float
        if part.role == "tiny_vae":
            scale, shift = 1.0, 0.0
        elif space.packed:
            w, eps = Weights(part.tensors), settings.positive(path, config, "batch_norm_eps", 1e-4)
            with part.blamed():
                scale = 1 / np.sqrt(w.stored("bn.running_var").array() + np.float32(eps))
                shift = w.stored("bn.running_mean").array()
                require(len(scale) == len(shift) == 4 * part.width, "its statistics do not fit")
        else:
            scale = settings.positive(path, config, "scaling_factor", space.scale)
            shift = settings.number(path, config, "shift_factor", space.shift)
        return np.asarray(scale, "f4").reshape(-1, 1, 1), np.asarray(shift, "f4").reshape(-1, 1, 1)

    def _unpacked(self, latent: Floats) -> Floats:
        """[channels·patch², height, width] to [height·patch, width·patch, channels]."""
        patch, (_, height, width) = self._patch, latent.shape
        spread = latent.reshape(-1, patch, patch, height, width).transpose(3, 1, 4, 2, 0)
        return spread.reshape(height * patch, width * patch, -1)

    def _packed(self, image: Floats) -> Floats:
        patch = self._patch
        height, width = image.shape[0] // patch, image.shape[1] // patch
        spread = image.reshape(height, patch, width, patch, -1).transpose(4, 1, 3, 0, 2)
        return spread.reshape(-1, height, width)


class LatentModel(Model):
    """A model that leaves everything between latents and pixels to an Autoencoder."""

    space: ClassVar[LatentSpace]

    def __init__(self, parts: Mapping[Role, Part]) -> None:
        self.parts = parts
        self._autoencoder = Autoencoder(parts, self.space)

    def latent_shape(self, width: int, height: int) -> Shape:
        return self._autoencoder.latent_shape(width, height)

    def decoder(self, latent: Shape, *, tiny: bool = False) -> CodecStage:
        return self._autoencoder.decoder(latent, tiny=tiny)

    def encoder(self, width: int, height: int) -> CodecStage:
        return self._autoencoder.encoder(width, height)

    def preview(self, latent: Floats) -> Floats:
        return self._autoencoder.preview(latent)


def _traced(
    part: Part,
    half: str,
    shape: Shape,
    full: Callable[[Weights, Tensor, int], Tensor],
    tiny: Callable[[Weights, Tensor], Tensor],
) -> Graph:
    if not any(name.startswith(f"{half}.") for name in part.tensors):
        raise InputError(f"{part.path} has no {half}, which this job needs. Use a whole VAE.")
    w, x = Weights(part.tensors), placeholder("input", shape)
    with part.blamed():
        if part.role == "tiny_vae":
            return Graph(f"tiny {half}", {"output": tiny(w, x)})
        groups = settings.positive(part.path, part.config, "norm_num_groups", 32)
        return Graph(f"VAE {half}", {"output": full(w, x, groups)})


def _run(run: Run, graph: Graph, image: Floats) -> Floats:
    output: Floats = run(graph, {"input": np.ascontiguousarray(image[None], "f4")})["output"][0]
    return output


def _magnification(part: Part) -> int:
    if part.role == "vae":
        return 1 << sum(name.endswith(".upsample.conv.weight") for name in part.tensors)
    layers = Weights(part.tensors).numbered("decoder")
    return 1 << sum("weight" in layer and "bias" not in layer for layer in layers)


def _preview_rows(part: Part, space: LatentSpace) -> Floats:
    """A VAE that was trained from scratch has a latent space, and so a map, of its own."""
    if "preview_rows" not in part.config:
        return _linear_previews()[space.name]
    try:
        return np.array(part.config["preview_rows"], np.float32).reshape(part.width + 1, 3)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"The configuration of {part.path} must give preview_rows as {part.width + 1} rows of "
            "three numbers. Correct it, or download the model again."
        ) from error


@cache
def _linear_previews() -> dict[str, Floats]:
    tables = json.loads(asset("previews", "linear.json").read_bytes())
    return {name: np.array(rows, np.float32) for name, rows in tables.items()}
