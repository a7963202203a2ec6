"""The tensors that the flow models' files hold: name -> shape. The defaults are the real sizes."""

from collections.abc import Mapping

from calotype.arrays import Shape

Layout = dict[str, Shape]

#: The width of the sinusoids that carry a time step.
TIME = 256


def flux1(
    *,
    guidance: bool = False,
    width: int = 3072,
    head: int = 128,
    doubles: int = 19,
    singles: int = 38,
    text: int = 4096,
    pooled: int = 768,
) -> Layout:
    """FLUX.1 schnell, or with `guidance` dev, under BFL's names."""
    embedders = {"time_in": TIME, "vector_in": pooled} | ({"guidance_in": TIME} if guidance else {})
    layers = _flux_layers(width, doubles, singles, text, 64, embedders, hidden=4 * width, gates=1)
    for stream in ("img", "txt"):
        layers |= _blocks("double_blocks", doubles, {f"{stream}_mod.lin": (6 * width, width)})
    layers |= _blocks("single_blocks", singles, {"modulation.lin": (3 * width, width)})
    return _weights(layers) | _biases(layers) | _flux_norms(head, doubles, singles)


def flux2_klein(
    *, width: int = 3072, head: int = 128, doubles: int = 5, singles: int = 20, text: int = 7680
) -> Layout:
    """klein 4B under BFL's names. The 9B has width 4096, 8 and 24 blocks and text 12288."""
    embedders = {"time_in": TIME}
    layers = _flux_layers(width, doubles, singles, text, 128, embedders, hidden=3 * width, gates=2)
    layers["double_stream_modulation_img.lin"] = (6 * width, width)
    layers["double_stream_modulation_txt.lin"] = (6 * width, width)
    layers["single_stream_modulation.lin"] = (3 * width, width)
    return _weights(layers) | _flux_norms(head, doubles, singles)


def z_image(
    *, width: int = 3840, head: int = 128, layers: int = 30, refiners: int = 2, text: int = 2560
) -> Layout:
    """Z-Image, Turbo or base, under ComfyUI's names."""
    hidden, condition = width * 8 // 3, min(width, TIME)
    block: Layout = {
        "attention.qkv": (3 * width, width),
        "attention.out": (width, width),
        "attention.q_norm": (head,),
        "attention.k_norm": (head,),
        "feed_forward.w1": (hidden, width),
        "feed_forward.w2": (width, hidden),
        "feed_forward.w3": (hidden, width),
        **{f"{name}_norm{side}": (width,) for name in ("attention", "ffn") for side in (1, 2)},
    }
    modulation = {"adaLN_modulation.0": (4 * width, condition)}
    biased: Layout = {
        "x_embedder": (width, 64),
        "cap_embedder.1": (width, text),
        "t_embedder.mlp.0": (1024, TIME),
        "t_embedder.mlp.2": (condition, 1024),
        "final_layer.adaLN_modulation.1": (width, condition),
        "final_layer.linear": (64, width),
        **_blocks("noise_refiner", refiners, modulation),
        **_blocks("layers", layers, modulation),
    }
    plain: Layout = {
        "cap_embedder.0": (text,),
        **_blocks("context_refiner", refiners, block),
        **_blocks("noise_refiner", refiners, block),
        **_blocks("layers", layers, block),
    }
    padding: Layout = {"x_pad_token": (1, width), "cap_pad_token": (1, width)}
    return _weights(plain | biased) | _biases(biased) | padding


def t5(*, width: int = 4096, hidden: int = 10240, heads: int = 64, layers: int = 24) -> Layout:
    """The encoder of T5-XXL 1.1, under transformers' names."""
    block: Layout = {
        **{f"layer.0.SelfAttention.{name}": (width, width) for name in "qkvo"},
        "layer.0.layer_norm": (width,),
        "layer.1.DenseReluDense.wi_0": (hidden, width),
        "layer.1.DenseReluDense.wi_1": (hidden, width),
        "layer.1.DenseReluDense.wo": (width, hidden),
        "layer.1.layer_norm": (width,),
    }
    others: Layout = {
        "shared": (32128, width),
        "encoder.block.0.layer.0.SelfAttention.relative_attention_bias": (32, heads),
        "encoder.final_layer_norm": (width,),
    }
    return _weights(others | _blocks("encoder.block", layers, block))


def qwen3(
    *,
    width: int = 2560,
    hidden: int = 9728,
    head: int = 128,
    heads: int = 32,
    key_heads: int = 8,
    layers: int = 36,
) -> Layout:
    """Qwen3-4B under transformers' names. The 8B has width 4096 and hidden 12288."""
    block: Layout = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * head, width),
        "self_attn.k_proj": (key_heads * head, width),
        "self_attn.v_proj": (key_heads * head, width),
        "self_attn.o_proj": (width, heads * head),
        "self_attn.q_norm": (head,),
        "self_attn.k_norm": (head,),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    others: Layout = {"model.embed_tokens": (151936, width), "model.norm": (width,)}
    return _weights(others | _blocks("model.layers", layers, block))


def _flux_layers(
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
    layers: Layout = {
        "img_in": (width, patch),
        "txt_in": (width, text),
        "final_layer.adaLN_modulation.1": (2 * width, width),
        "final_layer.linear": (patch, width),
    }
    for name, inputs in embedders.items():
        layers |= {f"{name}.in_layer": (width, inputs), f"{name}.out_layer": (width, width)}
    for stream in ("img", "txt"):
        double = {
            f"{stream}_attn.qkv": (3 * width, width),
            f"{stream}_attn.proj": (width, width),
            f"{stream}_mlp.0": (gates * hidden, width),
            f"{stream}_mlp.2": (width, hidden),
        }
        layers |= _blocks("double_blocks", doubles, double)
    single = {"linear1": (3 * width + gates * hidden, width), "linear2": (width, width + hidden)}
    return layers | _blocks("single_blocks", singles, single)


def _flux_norms(head: int, doubles: int, singles: int) -> Layout:
    norms = {"norm.query_norm.scale": (head,), "norm.key_norm.scale": (head,)}
    streams = {f"{stream}_attn.{name}": (head,) for stream in ("img", "txt") for name in norms}
    return _blocks("double_blocks", doubles, streams) | _blocks("single_blocks", singles, norms)


def _blocks(name: str, count: int, block: Mapping[str, Shape]) -> Layout:
    return {f"{name}.{n}.{layer}": shape for n in range(count) for layer, shape in block.items()}


def _weights(layers: Layout) -> Layout:
    return {f"{name}.weight": shape for name, shape in layers.items()}


def _biases(layers: Layout) -> Layout:
    return {f"{name}.bias": shape[:1] for name, shape in layers.items()}
