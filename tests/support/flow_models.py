"""Tiny seeded FLUX.1, FLUX.2 klein and Z-Image models, written without PyTorch.

Options: `base` is the undistilled variant (for FLUX.1, dev); `suffix` ends the denoiser's name;
`loud` drives activations past 1e6;
`keen` makes it heed its prompt and references;
`wide` makes a FLUX denoiser 256 wide, so that K-quants fit. The paths that come back are shared by
the whole test run: copy a file before changing it.
"""

import re
from functools import cache

import numpy as np

from calotype.benchmark.flow_shapes import flux1_shapes, flux2_klein_shapes, z_image_shapes
from calotype.benchmark.part_shapes import qwen3_shapes, t5_shapes
from calotype.benchmark.shapes import clip_shapes, flux1_vae_shapes, flux2_vae_shapes, prefixed
from calotype.formats.writers import write_safetensors
from calotype.models import names
from calotype.models.families import flux1, flux2_klein, z_image
from tests.support import models

FAMILIES = ("flux1", "flux2-klein", "z-image")
DIFFUSERS = {each.NAME: each.DIFFUSERS for each in (flux1, flux2_klein, z_image)}
HEAD = 32
TEXT_WIDTH = 32
POOLED_WIDTH = 16
T5 = {"width": TEXT_WIDTH, "hidden": 64, "heads": 2, "layers": 2}
QWEN3 = {"width": TEXT_WIDTH, "hidden": 64, "head": 16, "heads": 4, "key_heads": 2, "layers": 4}
_PREFIXES = {
    "denoiser": "model.diffusion_model.",
    "vae": "vae.",
    "clip_l": "text_encoders.clip_l.transformer.",
    "t5": "text_encoders.t5xxl.transformer.",
    "qwen3": "text_encoders.qwen3_4b.transformer.",
}
_VAE_CONFIG = {"vae": {"norm_num_groups": models.GROUPS}}


def networks(family, *, base=False, loud=False, wide=False, keen=False):
    """Each part's tensors by role, under their canonical names."""
    tensors = {"denoiser": denoiser(family, base=base, loud=loud, wide=wide, keen=keen)}
    if family == "flux1":
        tensors["clip_l"] = seeded(clip_shapes(POOLED_WIDTH, 2))
        tensors["t5"] = t5(loud=loud)
    else:
        tensors["qwen3"] = qwen3(loud=loud)
    vae = flux2_vae_shapes if family == "flux2-klein" else flux1_vae_shapes
    return tensors | {"vae": seeded(vae(models.VAE_WIDTHS, 1))}


def denoiser(family, *, base=False, loud=False, wide=False, keen=False):
    sizes = {"width": 256 if wide else 64, "head": HEAD, "doubles": 2, "singles": 2}
    if family == "flux1":
        layout = flux1_shapes(guidance=base, text=TEXT_WIDTH, pooled=POOLED_WIDTH, **sizes)
    elif family == "flux2-klein":
        layout = flux2_klein_shapes(text=3 * TEXT_WIDTH, **sizes)
    else:
        layout = z_image_shapes(width=96, head=HEAD, layers=2, refiners=1, text=TEXT_WIDTH)
    tensors = keener(seeded(layout)) if keen else seeded(layout)
    return _louder(tensors, gated=family != "flux1") if loud else tensors


def t5(*, loud=False):
    tensors = seeded(t5_shapes(**T5))
    # T5 does not scale its scores, so its queries are learned small.
    tensors |= {name: values / 4 for name, values in tensors.items() if ".q." in name}
    return _louder(tensors) if loud else tensors


def qwen3(*, loud=False, layers=QWEN3["layers"]):
    tensors = seeded(qwen3_shapes(**QWEN3 | {"layers": layers}))
    return _louder(tensors) if loud else tensors


def seeded(layout):
    return {name: _values(name, shape) for name, shape in layout.items()}


@cache
def _values(name, shape):
    if name in ("shared.weight", "model.embed_tokens.weight") or re.search(
        r"relative_attention|\.embed\.", name
    ):
        name += " embedding"  # which `seeded` draws at unit size
    values = models.seeded({name: shape})[name]
    values.flags.writeable = False
    return values


def keener(tensors):
    """Random attention is all but even, and so blind to a few tokens. This sharpens it and gives
    it more say."""
    factors = {r"query_norm|\.q_norm": 2.5, r"img_attn\.proj|attn_out|attn\.wo": 4}
    return scaled(tensors, factors)


def scaled(tensors, factors):
    for pattern, factor in factors.items():
        tensors = {k: v * factor if re.search(pattern, k) else v for k, v in tensors.items()}
    return tensors


def _louder(tensors, gated=True):
    """Values, MLP activations and residual streams leave float16's range. The weights stay in."""
    mlp = 256 if gated else 16384
    louder = {}
    for name, values in tensors.items():
        layer, rows = name.rpartition(".")[0], np.ones(len(values), np.float32)
        if layer.endswith((".qkv", ".linear1")):
            width = tensors[f"{layer}.weight"].shape[1]
            rows[2 * width : 3 * width], rows[3 * width :] = 16384, mlp
        elif layer.endswith((".v", ".v_proj")):
            rows[:] = 16384
        elif re.search(r"(_mlp\.0|\.w[13]|\.wi_[01]|\.(gate|up)_proj)$", layer):
            rows[:] = mlp
        elif re.search(r"(\.(proj|out|o|wo|w2|linear2)|_mlp\.2|\.(o|down)_proj)$", layer):
            rows[:] = 64
        louder[name] = (values.T * rows).T
    return louder


def name(family, base=False):
    variants = {"flux1": ("schnell", "dev"), "flux2-klein": ("4b", "base")}
    return f"tiny-{family}-{variants.get(family, ('turbo', 'base'))[base]}"


@cache
def files(family, *, suffix="", **options):
    """Role -> file, all in one folder, so that the denoiser finds its parts by itself."""
    root, paths = models.fresh_folder(), {}
    for role, tensors in networks(family, **options).items():
        stem = name(family, options.get("base", False)) if role == "denoiser" else role
        stem += suffix if role == "denoiser" else ""
        header = models.metadata(_VAE_CONFIG) if role == "vae" else None
        paths[role] = write_safetensors(root / f"{stem}.safetensors", tensors, header)
    return paths


def model(family, **options):
    """A denoiser with its parts beside it."""
    return files(family, **options)["denoiser"]


@cache
def checkpoint(family, **options):
    """All parts in one file, as ComfyUI saves them."""
    tensors = {}
    for role, part in networks(family, **options).items():
        tensors |= prefixed(_PREFIXES[role], part)
    path = models.fresh_folder() / f"{name(family, options.get('base', False))}.safetensors"
    return write_safetensors(path, tensors, models.metadata(_VAE_CONFIG))


def renamed(table, tensors):
    """Canonical arrays in the dialect of one of the name tables."""
    foreign = {}
    for alias in names.aliases(table, tensors):
        rows = tensors[alias.target][alias.start : alias.stop]
        foreign[alias.name] = np.roll(rows, len(rows) // 2, axis=0) if alias.swapped else rows
    return foreign


@cache
def folder(family, *, base=False, **options):
    """The same weights as `model(family)`, as diffusers would save them, without tokenizers."""
    root, tensors = (
        models.fresh_folder() / name(family, base),
        networks(family, base=base, **options),
    )
    transformer = renamed(DIFFUSERS[family], tensors["denoiser"])
    models.write_network(root / "transformer", transformer, transformer_config(family, transformer))
    counter = {"bn.num_batches_tracked": np.array(0)} if family == "flux2-klein" else {}
    vae = models.vae_in_diffusers_names(tensors["vae"]) | counter
    models.write_network(root / "vae", vae, vae_config(family))
    if family == "flux1":
        models.write_network(root / "text_encoder", tensors["clip_l"], _CLIP_CONFIG, "model")
        models.write_network(root / "text_encoder_2", tensors["t5"], _T5_CONFIG, "model")
    else:
        models.write_network(root / "text_encoder", tensors["qwen3"], QWEN3_CONFIG, "model")
    scheduler = {
        "flux1": {"shift": 1.0, "use_dynamic_shifting": base},
        "flux2-klein": {"shift": 3.0, "use_dynamic_shifting": True},
        "z-image": {"shift": 6.0 if base else 3.0},
    }
    models.write_json(root / "scheduler" / "scheduler_config.json", scheduler[family])
    distilled = {"is_distilled": True} if family == "flux2-klein" and not base else {}
    models.write_json(root / "model_index.json", {"_diffusers_version": "0.43.0", **distilled})
    return root


_CLIP_CONFIG = {
    "model_type": "clip_text_model",
    "hidden_size": POOLED_WIDTH,
    "intermediate_size": 4 * POOLED_WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
}
_T5_CONFIG = {
    "model_type": "t5",
    "feed_forward_proj": "gated-gelu",
    "d_model": T5["width"],
    "d_ff": T5["hidden"],
    "d_kv": T5["width"] // T5["heads"],
    "num_heads": T5["heads"],
    "num_layers": T5["layers"],
}
QWEN3_CONFIG = {
    "model_type": "qwen3",
    "hidden_size": QWEN3["width"],
    "intermediate_size": QWEN3["hidden"],
    "head_dim": QWEN3["head"],
    "num_attention_heads": QWEN3["heads"],
    "num_key_value_heads": QWEN3["key_heads"],
    "num_hidden_layers": QWEN3["layers"],
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}


def transformer_config(family, tensors):
    if family == "z-image":
        sizes = {"dim": 96, "n_heads": 3, "n_kv_heads": 3, "n_layers": 2, "n_refiner_layers": 1}
        return sizes | {"cap_feat_dim": TEXT_WIDTH, "axes_dims": [8, 12, 12]}
    width, text = tensors["context_embedder.weight"].shape
    config = {
        "num_layers": 2,
        "num_single_layers": 2,
        "attention_head_dim": HEAD,
        "num_attention_heads": width // HEAD,
        "joint_attention_dim": text,
        "guidance_embeds": any("guidance_embedder" in name for name in tensors),
    }
    if family == "flux1":
        return config | {"pooled_projection_dim": POOLED_WIDTH, "axes_dims_rope": [4, 14, 14]}
    return config | {"axes_dims_rope": [8, 8, 8, 8]}


def vae_config(family):
    if family == "flux2-klein":
        return {k: v for k, v in models.vae_config(32).items() if k != "scaling_factor"}
    plain = {"use_quant_conv": False, "use_post_quant_conv": False}
    return models.vae_config(16, 0.3611) | {"shift_factor": 0.1159} | plain
