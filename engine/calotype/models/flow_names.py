"""What diffusers and llama.cpp call the layers of the flow models and their text encoders.

A table maps each of our layers, with `#` for a block's number, to the layers that hold its rows in
the other dialect, first rows first. Layers that both name alike are left out.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from calotype.formats.tensors import Parameter, Stacked, StoredTensor

Table = Mapping[str, tuple[str, ...]]

#: diffusers stores this layer as (scale, shift); BFL as (shift, scale).
SWAPPED = "norm_out.linear"


def _within(ours: str, theirs: str, layers: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    return {
        ours + layer: tuple(theirs + name for name in names.split())
        for layer, names in layers.items()
    }


def _double(layers: Mapping[str, str]) -> Table:
    return _within("double_blocks.#.", "transformer_blocks.#.", layers)


def _single(layers: Mapping[str, str]) -> Table:
    return _within("single_blocks.#.", "single_transformer_blocks.#.", layers)


def _embedder(ours: str, theirs: str) -> Table:
    return _within(f"{ours}.", f"{theirs}.", {"in_layer": "linear_1", "out_layer": "linear_2"})


_BOTH_FLUXES: Table = {
    "img_in": ("x_embedder",),
    "txt_in": ("context_embedder",),
    "final_layer.adaLN_modulation.1": (SWAPPED,),
    "final_layer.linear": ("proj_out",),
    **_double(
        {
            "img_attn.qkv": "attn.to_q attn.to_k attn.to_v",
            "img_attn.norm.query_norm": "attn.norm_q",
            "img_attn.norm.key_norm": "attn.norm_k",
            "img_attn.proj": "attn.to_out.0",
            "txt_attn.qkv": "attn.add_q_proj attn.add_k_proj attn.add_v_proj",
            "txt_attn.norm.query_norm": "attn.norm_added_q",
            "txt_attn.norm.key_norm": "attn.norm_added_k",
            "txt_attn.proj": "attn.to_add_out",
        }
    ),
    **_single({"norm.query_norm": "attn.norm_q", "norm.key_norm": "attn.norm_k"}),
}

FLUX1: Table = {
    **_BOTH_FLUXES,
    **_embedder("time_in", "time_text_embed.timestep_embedder"),
    **_embedder("guidance_in", "time_text_embed.guidance_embedder"),
    **_embedder("vector_in", "time_text_embed.text_embedder"),
    **_double(
        {
            "img_mod.lin": "norm1.linear",
            "img_mlp.0": "ff.net.0.proj",
            "img_mlp.2": "ff.net.2",
            "txt_mod.lin": "norm1_context.linear",
            "txt_mlp.0": "ff_context.net.0.proj",
            "txt_mlp.2": "ff_context.net.2",
        }
    ),
    **_single(
        {
            "modulation.lin": "norm.linear",
            "linear1": "attn.to_q attn.to_k attn.to_v proj_mlp",
            "linear2": "proj_out",
        }
    ),
}

FLUX2: Table = {
    **_BOTH_FLUXES,
    **_embedder("time_in", "time_guidance_embed.timestep_embedder"),
    **_embedder("guidance_in", "time_guidance_embed.guidance_embedder"),
    "double_stream_modulation_img.lin": ("double_stream_modulation_img.linear",),
    "double_stream_modulation_txt.lin": ("double_stream_modulation_txt.linear",),
    "single_stream_modulation.lin": ("single_stream_modulation.linear",),
    **_double(
        {
            "img_mlp.0": "ff.linear_in",
            "img_mlp.2": "ff.linear_out",
            "txt_mlp.0": "ff_context.linear_in",
            "txt_mlp.2": "ff_context.linear_out",
        }
    ),
    **_single({"linear1": "attn.to_qkv_mlp_proj", "linear2": "attn.to_out"}),
}

_Z_ATTENTION = {"qkv": "to_q to_k to_v", "out": "to_out.0", "q_norm": "norm_q", "k_norm": "norm_k"}
Z_IMAGE: Table = {
    "x_embedder": ("all_x_embedder.2-1",),
    "final_layer.linear": ("all_final_layer.2-1.linear",),
    "final_layer.adaLN_modulation.1": ("all_final_layer.2-1.adaLN_modulation.1",),
    **_within("layers.#.attention.", "layers.#.attention.", _Z_ATTENTION),
    **_within("noise_refiner.#.attention.", "noise_refiner.#.attention.", _Z_ATTENTION),
    **_within("context_refiner.#.attention.", "context_refiner.#.attention.", _Z_ATTENTION),
}

#: The denoisers' names in diffusers, by family.
DIFFUSERS: Mapping[str, Table] = {"flux1": FLUX1, "flux2-klein": FLUX2, "z-image": Z_IMAGE}

T5_LLAMA_CPP: Table = {
    "shared": ("token_embd",),
    "encoder.final_layer_norm": ("enc.output_norm",),
    **_within(
        "encoder.block.#.layer.",
        "enc.blk.#.",
        {
            "0.layer_norm": "attn_norm",
            "0.SelfAttention.q": "attn_q",
            "0.SelfAttention.k": "attn_k",
            "0.SelfAttention.v": "attn_v",
            "0.SelfAttention.o": "attn_o",
            "0.SelfAttention.relative_attention_bias": "attn_rel_b",
            "1.layer_norm": "ffn_norm",
            "1.DenseReluDense.wi_0": "ffn_gate",
            "1.DenseReluDense.wi_1": "ffn_up",
            "1.DenseReluDense.wo": "ffn_down",
        },
    ),
}

QWEN3_LLAMA_CPP: Table = {
    "model.embed_tokens": ("token_embd",),
    "model.norm": ("output_norm",),
    "lm_head": ("output",),
    **_within(
        "model.layers.#.",
        "blk.#.",
        {
            "input_layernorm": "attn_norm",
            "self_attn.q_proj": "attn_q",
            "self_attn.k_proj": "attn_k",
            "self_attn.v_proj": "attn_v",
            "self_attn.o_proj": "attn_output",
            "self_attn.q_norm": "attn_q_norm",
            "self_attn.k_norm": "attn_k_norm",
            "post_attention_layernorm": "ffn_norm",
            "mlp.gate_proj": "ffn_gate",
            "mlp.up_proj": "ffn_up",
            "mlp.down_proj": "ffn_down",
        },
    ),
}

_BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


@dataclass(frozen=True)
class Alias:
    """The other dialect's tensor `name` holds rows `start:stop` of our tensor `target`."""

    name: str
    target: str
    start: int
    stop: int
    swapped: bool = False  # with its two halves exchanged


def aliases(table: Table, tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    """Where each of our tensors is found in the table's dialect, be it under the same name."""
    for target, tensor in tensors.items():
        layer, _, suffix = target.rpartition(".")
        pattern, number = _pattern(layer)
        rows = tensor.shape[0] if tensor.shape else 1
        if pattern not in table:
            yield Alias(target, target, 0, rows)
            continue
        names = [name.replace("#", number) for name in table[pattern]]
        # Queries, keys and values are square; whatever follows them takes the remaining rows.
        width = tensors[f"{layer}.weight"].shape[-1] if len(names) > 1 else 0
        edges = [index * width for index in range(len(names))] + [rows]
        suffix = "weight" if suffix == "scale" else suffix
        for name, start, stop in zip(names, edges, edges[1:], strict=False):
            yield Alias(f"{name}.{suffix}", target, start, stop, name == SWAPPED)


def canonical(table: Table, tensors: Mapping[str, StoredTensor]) -> dict[str, Parameter]:
    """Tensors in either dialect, under our names. Nothing is read or copied."""
    owners = {name: layer for layer, names in table.items() for name in names}
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.size > 1}  # no markers
    found: dict[str, Parameter] = {}
    for name, tensor in tensors.items():
        layer, _, suffix = name.rpartition(".")
        pattern, number = _pattern(layer)
        if pattern not in owners:
            found[_bfl_suffix(name)] = tensor
            continue
        pieces = [f"{piece.replace('#', number)}.{suffix}" for piece in table[owners[pattern]]]
        if all(piece in tensors for piece in pieces):
            parts = _halves_swapped(tensor) if layer == SWAPPED else [tensors[p] for p in pieces]
            target = _bfl_suffix(f"{owners[pattern].replace('#', number)}.{suffix}")
            found[target] = parts[0] if len(parts) == 1 else Stacked(tuple(parts))
    return found


def _pattern(layer: str) -> tuple[str, str]:
    number = _BLOCK_NUMBER.search(layer)
    return _BLOCK_NUMBER.sub("#", layer, count=1), number[0] if number else ""


def _bfl_suffix(name: str) -> str:
    """BFL's norms have a `scale`, which diffusers and recent ComfyUI call `weight`."""
    renamed = name.endswith((".query_norm.weight", ".key_norm.weight"))
    return name.removesuffix("weight") + "scale" if renamed else name


def _halves_swapped(tensor: StoredTensor) -> list[StoredTensor]:
    rows = tensor.shape[0]
    return [tensor.rows(rows // 2, rows), tensor.rows(0, rows // 2)]
