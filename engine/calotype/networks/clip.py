"""CLIP's text transformer, under transformers' names."""

from dataclasses import dataclass

from calotype.graph import ops
from calotype.graph.tensor import Tensor
from calotype.graph.weights import Weights
from calotype.networks import ragged

TOKENS = "text_model.embeddings.token_embedding.weight"
POSITIONS = "text_model.embeddings.position_embedding.weight"
ACTIVATIONS = {"quick_gelu": ops.quick_gelu, "gelu": ops.gelu, "gelu_new": ops.gelu_tanh}


@dataclass(frozen=True)
class ClipOptions:
    heads: int
    activation: str
    eps: float = 1e-5


def layers(w: Weights) -> list[Weights]:
    return w.numbered("text_model.encoder.layers")


def hidden_states(w: Weights, x: Tensor, config: ClipOptions) -> list[Tensor]:
    """The output of each layer, from [batch, tokens, width] with positions already added."""
    states = []
    for layer in layers(w):
        normed = layer.layer_norm("layer_norm1", x, config.eps)
        q, k, v = ragged.project(layer / "self_attn", ("q_proj", "k_proj", "v_proj"), normed)
        attended = ragged.attention(q, k, v, config.heads, causal=True)
        x = ops.residual(x, layer.linear("self_attn.out_proj", attended))
        hidden = layer.linear("mlp.fc1", layer.layer_norm("layer_norm2", x, config.eps))
        x = ops.residual(x, layer.linear("mlp.fc2", ACTIVATIONS[config.activation](hidden)))
        states.append(x)
    return states


def final_norm(w: Weights, x: Tensor, config: ClipOptions) -> Tensor:
    return w.layer_norm("text_model.final_layer_norm", x, config.eps)
