"""The same tensors under the names of other programs, such as diffusers and llama.cpp.

Parts use ldm's names for UNets and VAEs, and transformers' names for CLIP.

A table maps each of our layers, with `#` for a block's number, to the layers that hold its rows in
the other dialect, first rows first. Where the endings differ too, it maps whole tensor names.
What both name alike is left out.
"""

import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from calotype.formats.tensors import Parameter, Stacked, pieces

_UNET_ENDS = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "time_embed.cond_proj": "time_embedding.cond_proj",
    "label_emb.0.0": "add_embedding.linear_1",
    "label_emb.0.2": "add_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}
_UNET_MIDDLE = {
    "middle_block.0": "mid_block.resnets.0",
    "middle_block.1": "mid_block.attentions.0",
    "middle_block.2": "mid_block.resnets.1",
}
_RESIDUAL_LAYERS = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
}

#: (OpenCLIP, transformers). OpenCLIP also fuses q, k and v into `attn.in_proj_*`.
OPEN_CLIP_NAMES = (
    ("transformer.resblocks.", "text_model.encoder.layers."),
    ("token_embedding.", "text_model.embeddings.token_embedding."),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("ln_final.", "text_model.final_layer_norm."),
    (".ln_1.", ".layer_norm1."),
    (".ln_2.", ".layer_norm2."),
    (".attn.", ".self_attn."),
    (".c_fc.", ".fc1."),
    (".c_proj.", ".fc2."),
)
_VAE_NAMES = (  # diffusers -> ldm
    (r"down_blocks\.(\d+)\.resnets", r"down.\1.block"),
    (r"down_blocks\.(\d+)\.downsamplers\.0", r"down.\1.downsample"),
    (r"\.resnets(?=\.\d+\.)(?<!mid_block\.resnets)", ".block"),
    (r"upsamplers\.0", "upsample"),
    (r"mid_block\.resnets\.0", "mid.block_1"),
    (r"mid_block\.resnets\.1", "mid.block_2"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"attn_1\.group_norm", "attn_1.norm"),
    (r"attn_1\.(?:to_([qkv])|(q)uery|(k)ey|(v)alue)\.", r"attn_1.\1\2\3\4."),
    (r"attn_1\.(to_out\.0|proj_attn)", "attn_1.proj_out"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
    (r"^(?:en|de)coder\.((?:post_)?quant_conv)", r"\1"),  # where BFL's FLUX.2 code keeps them
)
Table = Mapping[str, tuple[str, ...]]

#: diffusers stores this layer as (scale, shift); BFL as (shift, scale).
SWAPPED = "norm_out.linear"
_BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


def unet_to_diffusers(names: Collection[str]) -> dict[str, str]:
    """For all the ldm names of a UNet, each one's diffusers name."""
    modules = _UNET_ENDS | _UNET_MIDDLE
    for side, target, resampler in (("input", "down", "op"), ("output", "up", "conv")):
        level = index = 0
        for block, slot in _numbers(names, rf"{side}_blocks\.(\d+)\.(\d+)\."):
            module, place = f"{side}_blocks.{block}.{slot}", f"{target}_blocks.{level}"
            if f"{module}.{resampler}.weight" in names:
                modules[f"{module}.{resampler}"] = f"{place}.{target}samplers.0.conv"
                level, index = level + 1, 0
            elif f"{module}.in_layers.0.weight" in names:
                modules[module] = f"{place}.resnets.{index}"
                index += 1
            elif slot:
                modules[module] = f"{place}.attentions.{index - 1}"
    return _renamed(names, modules, _RESIDUAL_LAYERS)


def unet_from_diffusers(names: Collection[str]) -> dict[str, str]:
    """For all the diffusers names of a UNet, each one's ldm name."""
    modules = _inverse(_UNET_ENDS | _UNET_MIDDLE)
    for side, source, block in (("input", "down", 1), ("output", "up", 0)):
        for (level,) in _numbers(names, rf"{source}_blocks\.(\d+)\."):
            place, slots = f"{source}_blocks.{level}", 0
            for (index,) in _numbers(names, rf"{place}\.resnets\.(\d+)\."):
                modules[f"{place}.resnets.{index}"] = f"{side}_blocks.{block}.0"
                modules[f"{place}.attentions.{index}"] = f"{side}_blocks.{block}.1"
                slots = 1 + (f"{place}.attentions.{index}.norm.weight" in names)
                block += 1
            if f"{place}.downsamplers.0.conv.weight" in names:
                modules[f"{place}.downsamplers.0.conv"] = f"input_blocks.{block}.0.op"
                block += 1
            modules[f"{place}.upsamplers.0"] = f"output_blocks.{block - 1}.{slots}"
    return _renamed(names, modules, _inverse(_RESIDUAL_LAYERS))


def vae_from_diffusers(names: Collection[str]) -> dict[str, str]:
    """Each name's ldm name. ldm names stay as they are."""
    # ldm numbers the decoder's levels from the picture's end, diffusers from the latent's.
    last = len(_numbers(names, r"decoder\.up_blocks\.(\d+)\.")) - 1
    return {name: _vae_name(name, last) for name in names}


@lru_cache(4096)  # a scan meets the same names in every checkpoint
def _vae_name(name: str, last_level: int) -> str:
    name = re.sub(r"up_blocks\.(\d+)", lambda level: f"up.{last_level - int(level[1])}", name)
    return respelt(name, _VAE_NAMES)


def respelt(name: str, rules: Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]) -> str:
    """With each pattern replaced in turn."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def clip_from_open_clip(name: str) -> str:
    for open_clip, transformers in OPEN_CLIP_NAMES:
        name = name.replace(open_clip, transformers)
    return name


def clip_to_open_clip(name: str) -> str:
    for open_clip, transformers in OPEN_CLIP_NAMES:
        name = name.replace(transformers, open_clip)
    return name


def _numbers(names: Iterable[str], pattern: str) -> list[tuple[int, ...]]:
    matches = filter(None, map(re.compile(pattern).match, names))
    return sorted({tuple(map(int, match.groups())) for match in matches})


def _inverse(mapping: Mapping[str, str]) -> dict[str, str]:
    return {value: key for key, value in mapping.items()}


def _renamed(
    names: Iterable[str], modules: Mapping[str, str], layers: Mapping[str, str]
) -> dict[str, str]:
    """Replaces each name's module and, directly below that, its layer. Strangers are kept."""
    renamed = {}
    for name in names:
        words = name.split(".")
        renamed[name] = name
        for length in range(1, len(words)):
            if module := modules.get(".".join(words[:length])):
                layer = ".".join(words[length:-1])
                renamed[name] = ".".join(
                    filter(None, (module, layers.get(layer, layer), words[-1]))
                )
                break
    return renamed


@dataclass(frozen=True)
class Alias:
    """The other dialect's tensor `name` holds rows `start:stop` of our tensor `target`."""

    name: str
    target: str
    start: int
    stop: int
    swapped: bool = False  # with its two halves exchanged


def within(ours: str, theirs: str, layers: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Rows of a table below two prefixes. Spaces separate the layers that one of ours joins."""
    return {
        ours + layer: tuple(theirs + name for name in names.split())
        for layer, names in layers.items()
    }


def aliases(table: Table, tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    """Where each of our tensors is found in the table's dialect, be it under the same name."""
    for target, tensor in tensors.items():
        rows = tensor.shape[0] if tensor.shape else 1
        if not (entry := _entry(target, table)):
            yield Alias(target, target, 0, rows)
            continue
        names = [entry.spelt(name) for name in table[entry.key]]
        share = rows // len(names)
        if len(names) > 3:  # square queries, keys and values, then a layer that takes the rest
            share = tensors[f"{target.rpartition('.')[0]}.weight"].shape[-1]
        edges = [index * share for index in range(len(names))] + [rows]
        for name, start, stop in zip(names, edges, edges[1:], strict=False):
            yield Alias(name, target, start, stop, table[entry.key] == (SWAPPED,))


def whole_aliases(tensors: Mapping[str, Parameter], names: Mapping[str, str]) -> Iterator[Alias]:
    """For a dialect that only renames: `names` gives its name for each of ours."""
    for target, name in names.items():
        shape = tensors[target].shape
        yield Alias(name, target, 0, shape[0] if shape else 1)


def canonical(table: Table, tensors: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Tensors in either dialect, under our names. Nothing is read or copied."""
    owners = {name: layer for layer, names in table.items() for name in names}
    tensors = {name: t for name, t in tensors.items() if not is_marker(t)}
    found: dict[str, Parameter] = {}
    for name, tensor in tensors.items():
        if not (entry := _entry(name, owners)):
            found[_scale_restored(name, table)] = tensor
            continue
        ours = owners[entry.key]
        theirs = [entry.spelt(piece) for piece in table[ours]]
        if all(piece in tensors for piece in theirs):
            parts = [part for piece in theirs for part in pieces(tensors[piece])]
            if entry.key == SWAPPED:
                rows = parts[0].shape[0]
                parts = [parts[0].rows(rows // 2, rows), parts[0].rows(0, rows // 2)]
            found[entry.spelt(ours)] = parts[0] if len(parts) == 1 else Stacked(tuple(parts))
    return found


def rows_of(tensor: Parameter, start: int, stop: int) -> Parameter:
    if (start, stop) == (0, tensor.shape[0]):
        return tensor
    found = []
    for piece in pieces(tensor):
        if (first := max(start, 0)) < (last := min(stop, piece.shape[0])):
            found.append(piece.rows(first, last))
        start, stop = start - piece.shape[0], stop - piece.shape[0]
    return found[0] if len(found) == 1 else Stacked(tuple(found))


def is_marker(tensor: Parameter) -> bool:
    return 0 in tensor.shape or all(side == 1 for side in tensor.shape)


@dataclass(frozen=True)
class _Entry:
    """How one tensor's name fits a row of a table."""

    key: str
    number: str
    ending: str

    def spelt(self, pattern: str) -> str:
        return pattern.replace("#", self.number) + self.ending


def _entry(name: str, keys: Container[str]) -> _Entry | None:
    layer, dot, suffix = name.rpartition(".")
    for stem, ending in ((name, ""), (layer, dot + suffix)):
        if stem in keys:
            return _Entry(stem, "", ending)
        if number := _BLOCK_NUMBER.search(stem):
            pattern = f"{stem[: number.start()]}#{stem[number.end() :]}"
            if pattern in keys:
                return _Entry(pattern, number[0], ending)
    return None


def _scale_restored(name: str, table: Table) -> str:
    """Some makers' norms have a `scale`, which recent ComfyUI saves as `weight`."""
    if not name.endswith(".weight"):
        return name
    scale = name.removesuffix("weight") + "scale"
    entry = _entry(scale, table)
    return scale if entry and not entry.ending else name
