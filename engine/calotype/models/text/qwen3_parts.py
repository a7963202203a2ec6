"""Files of Qwen3 and Qwen3-VL. For text alone, the second is the first with another rotary base."""

import re
from dataclasses import dataclass
from functools import partial

from calotype.formats.shards import display_name
from calotype.formats.tensors import Parameter
from calotype.graph.weights import Weights
from calotype.models import configs, names
from calotype.models.base import Part
from calotype.models.family import ConversionMetadata, GgufRules, PartKind, PartRequirement
from calotype.models.sections import Section, has_diffusers_name
from calotype.networks import qwen3

#: Each is both a kind and a role.
PLAIN, VL = "qwen3", "qwen3_vl"
VISION = "visual."  # the prefix of a Qwen3-VL's vision tower, in its part
KEPT = "model.", VISION, qwen3.HEAD  # the head only writes
FULL_DEPTH = 36
TOWER_LEFT_OUT = VISION, "Its vision tower is left out. To edit pictures, give it an mmproj file."

_TITLES = {PLAIN: "Qwen3", VL: "Qwen3-VL"}
_ARCHITECTURES = {PLAIN: "qwen3", VL: "qwen3vl"}
_SIZES = {1024: "0.6B", 2048: "1.7B", 2560: "4B", 4096: "8B"}
_FIRST_ROPE_BASE, _LATER_ROPE_BASE = 1e6, 5e6
VOCABULARY_SIZES = range(151_669, 152_065)  # Gemma 3 and others use the same names
_PREFIXES = (
    (
        re.compile(r"(model\.)?language_model\.(model\.)?|(?=embed_tokens\.|layers\.|norm\.)"),
        "model.",
    ),
    (re.compile(r"model\.visual\."), VISION),
)
#: Other releases and fine-tunes have the original's shapes, so only their names show them.
_RELEASES = {
    "Base": r"base(?![a-z])",
    "Thinking": r"thinking",
    "2507": r"2507",
    "Embedding": r"embedding|rerank",
    "abliterated": r"abliterat|uncensor|heretic|josiefied",
}

LLAMA_CPP: names.Table = {
    "model.embed_tokens": ("token_embd",),
    "model.norm": ("output_norm",),
    "lm_head": ("output",),
    **names.within(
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


@dataclass(frozen=True)
class Qwen3Config:
    rope_base: float
    eps: float = qwen3.EPS
    head_width: int | None = None  # where no tensor shows it


def need(width: int, depth: int, *, kind: str = PLAIN, release: str = "") -> PartRequirement:
    """`depth` is the last layer that is read from a published encoder."""

    def objection(part: Part) -> str | None:
        if width in _SIZES and (layers := layer_count(part)) < depth:
            return f"it has only {layers} layers, and {depth} are read"
        return None

    variant = f"{_model_name(kind, width)} {release}".strip()
    name = variant if width in _SIZES else f"{width}-wide {variant}"
    return PartRequirement(
        role=kind,
        kind=kind,
        width=width,
        description=f"the {name} text encoder",
        usual_names="qwen",
        variant=variant,
        objection=objection,
    )


def layer_count(part: Part) -> int:
    return len(Weights(part.tensors).numbered("model.layers"))


def head_width(part: Part) -> int:
    return part.config_as(Qwen3Config).head_width or qwen3.head_width(Weights(part.tensors))


def depths_in(part: Part, depths: tuple[int, ...]) -> tuple[int, ...]:
    """An encoder of an unpublished size is read at the same fractions of its own depth."""
    layers = layer_count(part)
    if layers >= max(depths):
        return depths
    return tuple(depth * layers // FULL_DEPTH for depth in depths)


def _recognise(kind: str, section: Section) -> Part | None:
    if not any(name.endswith("q_norm.weight") for name in section.tensors):
        return None
    tensors = under_own_names(section)
    if not {qwen3.EMBEDDINGS, "model.layers.0.self_attn.q_norm.weight"} <= tensors.keys():
        return None
    tokens, width = tensors[qwen3.EMBEDDINGS].shape
    if tokens not in VOCABULARY_SIZES or _kind(section) != kind:
        return None
    name = _own_name(section)
    releases = [release for release, words in _RELEASES.items() if re.search(words, name or "")]
    is_later = kind == VL or "2507" in releases
    usual = _LATER_ROPE_BASE if is_later else _FIRST_ROPE_BASE
    rope_base = stated_rope_base(section, _rope_key(kind), usual)
    if not is_later and rope_base == _LATER_ROPE_BASE:
        releases.append("2507")
    return Part(
        kind,
        section.path,
        {name: tensor for name, tensor in tensors.items() if name.startswith(KEPT)},
        Qwen3Config(rope_base),
        variant="" if name is None else " ".join([_model_name(kind, width), *releases]),
        width=width,
        kind=kind,
        title=f"{_TITLES[kind]} text encoder",
    )


def under_own_names(section: Section) -> dict[str, Parameter]:
    renamed = {_prefixed(name): tensor for name, tensor in section.tensors.items()}
    return names.canonical(LLAMA_CPP, renamed)


def _prefixed(name: str) -> str:
    for pattern, ours in _PREFIXES:
        if match := pattern.match(name):
            return ours + name[match.end() :]
    return name


def _kind(section: Section) -> str:
    said = (
        section.metadata.get("general.architecture"),
        section.config.get("model_type"),
        _own_name(section),
        section.prefix,
    )
    prefixes = (VISION, "model.visual.", "model.language_model.", "language_model.")
    sees = any(map(section.has, prefixes)) or re.search(r"qwen[-_ ]?3[-_ ]?vl", str(said))
    return VL if sees else PLAIN


def _own_name(section: Section) -> str | None:
    """None for one inside a checkpoint or a pipeline's folder: that is the right one."""
    in_pipeline = has_diffusers_name(section.path) and section.path.parent.name == "text_encoder"
    return None if section.slot or in_pipeline else display_name(section.path).lower()


def stated_rope_base(section: Section, gguf_key: str, usual: float) -> float:
    config = configs.within(section.config, "text_config") or section.config
    for stated in (configs.within(config, "rope_parameters"), config):
        if "rope_theta" in stated:
            return configs.positive(section.path, stated, "rope_theta", usual)
    return configs.positive(section.path, section.metadata, gguf_key, usual)


def _rope_key(kind: str) -> str:
    return f"{_ARCHITECTURES[kind]}.rope.freq_base"


def _model_name(kind: str, width: int) -> str:
    return "-".join(filter(None, (_TITLES[kind], _SIZES.get(width))))


def _part_kind(kind: str) -> PartKind:
    def metadata(part: Part) -> ConversionMetadata:
        return ConversionMetadata(metadata={_rope_key(kind): part.config_as(Qwen3Config).rope_base})

    rules = GgufRules(
        _ARCHITECTURES[kind], "$^", LLAMA_CPP, left_out=TOWER_LEFT_OUT, metadata=metadata
    )
    return PartKind(name=kind, recognise=partial(_recognise, kind), gguf=rules)


PART_KINDS = (_part_kind(PLAIN), _part_kind(VL))
