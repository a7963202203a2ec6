"""Anima 2B and 2.9B, and their Turbo versions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from calotype.formats.tensors import Parameter
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, configs
from calotype.models.base import (
    Conditioning,
    Defaults,
    ExtraConditioning,
    Part,
    Role,
    Run,
    TextStage,
)
from calotype.models.families import flow
from calotype.models.families.flow import FlowConfig, FlowModel, Inputs, Signature
from calotype.models.families.flow_regions import apart, scope
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.names import Alias, Table, aliases, canonical, whole_aliases, within
from calotype.models.sections import Section, Unsupported, sibling
from calotype.models.text import qwen3_encoder, qwen3_parts, t5_encoder
from calotype.models.text.flow_text import extended, hiding, look_up, padded_length, text_key
from calotype.models.text.qwen_tokenizer import tokenize
from calotype.networks import anima
from calotype.networks.positions import Rotary, grid, rotary_tables, time_features
from calotype.networks.regions import shares_at
from calotype.prompts import parse
from calotype.prompts.chunks import weighted_runs
from calotype.request.conventions import Conventions
from calotype.system.arrays import Floats, Shape

NAME = "anima"
_BASE = Defaults(1024, steps=30, cfg=4.0, sampler="er-sde", schedule="simple")
_TURBO = Defaults(1024, steps=10, cfg=1.0, sampler="euler", schedule="simple")
_BASE_NAMES = r"base(?![a-z])|preview|anima[-_ ]?2[._]9b"
_SHIFT = 3.0
_SIZES = {28: "2B", 40: "2.9B"}  # by the number of blocks
_BLOCKS_OF_3_8B = 52
#: Where the 2.9B has put new blocks among those of the 2B.
_INSERTED = (2, 5, 8, 11, 14, 17, 21, 24, 27, 30, 33, 36)
#: The text is filled up with zeros to this length, and the transformer attends to them.
_TEXT_LENGTH = 512
_LENGTH_STEP = 128
_ROPE_BASE = 10_000.0
_TEXT_CONFIG = qwen3_encoder.Qwen3EncoderConfig(
    (28,), lambda prompt: tuple(tokenize(prompt)), normed=True
)
ADAPTER = "llm_adapter."
_UNUSED = re.compile(r"pos_embedder\.|accum_|.*_extra_state$")

_ATTENTION = {
    **{f"{letter}_proj": f"to_{letter}" for letter in "qkv"},
    "output_proj": "to_out.0",
    "q_norm": "norm_q",
    "k_norm": "norm_k",
}
_BLOCK = {
    "mlp.layer1": "ff.net.0.proj",
    "mlp.layer2": "ff.net.2",
    **{
        f"adaln_modulation_{sublayer}.{half}": f"norm{number}.linear_{half}"
        for number, sublayer in enumerate(("self_attn", "cross_attn", "mlp"), 1)
        for half in (1, 2)
    },
}
DIFFUSERS: Table = {
    "x_embedder.proj.1": ("patch_embed.proj",),
    "t_embedder.1.linear_1": ("time_embed.t_embedder.linear_1",),
    "t_embedder.1.linear_2": ("time_embed.t_embedder.linear_2",),
    "t_embedding_norm": ("time_embed.norm",),
    "final_layer.adaln_modulation.1": ("norm_out.linear_1",),
    "final_layer.adaln_modulation.2": ("norm_out.linear_2",),
    "final_layer.linear": ("proj_out",),
    **within("blocks.#.", "transformer_blocks.#.", _BLOCK),
    **within("blocks.#.self_attn.", "transformer_blocks.#.attn1.", _ATTENTION),
    **within("blocks.#.cross_attn.", "transformer_blocks.#.attn2.", _ATTENTION),
}
_LORA_SIGNATURES = (
    LoraSignature(
        r"llm_adapter_|text_conditioner_|blocks_\d+_(?:mlp_layer|adaln_modulation_)", unique=True
    ),
    LoraSignature(r"blocks_\d+_(?:self|cross)_attn_(?:[qkv]|output)_proj ", unique=True),
    LoraSignature(
        r"transformer_blocks_\d+_(?:attn2_to_[kv] 2048x1024$|norm\d_linear_\d )", unique=True
    ),
)
_LORA_BLOCK = re.compile(r"((?:transformer_)?blocks_)(\d{1,3})(_.*)")
_DELICATE = r"(x_embedder|t_embedder|final_layer|llm_adapter)\.|.*\.adaln_modulation_"


def recognise(section: Section) -> Part | None:
    stored = {name.removeprefix("net."): tensor for name, tensor in section.tensors.items()}
    if not {"t_embedder.1.linear_1.weight", "time_embed.t_embedder.linear_1.weight"} & set(stored):
        return None
    if apart := sibling(section, "text_conditioner"):
        stored |= {ADAPTER + name: tensor for name, tensor in apart.tensors.items()}
    if not any(name.startswith(ADAPTER) for name in stored):
        raise Unsupported(section.path, "a Cosmos model, or an Anima without its text adapter")
    used = {name: tensor for name, tensor in stored.items() if not _UNUSED.match(name)}
    tensors = canonical(DIFFUSERS, used)
    weights = Weights(tensors)
    if (blocks := len(weights.numbered("blocks"))) == _BLOCKS_OF_3_8B:
        raise Unsupported(section.path, "Anima 3.8B", "Choose Anima 2B or 2.9B.")
    config = _config(section, anima.head_width(weights))
    variant = f"{_SIZES.get(blocks, '')} {'Turbo' * config.distilled}".strip()
    others = (apart.path,) if apart else ()
    notices = () if config.distilled else flow.guessed_base(section, _BASE_NAMES)
    return Part(
        "denoiser",
        section.path,
        tensors,
        config,
        NAME,
        variant,
        notices=notices,
        other_paths=others,
    )


def _config(section: Section, head: int) -> FlowConfig:
    """Rows and columns share a stretched rotary base. Time's angles are all zero."""
    _, stretch, across = configs.numbers(
        section.path, section.config, "rope_scale", (1.0, 4.0, 4.0)
    )
    if not 0 < stretch == across:
        raise configs.wrong(section.path, section.config, "rope_scale", "alike for both sides")
    side = head // 6 * 2
    base = _ROPE_BASE * stretch ** (side / max(side - 2, 1))
    distilled = bool(section.pipeline.get("is_distilled")) or "turbo" in flow.model_name(section)
    return flow.flow_config(section, head, (head - 2 * side, side, side), base, distilled=distilled)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    with parts["denoiser"].reporting_file_errors():
        weights = Weights(parts["denoiser"].tensors)
        text = weights.shape(f"{ADAPTER}blocks.0.cross_attn.k_proj.weight")[-1]
        patch = weights.shape("final_layer.linear.weight")[0]
    return (
        qwen3_parts.need(text, max(_TEXT_CONFIG.depths), release="Base"),
        *autoencoders.needs(Anima.space, patch // 4),
    )


class Anima(FlowModel):
    family = NAME
    time_layer = "t_embedding_norm"
    space = autoencoders.WAN_LATENTS

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        config = replace(_TEXT_CONFIG, depths=(qwen3_parts.layer_count(parts["qwen3"]),))
        self.qwen3 = qwen3_encoder.Qwen3Encoder(parts["qwen3"], self.patches.get("qwen3"), config)
        self._adapter_head = anima.head_width(self.weights / "llm_adapter")
        self.defaults = _TURBO if self.config.distilled else _BASE

    def usual_shift(self, latent: Shape, steps: int) -> float:
        return _SHIFT

    def text_stage(self, prompts: tuple[str, ...], like: Conventions) -> TextStage:
        """Each prompt gives Qwen3's states, and the vectors and weights of its T5 tokens."""
        if like.syntax == "parentheses":  # each run is tokenized by itself, for both encoders
            runs = [weighted_runs(prompt, like) for prompt in prompts]
            tokens, emphases = zip(*map(t5_encoder.weighted_ids, runs), strict=True)
            words = tuple(tuple(n for run in each for n in tokenize(run.text)) for each in runs)
            qwen3 = self.qwen3.stage_of(words, tuple(map(len, words)), like)
        else:
            texts, tokens, emphases = zip(*map(weighted_tokens, prompts), strict=True)
            qwen3 = self.qwen3.stage(texts, like)
        lengths = tuple(
            padded_length(max(len(ids), count), _TEXT_LENGTH, _LENGTH_STEP)
            for ids, count in zip(tokens, qwen3.token_counts, strict=True)
        )

        def encode(run: Run) -> Conditioning:
            encoded, table = dict(qwen3.encode(run)), self.weights.stored(anima.EMBEDDINGS)
            for index, (ids, length) in enumerate(zip(tokens, lengths, strict=True)):
                with self.parts["denoiser"].reporting_file_errors():
                    encoded[f"tokens.{index}"] = look_up(table, ids, length, t5_encoder.PAD)
                encoded[f"emphasis.{index}"] = np.array(emphases[index], np.float32)[None, :, None]
            return encoded

        key = (qwen3.key, self.parts["denoiser"].identity, tokens, emphases)
        return replace(qwen3, lengths=lengths, key=key, encode=encode)

    def network(self, signature: Signature) -> Tensor:
        prompts, patches = len(signature.runs), flow.patch_count(signature.latent)
        return anima.anima(
            self.weights,
            placeholder("image", (1, patches, 4 * (signature.latent[0] + 1))),
            [self._adapted(scope(n), own.length) for n, own in enumerate(signature.alone)],
            placeholder("shares", (prompts, patches, 1), fixed=True) if prompts else None,
            placeholder("time", (1, self.time_width)),
            Rotary.inputs(patches, anima.head_width(self.weights), interleaved=False),
        )

    def _adapted(self, prefix: str, length: int) -> anima.Tokens:
        def fixed(name: str, *shape: int) -> Tensor:
            return placeholder(prefix + name, shape, fixed=True)

        def sequence(name: str, width: int) -> anima.Tokens:
            return anima.Tokens(fixed(name, 1, length, width), fixed(f"{name}_bias", length))

        adapted = anima.adapter(
            self.weights,
            sequence("tokens", self.weights.shape(anima.EMBEDDINGS)[-1]),
            sequence("states", self.parts["qwen3"].width),
            Rotary.inputs(length, self._adapter_head, interleaved=False, prefix=f"{prefix}text_"),
        )
        bias = fixed("text_bias", length) if length > _TEXT_LENGTH else None
        return anima.Tokens(adapted * fixed("emphasis", 1, length, 1), bias)

    def regional_inputs(
        self, plain: Inputs, parts: Sequence[Inputs], signature: Signature, shares: Floats
    ) -> Inputs:
        return apart(parts) | {"shares": shares_at(shares, *self.token_grid(signature.latent))}

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        states, emphasis = conditioning[text_key(index)], conditioning[f"emphasis.{index}"]
        length, tokens = signature.length, emphasis.shape[1]
        image = grid(0, range(signature.latent[1] // 2), range(signature.latent[2] // 2))
        tables = partial(rotary_tables, interleaved=False)
        inputs = {
            **tables(image, self.config.rope_axes, self.config.rope_base),
            **tables(grid(range(length)), [self._adapter_head], _ROPE_BASE, prefix="text_"),
            "tokens": conditioning[f"tokens.{index}"],
            "tokens_bias": hiding(tokens, length),
            "states": extended(states, length),
            "states_bias": hiding(max(states.shape[1], 1), length),  # an empty prompt's is zero
            "emphasis": extended(emphasis, length),
        }
        if length > _TEXT_LENGTH:
            inputs["text_bias"] = hiding(max(tokens, _TEXT_LENGTH), length)
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        """The last channel would mark a video's padding. Time is not scaled up to 1,000."""
        image = flow.to_patches(np.concatenate([latent, np.zeros_like(latent[:1])]))
        return {"image": image, "time": time_features(sigma / 1000, self.time_width)}

    def velocity(self, output: Floats, latent: Shape) -> Floats:
        return flow.from_patches(output, latent, channels_last=True)


def weighted_tokens(prompt: str) -> tuple[str, tuple[int, ...], tuple[float, ...]]:
    """The prompt without its brackets, its T5 tokens with the end token, and the weight of each."""
    text, weights = "", []
    for section in parse(prompt):
        for span in section:
            text += span.text
            weights += [span.weight] * len(span.text)
    ids, ends = t5_encoder.tokenize_with_ends(text)
    return text.strip(), (*ids, t5_encoder.END), (*(weights[end - 1] for end in ends), 1.0)


def _aliases(tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    yield from aliases(DIFFUSERS, tensors)
    adapter = [name for name in tensors if name.startswith(ADAPTER)]
    renamed = {name: name.replace(ADAPTER, "text_conditioner.") for name in adapter}
    yield from whole_aliases(tensors, renamed)


def _moved(denoiser: Part, names: Sequence[str]) -> Mapping[str, str]:
    """A LoRA for one size follows its blocks to where they are in the other."""
    matches = list(filter(None, map(_LORA_BLOCK.fullmatch, names)))
    kept = [number for number in range(max(_SIZES)) if number not in _INSERTED]
    for_the_larger = any(int(match[2]) >= len(kept) for match in matches)
    places: Mapping[int, int]
    if denoiser.variant.startswith("2.9B") and not for_the_larger:
        places = dict(enumerate(kept))
    elif denoiser.variant.startswith("2B") and for_the_larger:
        places = {larger: smaller for smaller, larger in enumerate(kept)}
    else:
        return {}
    return {m[0]: f"{m[1]}{places.get(int(m[2]), 'lacking')}{m[3]}" for m in matches}


FAMILY = Family(
    name=NAME,
    title="Anima",
    recognise=recognise,
    needs=needs,
    build=Anima.build,
    lora=LoraRules("Anima", _aliases, _LORA_SIGNATURES, _moved),
    gguf=GgufRules("cosmos", _DELICATE, metadata=flow.distilled_metadata),
)
