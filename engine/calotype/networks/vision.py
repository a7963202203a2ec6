"""Transformers over a picture's patches, under transformers' names: CLIP's and DINOv2.

Both take [1, patches, colour·y·x] and put a class token before the patches.
"""

from collections.abc import Callable

from calotype.graph import ops
from calotype.graph.tensor import Tensor, concat
from calotype.graph.weights import Weights
from calotype.networks import ragged

_CLIP_EPS = 1e-5
_DINO_EPS = 1e-6


def clip(
    weights: Weights, patches: Tensor, heads: int, activation: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The next-to-last layer's tokens, and the projected class token."""
    w = weights / "vision_model"
    x = w.linear("embeddings.patch_embedding", patches)
    x = _after_class(w["embeddings.class_embedding"], x) + w["embeddings.position_embedding.weight"]
    states = [w.layer_norm("pre_layrnorm", x, _CLIP_EPS)]  # spelt so
    for layer in w.numbered("encoder.layers"):
        normed = layer.layer_norm("layer_norm1", x := states[-1], _CLIP_EPS)
        q, k, v = ragged.project(layer / "self_attn", ("q_proj", "k_proj", "v_proj"), normed)
        x = ops.residual(x, layer.linear("self_attn.out_proj", ragged.attention(q, k, v, heads)))
        hidden = layer.linear("mlp.fc1", layer.layer_norm("layer_norm2", x, _CLIP_EPS))
        states.append(ops.residual(x, layer.linear("mlp.fc2", activation(hidden))))
    pooled = w.layer_norm("post_layernorm", states[-1].narrow(1, 0, 1), _CLIP_EPS)
    return states[-2], weights.linear("visual_projection", pooled)


def dinov2(w: Weights, patches: Tensor, positions: Tensor, heads: int) -> list[Tensor]:
    """Each layer's tokens after the final norm. `positions` are resized to the picture's grid."""
    x = w.linear("embeddings.patch_embeddings.projection", patches)
    x = _after_class(w["embeddings.cls_token"], x) + positions
    states = []
    for layer in w.numbered("encoder.layer"):
        normed = layer.layer_norm("norm1", x, _DINO_EPS)
        q, k, v = ragged.project(layer / "attention.attention", ("query", "key", "value"), normed)
        attended = layer.linear("attention.output.dense", ragged.attention(q, k, v, heads))
        x = ops.residual(x, attended * layer["layer_scale1.lambda1"])
        hidden = ops.gelu(layer.linear("mlp.fc1", layer.layer_norm("norm2", x, _DINO_EPS)))
        x = ops.residual(x, layer.linear("mlp.fc2", hidden) * layer["layer_scale2.lambda1"])
        states.append(w.layer_norm("layernorm", x, _DINO_EPS))
    return states


def _after_class(token: Tensor, patches: Tensor) -> Tensor:
    return concat([token.reshape(1, 1, token.channels), patches], axis=1)
