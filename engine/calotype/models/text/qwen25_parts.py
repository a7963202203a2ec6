"""Files of Qwen2.5-VL. Its attention has biases where Qwen3's has norms."""

from calotype.models.base import Part
from calotype.models.family import GgufRules, PartKind, PartRequirement
from calotype.models.sections import Section, Unsupported
from calotype.models.text import qwen3_parts
from calotype.models.text.qwen3_parts import KEPT, LLAMA_CPP, Qwen3Config
from calotype.networks import qwen3

KIND = "qwen25_vl"  # and its role
_ROPE_BASE = 1e6
WIDTH_OF_7B = 3584


def need(width: int) -> PartRequirement:
    name = "Qwen2.5-VL-7B" if width == WIDTH_OF_7B else f"{width}-wide Qwen2.5-VL"
    return PartRequirement(
        role=KIND,
        kind=KIND,
        width=width,
        description=f"the {name} text encoder",
        usual_names="qwen(?!.*mmproj)",
        rank=lambda name: int("vl" in name),  # plain Qwen2.5 has the same tensors
    )


def recognise(section: Section) -> Part | None:
    if not any(name.endswith(("q_proj.bias", "attn_q.bias")) for name in section.tensors):
        return None
    tensors = qwen3_parts.under_own_names(section)
    if not {qwen3.EMBEDDINGS, qwen3.FIRST_BIAS} <= tensors.keys():
        return None
    tokens, width = tensors[qwen3.EMBEDDINGS].shape
    if tokens not in qwen3_parts.VOCABULARY_SIZES:
        return None
    if "qwen2" in (section.metadata.get("general.architecture"), section.config.get("model_type")):
        raise Unsupported(section.path, "Qwen2.5 without vision", "Choose Qwen2.5-VL.")
    return Part(
        KIND,
        section.path,
        {name: tensor for name, tensor in tensors.items() if name.startswith(KEPT)},
        Qwen3Config(_ROPE_BASE),
        width=width,
        kind=KIND,
        title="Qwen2.5-VL text encoder",
    )


_GGUF = GgufRules("qwen2vl", "$^", LLAMA_CPP, left_out=qwen3_parts.TOWER_LEFT_OUT)
PART_KINDS = (PartKind(name=KIND, recognise=recognise, gguf=_GGUF),)
