"""CLIP's text transformer, under transformers' names."""

from dataclasses import dataclass

import numpy as np

from calotype.arrays import Floats
from calotype.formats.tensors import StoredTensor
from calotype.graph import ops
from calotype.graph.tensor import Tensor, require
from calotype.graph.weights import Weights
from calotype.networks import ragged

TOKENS = "text_model.embeddings.token_embedding.weight"
POSITIONS = "text_model.embeddings.position_embedding.weight"
ACTIVATIONS = {"quick_gelu": ops.quick_gelu, "gelu": ops.gelu, "gelu_new": ops.gelu_tanh}


@dataclass(frozen=True)
class Config:
    heads: int
    activation: str
    eps: float = 1e-5


def look_up(w: Weights, ids: list[int]) -> Floats:
    """Token vectors, read row by row so that the table is never loaded."""
    table = w.stored(TOKENS)
    assert isinstance(table, StoredTensor)
    rows, width = table.shape
    require(max(ids) < rows, f"the tokenizer has more than the encoder's {rows} tokens")
    vectors = {token: table.values(token * width, (token + 1) * width) for token in set(ids)}
    return np.stack([vectors[token] for token in ids])


def layers(w: Weights) -> list[Weights]:
    return w.numbered("text_model.encoder.layers")


def hidden_states(w: Weights, x: Tensor, config: Config) -> list[Tensor]:
    """The output of each layer, from [batch, tokens, width] with positions already added."""
    states = []
    for layer in layers(w):
        normed = layer.layer_norm("layer_norm1", x, config.eps)
        q, k, v = ragged.project(layer / "self_attn", ("q_proj", "k_proj", "v_proj"), normed)
        attended = ragged.attention(q, k, v, config.heads, causal=True)
        x = x + layer.linear("self_attn.out_proj", attended)
        hidden = layer.linear("mlp.fc1", layer.layer_norm("layer_norm2", x, config.eps))
        x = x + layer.linear("mlp.fc2", ACTIVATIONS[config.activation](hidden))
        states.append(x)
    return states


def final_norm(w: Weights, x: Tensor, config: Config) -> Tensor:
    return w.layer_norm("text_model.final_layer_norm", x, config.eps)
