"""Each family at full size, with plausible random weights that take no time to make.

Each reads from its own place in a repeating pattern, scaled so that activations stay near 1.
"""

import functools
import math
import re
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from calotype.benchmark.flow_shapes import (
    anima_shapes,
    flux1_shapes,
    flux2_dev_shapes,
    flux2_klein_shapes,
    flux3_klein_shapes,
    krea2_shapes,
    qwen_image21_shapes,
    qwen_image_shapes,
    z_image_shapes,
)
from calotype.benchmark.part_shapes import (
    mistral_gguf_shapes,
    qwen3_shapes,
    qwen25_shapes,
    qwen_vae_shapes,
    t5_shapes,
    wan_vae_shapes,
)
from calotype.benchmark.shapes import (
    Files,
    clip_shapes,
    flux1_vae_shapes,
    flux2_vae_shapes,
    sd1_shapes,
    sdxl_shapes,
)
from calotype.formats import TensorFile
from calotype.formats.encodings import ENCODINGS, F16, Encoding
from calotype.formats.quantise import encode
from calotype.formats.tensors import StoredTensor, computed
from calotype.models import FAMILIES, identify
from calotype.models.base import Model
from calotype.models.family import Overrides
from calotype.system.arrays import Bytes, Floats, Shape

_PATTERN = 256 * 4099  # whole blocks, and prime to every width so that no two rows are alike
_READ_AT_ONCE = 1 << 24
_TABLES = ("token_emb", "shared.", "embed_tokens", ".embed.", "relative_attention_bias")
#: Vectors that are added to something, and norms that multiply by 1 + their weight.
_NEAR_ZERO = re.compile(r"(bias|mean|\.lin|(qknorm\.\w+|prenorm|postnorm)\.scale)$")


@dataclass(frozen=True)
class Benchmark:
    """A model of the published size, which `bench` fills with random weights."""

    title: str
    files: Files  # the model first; the GGUF files are quantised
    side: int = 1024
    cfg: bool = False
    steps: int = 4  # of a whole picture that is compared with another program's
    by_default: bool = True  # False where it takes more RAM than most computers have

    def tensor_files(self, encoding: str = "Q4_0") -> list[TensorFile]:
        chosen = {name: encoding if name.endswith(".gguf") else "F16" for name in self.files}
        return [
            TensorFile(Path(name), random_tensors(name, layout(), chosen[name]))
            for name, layout in self.files.items()
        ]

    def model(self, encoding: str = "Q4_0") -> Model:
        identities = [identify(file) for file in self.tensor_files(encoding)]
        parts = {role: part for each in identities for role, part in each.parts.items()}
        return FAMILIES[str(identities[0].family)].build(parts, Overrides())


_QWEN3 = {"qwen3.gguf": qwen3_shapes}
_QWEN3_VL = {"qwen3vl-4b.gguf": qwen3_shapes}
_QWEN3_8B = {"qwen3vl-8b.gguf": partial(qwen3_shapes, width=4096, hidden=12288)}
_QWEN3_SMALL = {
    "qwen3-06b-base.gguf": partial(qwen3_shapes, width=1024, hidden=3072, heads=16, layers=28)
}
_FLUX1_TEXT: Files = {"t5xxl.gguf": t5_shapes, "clip_l.safetensors": clip_shapes}
_FLUX1_VAE = {"ae.safetensors": flux1_vae_shapes}
_FLUX2_VAE = {"flux2-vae.safetensors": flux2_vae_shapes}
_WAN_VAE = {"qwen_image_vae.safetensors": wan_vae_shapes}
_RGBA_VAE = {"qwen_image_2.1_vae.safetensors": qwen_vae_shapes}

#: By family.
SUBJECTS = {
    "anima": Benchmark(
        "Anima 2B Turbo", {"anima-turbo.gguf": anima_shapes, **_QWEN3_SMALL, **_WAN_VAE}, steps=10
    ),
    "flux1": Benchmark(
        "FLUX.1 schnell", {"flux1-schnell.gguf": flux1_shapes, **_FLUX1_TEXT, **_FLUX1_VAE}
    ),
    "flux2-dev": Benchmark(
        "FLUX.2 dev",
        {"flux2-dev.gguf": flux2_dev_shapes, "mistral.gguf": mistral_gguf_shapes, **_FLUX2_VAE},
        by_default=False,
    ),
    "flux2-klein": Benchmark(
        "FLUX.2 klein 4B", {"klein.gguf": flux2_klein_shapes, **_QWEN3, **_FLUX2_VAE}
    ),
    "flux3-klein": Benchmark(
        "FLUX.3 klein", {"flux3-klein.gguf": flux3_klein_shapes, **_QWEN3_VL, **_FLUX2_VAE}
    ),
    "krea2": Benchmark(
        "Krea 2 Turbo", {"krea2-turbo.gguf": krea2_shapes, **_QWEN3_VL, **_WAN_VAE}, steps=8
    ),
    "qwen-image": Benchmark(
        "Qwen-Image",
        {"qwen-image.gguf": qwen_image_shapes, "qwen2.5vl-7b.gguf": qwen25_shapes, **_WAN_VAE},
    ),
    "qwen-image-2.1": Benchmark(
        "Qwen-Image 2.1", {"qwen-image-2.1.gguf": qwen_image21_shapes, **_QWEN3_8B, **_RGBA_VAE}
    ),
    "sd1": Benchmark("SD1.5", {"sd15.safetensors": sd1_shapes}, 512, cfg=True, steps=10),
    "sdxl": Benchmark("SDXL", {"sdxl.safetensors": sdxl_shapes}, cfg=True, steps=10),
    "z-image": Benchmark(
        "Z-Image Turbo", {"z-image-turbo.gguf": z_image_shapes, **_QWEN3, **_FLUX1_VAE}, steps=8
    ),
}


@functools.lru_cache(maxsize=16)
def _pattern(encoding: Encoding, deviation: float) -> Bytes:
    values = np.random.default_rng(0).standard_normal(_PATTERN, np.float32) * np.float32(deviation)
    raw = encode(values, encoding)
    return np.tile(raw, _READ_AT_ONCE // len(raw) + 2)


@dataclass(frozen=True)
class _Repeating:
    """Stands for a whole file; tensors lie one after another in it."""

    identity: Hashable
    encoding: Encoding
    deviation: float
    origin: int
    phase: int

    def read(self, offset: int, size: int) -> Bytes:
        pattern, period = _pattern(self.encoding, self.deviation), self.encoding.nbytes(_PATTERN)
        start = (offset - self.origin + self.phase * self.encoding.block_bytes) % period
        part = pattern[start : start + size]
        return part if len(part) == size else np.resize(pattern[start : start + period], size)

    def release(self, offset: int, size: int) -> None:
        """The pattern is shared, so there is nothing to let go."""


def random_tensors(
    label: str, layout: Mapping[str, Shape], encoding_name: str = "F16"
) -> dict[str, StoredTensor]:
    """Matrices whose rows are whole blocks get the encoding; other weights F16, vectors F32."""
    wanted, tensors, offset = ENCODINGS[encoding_name], {}, 0
    for name, shape in layout.items():
        seed = zlib.crc32(name.encode())
        if len(shape) < 2 or name.endswith(".gamma"):
            fill = functools.partial(_vector, name, shape, seed)
            tensors[name] = computed((label, name), shape, fill)
            continue
        is_table = any(word in name for word in _TABLES)
        quantised = len(shape) == 2 and shape[0] > 1 and shape[1] % max(wanted.block_size, 64) == 0
        encoding = wanted if quantised and "relative" not in name else F16
        deviation = 1.0 if is_table else 2.0 ** -round(math.log2(math.prod(shape[1:])) / 2)
        if "SelfAttention.q." in name:
            deviation /= 8  # T5 leaves its scores unscaled
        source = _Repeating((label, encoding_name), encoding, deviation, offset, seed)
        tensors[name] = StoredTensor(source, offset, shape, encoding)
        offset += tensors[name].nbytes
    return tensors


def _vector(name: str, shape: Shape, seed: int) -> Floats:
    noise = np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(0.05)
    return noise if _NEAR_ZERO.search(name) else noise + 1
