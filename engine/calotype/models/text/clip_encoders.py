"""The CLIP text encoders: how to recognise one, and how to feed it chunks of a prompt."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from calotype.errors import InputError
from calotype.formats.tensors import Parameter, StoredTensor, computed
from calotype.graph.tensor import Graph, placeholder, require
from calotype.graph.weights import Patch, Weights
from calotype.models import configs
from calotype.models.base import Conditioning, Part, Role, Run, TextStage
from calotype.models.family import PartKind, PartRequirement, require_whole_layers
from calotype.models.names import Alias, clip_from_open_clip, clip_to_open_clip, whole_aliases
from calotype.models.sections import Section
from calotype.models.text import clip_tokenizer
from calotype.networks import clip
from calotype.networks.host import token_vectors
from calotype.prompts import CHUNK_LENGTH, Chunk, Embedding, clip_chunks, emphasise, plain_text
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats

KIND = "clip"
_ROLE_BY_WIDTH: Mapping[int, Role] = {768: "clip_l", 1024: "clip_h", 1280: "clip_g"}
_DESCRIPTIONS: Mapping[Role, str] = {
    "clip_l": "the CLIP-L text encoder (clip_l.safetensors)",
    "clip_h": "the OpenCLIP-H text encoder of SD2 (clip_h.safetensors)",
    "clip_g": "the CLIP-G text encoder (clip_g.safetensors)",
}
_TITLES: Mapping[Role, str] = {
    "clip_l": "CLIP-L text encoder",
    "clip_h": "OpenCLIP-H text encoder",
    "clip_g": "CLIP-G text encoder",
}
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class ClipConfig:
    heads: int
    activation: str | None  # None leaves it to the encoder's role
    eps: float
    open_clip: bool  # whether the file had OpenCLIP's names


def need(role: Role, width: int) -> PartRequirement:
    return PartRequirement(
        role=role,
        kind=KIND,
        width=width,
        description=_DESCRIPTIONS[role],
        usual_names=role.replace("_", "[-_]"),
        rank=lambda name: int(role in name),
    )


def placed(parts: Mapping[Role, Part], needs: Sequence[PartRequirement]) -> dict[Role, Part]:
    """A CLIP of an unpublished size does not show which one it is; the family's needs do."""
    roles = {need.width: need.role for need in needs if need.kind == KIND}
    needed = {need.role for need in needs}
    result = {}
    for part in parts.values():
        role = roles.get(part.width, part.role)
        if part.kind == KIND and part.role not in needed and role not in parts:
            part = replace(part, role=role, title=_TITLES[role])
        result[part.role] = part
    return result


def recognise(section: Section) -> Part | None:
    open_clip = "token_embedding.weight" in section.tensors and section.has("transformer.resblocks")
    bare_tokens = clip.TOKENS.removeprefix("text_model.")
    if not (open_clip or clip.TOKENS in section.tensors or bare_tokens in section.tensors):
        return None
    tensors = _canonical(section.tensors, open_clip)
    require_whole_layers(tensors, r"text_model\.(encoder|final_layer_norm)\.")
    path, stated, width = section.path, section.config, tensors[clip.TOKENS].shape[1]
    second = "text_encoder_2" in (section.slot, path.parent.name)
    role = "clip_g" if second else _ROLE_BY_WIDTH.get(width, "clip_l")
    allowed = {"hidden_act": tuple(clip.ACTIVATIONS)}
    configs.require_values(path, stated, "a CLIP text encoder", allowed)
    config = ClipConfig(
        configs.positive(path, stated, "num_attention_heads", max(width // _HEAD_WIDTH, 1)),
        stated.get("hidden_act"),
        configs.positive(path, stated, "layer_norm_eps", 1e-5),
        open_clip or any(".in_proj" in name for name in section.tensors),
    )
    return Part(role, path, tensors, config, width=width, kind=KIND, title=_TITLES[role])


def _aliases(tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    return whole_aliases(
        tensors, {name: clip_to_open_clip(name).removeprefix("transformer.") for name in tensors}
    )


def _canonical(stored: Mapping[str, StoredTensor], open_clip: bool) -> dict[str, StoredTensor]:
    """stable-diffusion.cpp renames OpenCLIP's tensors, and neither splits nor transposes any."""
    tensors = {}
    fused = any(".in_proj" in name for name in stored)
    for name, tensor in stored.items():
        name = name.replace(".in_proj.", ".in_proj_")
        if open_clip:
            name = clip_from_open_clip(name)
        elif name.startswith(("embeddings.", "encoder.", "final_layer_norm.")):
            name = f"text_model.{name}"
        if "in_proj_" in name:
            rows = tensor.shape[0] // 3
            for index, letter in enumerate("qkv"):
                third = tensor.rows(index * rows, (index + 1) * rows)
                tensors[name.replace("in_proj_", f"{letter}_proj.")] = third
        elif name in ("text_projection", "text_model.text_projection"):
            # OpenCLIP's is a bare parameter, which multiplies from the right.
            from_open_clip = fused or name == "text_projection"
            tensors["text_projection.weight"] = _transposed(tensor) if from_open_clip else tensor
        else:
            tensors[name] = tensor
    return tensors


def _transposed(tensor: StoredTensor) -> StoredTensor:
    identity = ("transposed", tensor.source.identity, tensor.offset)
    return computed(identity, tensor.shape[::-1], lambda: tensor.array().T)


@dataclass(frozen=True)
class ClipEncoderConfig:
    """What a family takes from an encoder."""

    skip: int = 1  # the hidden states of this layer, counted from the last
    normed: bool = True  # after the final norm
    pooled: bool = False  # also the last layer's normed state at the end token
    projected: bool = False  # the pooled vector goes through the text projection


@dataclass(frozen=True)
class Encoded:
    hidden: Floats  # [chunks · 77, width]
    pooled: Floats | None


class ClipEncoder:
    """Encodes one chunk at a time, so that one graph serves prompts of every length."""

    def __init__(self, part: Part, patch: Patch | None, config: ClipEncoderConfig) -> None:
        self._part = part
        self._weights = Weights(part.tensors, patch)
        self._tokenizer, pad = clip_tokenizer.for_encoder(part.path)
        usual_pad = self._tokenizer.end if part.role == "clip_l" else 0
        self._pad = usual_pad if pad is None else pad
        self.key: Hashable = (part.identity, patch, config, self._pad, _options(part))
        with part.reporting_file_errors():
            self.graph = self._trace(config)

    def chunks(
        self, prompt: str, embeddings: Sequence[Embedding] = (), like: Conventions = OWN
    ) -> list[Chunk]:
        return clip_chunks(prompt, self._tokenizer, embeddings, like)

    def plain_chunk(self, prompt: str) -> Chunk:
        """The first 75 tokens, with no weights."""
        tokens = tuple(self._tokenizer(plain_text(prompt))[: CHUNK_LENGTH - 2])
        return Chunk(tokens, (1.0,) * len(tokens))

    def encode(self, run: Run, chunks: Sequence[Chunk], like: Conventions = OWN) -> Encoded:
        outputs = cache(lambda chunk: self._run(run, chunk))

        def states(chunk: Chunk = Chunk()) -> Floats:  # noqa: B008 (frozen)
            rows: Floats = outputs(chunk)["hidden"][0]
            return rows

        hidden = [emphasise(states(chunk), chunk.weights(), like, states) for chunk in chunks]
        pooled = outputs(chunks[0]).get("pooled")
        return Encoded(np.concatenate(hidden), None if pooled is None else pooled[0, chunks[0].end])

    def _run(self, run: Run, chunk: Chunk) -> dict[str, Floats]:
        ids = chunk.ids(self._tokenizer.start, self._tokenizer.end, self._pad)
        with self._part.reporting_file_errors():
            vectors = token_vectors(self._weights.stored(clip.TOKENS), ids)
            vectors = chunk.splice(vectors, self._part.role)
        positions = self._weights.stored(clip.POSITIONS).array()[:CHUNK_LENGTH]
        return run(self.graph, {"tokens": (vectors + positions)[None]})

    def _trace(self, config: ClipEncoderConfig) -> Graph:
        w, part, options = self._weights, self._part, _options(self._part)
        positions, width = w.shape(clip.POSITIONS), part.width
        fits = positions[1:] == (width,) and positions[0] >= CHUNK_LENGTH
        require(fits, f"it lacks positions for {CHUNK_LENGTH} tokens")
        states = clip.hidden_states(w, placeholder("tokens", (1, CHUNK_LENGTH, width)), options)
        if config.skip > len(states):
            raise InputError(
                f"Clip skip {config.skip} is more than the {len(states)} layers of the text "
                f"encoder in {part.path}. Choose a smaller one; 1 or 2 is usual."
            )
        hidden = states[-config.skip]
        outputs = {"hidden": clip.final_norm(w, hidden, options) if config.normed else hidden}
        if config.pooled:
            last = clip.final_norm(w, states[-1], options)
            outputs["pooled"] = w.linear("text_projection", last) if config.projected else last
        return Graph(part.role, outputs)


def clip_encoder(part: Part, patch: Patch | None, config: ClipEncoderConfig) -> ClipEncoder:
    """One encoder, and so one graph, for each way of reading a part."""
    encoder: ClipEncoder = part.remembered(ClipEncoder, patch, config)
    return encoder


def pooled_stage(
    part: Part, patch: Patch | None, prompts: tuple[str, ...], like: Conventions = OWN
) -> TextStage:
    """FLUX.1's use of CLIP-L: {"pooled": [prompts, width]}, unprojected, from the first chunk."""
    encoder = clip_encoder(part, patch, ClipEncoderConfig(normed=False, pooled=True))
    chunks = tuple(
        encoder.chunks(prompt, (), like)[0] if like.t5_weights else encoder.plain_chunk(prompt)
        for prompt in prompts
    )

    def encode(run: Run) -> Conditioning:
        return {"pooled": np.array([encoder.encode(run, [chunk]).pooled for chunk in chunks])}

    counts = tuple(chunk.count for chunk in chunks)
    lengths = (CHUNK_LENGTH,) * len(chunks)
    return TextStage((encoder.graph,), counts, lengths, (encoder.key, chunks), encode)


def _options(part: Part) -> clip.ClipOptions:
    config = part.config_as(ClipConfig)
    usual = "quick_gelu" if part.role == "clip_l" else "gelu"
    return clip.ClipOptions(config.heads, config.activation or usual, config.eps)


PART_KINDS = (PartKind(name=KIND, recognise=recognise, aliases=_aliases),)
