"""T5 as FLUX.1 uses it: one end token, and padding that stays visible."""

import base64
import functools
import json
from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Patch, Weights
from calotype.models import names
from calotype.models.base import Conditioning, Part, Run, TextStage
from calotype.models.family import GgufRules, PartKind, PartRequirement
from calotype.models.sections import Section, Unsupported
from calotype.models.text.byte_pairs import vocabulary
from calotype.models.text.flow_text import look_up, padded_length, text_key
from calotype.networks import t5
from calotype.prompts import emphasise, plain_text
from calotype.prompts.chunks import weighted_runs
from calotype.prompts.syntax import WeightedText
from calotype.request.conventions import OWN, Conventions
from calotype.system.arrays import Floats
from calotype.system.tasks import check_cancelled

KIND = "t5"
PAD, END, UNKNOWN = 0, 1, 2
_VOCABULARY_SIZES = range(32100, 32129)
_LENGTH_STEP = 256

LLAMA_CPP: names.Table = {
    "shared": ("token_embd",),
    "encoder.final_layer_norm": ("enc.output_norm",),
    **names.within(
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


def need(width: int) -> PartRequirement:
    description = "the T5-XXL text encoder"
    return PartRequirement(
        role="t5", kind=KIND, width=width, description=description, usual_names="t5"
    )


def recognise(section: Section) -> Part | None:
    if not (section.has("encoder.block.") or section.has("enc.blk.")):
        return None
    tensors = names.canonical(LLAMA_CPP, section.tensors)
    if copy := tensors.pop("encoder.embed_tokens.weight", None):
        tensors.setdefault(t5.EMBEDDINGS, copy)
    tokens, width = tensors[t5.EMBEDDINGS].shape
    advice = "FLUX.1 needs T5-XXL 1.1."
    if tokens not in _VOCABULARY_SIZES:
        raise Unsupported(section.path, "a UMT5, mT5 or ByT5 text encoder", advice)
    if "encoder.block.0.layer.1.DenseReluDense.wi.weight" in tensors:
        raise Unsupported(section.path, "a T5 1.0 text encoder", advice)
    encoder = {n: t for n, t in tensors.items() if n.startswith(("encoder.", t5.EMBEDDINGS))}
    variant = "T5-XXL" if width == 4096 else "T5"
    return Part(
        "t5",
        section.path,
        encoder,
        variant=variant,
        width=width,
        kind=KIND,
        title="T5 text encoder",
    )


def tokenize(text: str) -> list[int]:
    return list(_tokenizer().encode(text).ids)


def tokenize_with_ends(text: str) -> tuple[list[int], list[int]]:
    """Also where in the text each token ends."""
    encoding = _tokenizer().encode(text)
    return list(encoding.ids), [end for _, end in encoding.offsets]


def weighted_ids(runs: Sequence[WeightedText]) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The tokens of each run and the end token, and the weight of each."""
    pairs = [(token, run.weight) for run in runs for token in tokenize(run.text)]
    ids, weights = zip(*pairs, (END, 1.0), strict=True)
    return ids, weights


@functools.cache
def _tokenizer() -> Tokenizer:
    definition = json.loads(vocabulary("t5.json.xz"))
    check_cancelled()
    tokenizer = Tokenizer(models.Unigram([tuple(p) for p in definition["pieces"]], UNKNOWN))
    check_cancelled()
    tokenizer.normalizer = normalizers.Precompiled(base64.b64decode(definition["character_map"]))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


class T5Encoder:
    def __init__(self, part: Part, patch: Patch | None = None) -> None:
        self._part = part
        self._weights = Weights(part.tensors, patch)
        self.graph = functools.lru_cache(maxsize=8)(self._trace)

    def stage(
        self, prompts: tuple[str, ...], least_length: int, like: Conventions = OWN
    ) -> TextStage:
        runs = (
            weighted_runs(prompt, like)
            if like.t5_weights
            else [WeightedText(plain_text(prompt), 1)]
            for prompt in prompts
        )
        tokens, weights = zip(*map(weighted_ids, runs), strict=True)
        least, step = like.t5_length or least_length, 1 if like.exact_padding else _LENGTH_STEP
        lengths = tuple(padded_length(len(ids), least, step) for ids in tokens)
        graphs = {length: self.graph(length) for length in lengths}

        def encode(run: Run) -> Conditioning:
            @functools.cache
            def states(ids: tuple[int, ...], length: int) -> Floats:
                inputs = {
                    "tokens": look_up(self._weights.stored(t5.EMBEDDINGS), ids, length, PAD),
                    "offset_bias": t5.offset_biases(self._weights, length),
                }
                rows: Floats = run(graphs[length], inputs)["text"][0]
                return rows

            encoded = {}
            for index, (ids, length) in enumerate(zip(tokens, lengths, strict=True)):
                each = np.array([*weights[index], *[1] * (length - len(ids))], np.float32)
                empty = functools.partial(states, (END,), length)
                encoded[text_key(index)] = emphasise(states(ids, length), each, like, empty)[None]
            return encoded

        counts = tuple(len(ids) - 1 for ids in tokens)
        key = (self._part.identity, self._weights.patch, tokens, weights, lengths)
        return TextStage(tuple(graphs.values()), counts, lengths, key, encode)

    def _trace(self, length: int) -> Graph:
        with self._part.reporting_file_errors():
            heads = self._weights.shape(t5.RELATIVE_BIAS)[-1]
            tokens = placeholder("tokens", (1, length, self._part.width))
            offset_bias = placeholder("offset_bias", (heads, 2 * length - 1))
            return Graph("t5", {"text": t5.t5_encoder(self._weights, tokens, offset_bias)})


_GGUF = GgufRules("t5encoder", r".*(attn_rel_b|relative_attention_bias)\.", LLAMA_CPP)
PART_KINDS = (PartKind(name=KIND, recognise=recognise, gguf=_GGUF),)
