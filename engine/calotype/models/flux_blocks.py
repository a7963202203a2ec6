"""What FLUX.1 and FLUX.2 share: their blocks' names in diffusers and in LoRAs, and their shapes."""

from collections.abc import Mapping

from calotype.models import layouts
from calotype.models.layouts import Layout
from calotype.models.name_tables import SWAPPED, Table, within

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


def layers(
    width: int,
    doubles: int,
    singles: int,
    text: int,
    patch: int,
    embedders: Mapping[str, int],
    *,
    hidden: int,
    gates: int,
) -> Layout:
    """The shape of each linear layer, by its name without `.weight`."""
    found: Layout = {
        "img_in": (width, patch),
        "txt_in": (width, text),
        "final_layer.adaLN_modulation.1": (2 * width, width),
        "final_layer.linear": (patch, width),
    }
    for name, inputs in embedders.items():
        found |= {f"{name}.in_layer": (width, inputs), f"{name}.out_layer": (width, width)}
    for stream in ("img", "txt"):
        block: Layout = {
            f"{stream}_attn.qkv": (3 * width, width),
            f"{stream}_attn.proj": (width, width),
            f"{stream}_mlp.0": (gates * hidden, width),
            f"{stream}_mlp.2": (width, hidden),
        }
        found |= layouts.blocks("double_blocks", doubles, block)
    block = {"linear1": (3 * width + gates * hidden, width), "linear2": (width, width + hidden)}
    return found | layouts.blocks("single_blocks", singles, block)


def norms(head: int, doubles: int, singles: int) -> Layout:
    block: Layout = {"norm.query_norm.scale": (head,), "norm.key_norm.scale": (head,)}
    streams = layouts.prefixed("img_attn.", block) | layouts.prefixed("txt_attn.", block)
    return layouts.blocks("double_blocks", doubles, streams) | layouts.blocks(
        "single_blocks", singles, block
    )
