"""What FLUX.1 and FLUX.2 share: their blocks' names in diffusers and in LoRAs, and their shapes."""

from collections.abc import Mapping

from calotype.models.names import SWAPPED, Table, within

# Pieces of the patterns that tell their LoRAs by flat layer names.
DOUBLE = r"(?:double|transformer)_blocks_"
SINGLE = r"single_(?:transformer_)?blocks_"
BLOCK = rf"(?:{DOUBLE}|{SINGLE})\d+_"
QUERY = r"(?:img_attn_qkv|attn_to_[qkv]|attn_to_qkv\w*|linear1)"

DELICATE = r"((txt|img|time|vector|guidance)_in|final_layer)\."


def double(layers: Mapping[str, str]) -> Table:
    return within("double_blocks.#.", "transformer_blocks.#.", layers)


def single(layers: Mapping[str, str]) -> Table:
    return within("single_blocks.#.", "single_transformer_blocks.#.", layers)


def embedder(ours: str, theirs: str) -> Table:
    return within(f"{ours}.", f"{theirs}.", {"in_layer": "linear_1", "out_layer": "linear_2"})


DIFFUSERS: Table = {
    "img_in": ("x_embedder",),
    "txt_in": ("context_embedder",),
    "final_layer.adaLN_modulation.1": (SWAPPED,),
    "final_layer.linear": ("proj_out",),
    **double(
        {
            "img_attn.qkv": "attn.to_q attn.to_k attn.to_v",
            "img_attn.norm.query_norm.scale": "attn.norm_q.weight",
            "img_attn.norm.key_norm.scale": "attn.norm_k.weight",
            "img_attn.proj": "attn.to_out.0",
            "txt_attn.qkv": "attn.add_q_proj attn.add_k_proj attn.add_v_proj",
            "txt_attn.norm.query_norm.scale": "attn.norm_added_q.weight",
            "txt_attn.norm.key_norm.scale": "attn.norm_added_k.weight",
            "txt_attn.proj": "attn.to_add_out",
        }
    ),
    **single(
        {"norm.query_norm.scale": "attn.norm_q.weight", "norm.key_norm.scale": "attn.norm_k.weight"}
    ),
}
