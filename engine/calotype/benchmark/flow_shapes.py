"""The tensors of the flow families' transformers. Defaults are the published sizes."""

from collections.abc import Mapping

from calotype.benchmark.shapes import TIME, TensorShapes, as_biases, as_weights, prefixed, repeated
from calotype.models.families.anima import ADAPTER
from calotype.models.families.flux3_klein import STACKS, STAGES, STREAMS
from calotype.models.families.krea2 import TEXT_CONFIG
from calotype.models.families.qwen_model import TIME_EMBEDDER
from calotype.networks import krea2


def _flux_linears(
    width: int,
    doubles: int,
    singles: int,
    text: int,
    patch: int,
    embedders: Mapping[str, int],
    *,
    hidden: int,
    gates: int,
) -> TensorShapes:
    """The shape of each linear layer, by its name without `.weight`."""
    found: TensorShapes = {
        "img_in": (width, patch),
        "txt_in": (width, text),
        "final_layer.adaLN_modulation.1": (2 * width, width),
        "final_layer.linear": (patch, width),
    }
    for name, inputs in embedders.items():
        found |= {f"{name}.in_layer": (width, inputs), f"{name}.out_layer": (width, width)}
    for stream in ("img", "txt"):
        block: TensorShapes = {
            f"{stream}_attn.qkv": (3 * width, width),
            f"{stream}_attn.proj": (width, width),
            f"{stream}_mlp.0": (gates * hidden, width),
            f"{stream}_mlp.2": (width, hidden),
        }
        found |= repeated("double_blocks", doubles, block)
    block = {"linear1": (3 * width + gates * hidden, width), "linear2": (width, width + hidden)}
    return found | repeated("single_blocks", singles, block)


def _flux_norms(head: int, doubles: int, singles: int) -> TensorShapes:
    block: TensorShapes = {"norm.query_norm.scale": (head,), "norm.key_norm.scale": (head,)}
    streams = prefixed("img_attn.", block) | prefixed("txt_attn.", block)
    return repeated("double_blocks", doubles, streams) | repeated("single_blocks", singles, block)


def flux1_shapes(
    *,
    guidance: bool = False,
    fill: bool = False,
    width: int = 3072,
    head: int = 128,
    doubles: int = 19,
    singles: int = 38,
    text: int = 4096,
    pooled: int = 768,
) -> TensorShapes:
    """schnell, or with `guidance` dev, and with `fill` too Fill, under BFL's names."""
    embedders = {"time_in": TIME, "vector_in": pooled}
    embedders |= {"guidance_in": TIME} if guidance else {}
    layers = _flux_linears(width, doubles, singles, text, 64, embedders, hidden=4 * width, gates=1)
    layers["img_in"] = width, 384 if fill else 64
    for name in ("img_mod.lin", "txt_mod.lin"):
        layers |= repeated("double_blocks", doubles, {name: (6 * width, width)})
    layers |= repeated("single_blocks", singles, {"modulation.lin": (3 * width, width)})
    norms = _flux_norms(head, doubles, singles)
    return as_weights(layers) | as_biases(layers) | norms


def flux2_klein_shapes(
    *, width: int = 3072, head: int = 128, doubles: int = 5, singles: int = 20, text: int = 7680
) -> TensorShapes:
    """The 4B under BFL's names. The 9B has width 4096, 8 and 24 blocks and text 12288."""
    embedders = {"time_in": TIME}
    layers = _flux_linears(width, doubles, singles, text, 128, embedders, hidden=3 * width, gates=2)
    layers["double_stream_modulation_img.lin"] = (6 * width, width)
    layers["double_stream_modulation_txt.lin"] = (6 * width, width)
    layers["single_stream_modulation.lin"] = (3 * width, width)
    return as_weights(layers) | _flux_norms(head, doubles, singles)


def flux2_dev_shapes(
    *, width: int = 6144, head: int = 128, doubles: int = 8, singles: int = 48, text: int = 15360
) -> TensorShapes:
    found = flux2_klein_shapes(width=width, head=head, doubles=doubles, singles=singles, text=text)
    embedder: TensorShapes = {
        "guidance_in.in_layer": (width, TIME),
        "guidance_in.out_layer": (width, width),
    }
    return found | as_weights(embedder)


def flux3_klein_shapes(
    *,
    distilled: bool = True,
    width: int = 3072,
    head: int = 128,
    early: int = 5,
    singles: int = 28,
    text: int = 20480,
) -> TensorShapes:
    """Under BFL's names."""
    layers: TensorShapes = {
        "txt_in": (width, text),
        "emb_in.image": (width, 128),
        "emb_in.image_cond": (width, 128),
        "final_layer.image.adaLN_modulation.1": (2 * width, width),
        "final_layer.image.linear": (128, width),
    }
    for name in ("time_in", "ref_time_in")[: 1 + distilled]:
        layers |= {f"{name}.in_layer": (width, TIME), f"{name}.out_layer": (width, width)}
    for stage in STAGES:
        layers |= {f"{stage}_stream_modulations.{s}.lin": (3 * width, width) for s in STREAMS}
    block: TensorShapes = dict.fromkeys(("q_proj", "k_proj", "v_proj", "attn_out"), (width, width))
    block = as_weights(block | {"mlp_in": (6 * width, width), "mlp_out": (width, 3 * width)})
    block |= {"norm.query_norm.scale": (head,), "norm.key_norm.scale": (head,)}
    found = as_weights(layers)
    for stack in STACKS:
        found |= repeated(stack, singles if stack == "single_blocks" else early, block)
    return found


def z_image_shapes(
    *, width: int = 3840, head: int = 128, layers: int = 30, refiners: int = 2, text: int = 2560
) -> TensorShapes:
    """Turbo or base, under ComfyUI's names."""
    hidden, condition = width * 8 // 3, min(width, TIME)
    block: TensorShapes = {
        "attention.qkv": (3 * width, width),
        "attention.out": (width, width),
        "attention.q_norm": (head,),
        "attention.k_norm": (head,),
        "feed_forward.w1": (hidden, width),
        "feed_forward.w2": (width, hidden),
        "feed_forward.w3": (hidden, width),
        **{f"{name}_norm{side}": (width,) for name in ("attention", "ffn") for side in (1, 2)},
    }
    modulation: TensorShapes = {"adaLN_modulation.0": (4 * width, condition)}
    biased: TensorShapes = {
        "x_embedder": (width, 64),
        "cap_embedder.1": (width, text),
        "t_embedder.mlp.0": (1024, TIME),
        "t_embedder.mlp.2": (condition, 1024),
        "final_layer.adaLN_modulation.1": (width, condition),
        "final_layer.linear": (64, width),
        **repeated("noise_refiner", refiners, modulation),
        **repeated("layers", layers, modulation),
    }
    plain: TensorShapes = {
        "cap_embedder.0": (text,),
        **repeated("context_refiner", refiners, block),
        **repeated("noise_refiner", refiners, block),
        **repeated("layers", layers, block),
    }
    padding: TensorShapes = {"x_pad_token": (1, width), "cap_pad_token": (1, width)}
    return as_weights(plain | biased) | as_biases(biased) | padding


def qwen_image_shapes(
    *, width: int = 3072, head: int = 128, blocks: int = 60, text: int = 3584
) -> TensorShapes:
    """Under diffusers' names, which its single files have too."""
    projections = [form.format(letter) for form in ("to_{}", "add_{}_proj") for letter in "qkv"]
    projections += ["to_out.0", "to_add_out"]
    block: TensorShapes = {f"attn.{name}": (width, width) for name in projections}
    for stream in ("img", "txt"):
        block[f"{stream}_mod.1"] = (6 * width, width)
        block[f"{stream}_mlp.net.0.proj"] = (4 * width, width)
        block[f"{stream}_mlp.net.2"] = (width, 4 * width)
    biased: TensorShapes = {
        "img_in": (width, 64),
        "txt_in": (width, text),
        f"{TIME_EMBEDDER}.linear_1": (width, TIME),
        f"{TIME_EMBEDDER}.linear_2": (width, width),
        "norm_out.linear": (2 * width, width),
        "proj_out": (64, width),
        **repeated("transformer_blocks", blocks, block),
    }
    heads: TensorShapes = {
        f"attn.norm_{name}": (head,) for name in ("q", "k", "added_q", "added_k")
    }
    norms = repeated("transformer_blocks", blocks, heads) | {"txt_norm": (text,)}
    return as_weights(biased | norms) | as_biases(biased)


def qwen_image21_shapes(
    *, width: int = 4096, head: int = 128, blocks: int = 32, text: int = 4096
) -> TensorShapes:
    """Under ComfyUI's names."""
    block: TensorShapes = {f"attn.to_{name}": (width, width) for name in ("q", "k", "v", "out.0")}
    block |= {"attn.norm_q": (head,), "attn.norm_k": (head,)}
    block |= {"img_mlp.gate_up": (6 * width, width), "img_mlp.out": (width, 3 * width)}
    others: TensorShapes = {
        "img_in": (width, 64),
        "txt_in.text_norm": (text,),
        "txt_in.in_layer": (width, text),
        "txt_in.out_layer": (width, width),
        f"{TIME_EMBEDDER}.linear_1": (width, TIME),
        f"{TIME_EMBEDDER}.linear_2": (width, width),
        "modulation.1": (4 * width, width),
        "norm_out.linear": (width, width),
        "proj_out": (64, width),
    }
    return as_weights(others | repeated("transformer_blocks", blocks, block))


def krea2_shapes(
    *,
    width: int = 6144,
    hidden: int = 16384,
    head: int = 128,
    blocks: int = 28,
    text: int = 2560,
    text_hidden: int = 6912,
    text_blocks: int = 2,
) -> TensorShapes:
    """Turbo or Raw, under its makers' names."""

    def block(width: int, keys: int, hidden: int) -> TensorShapes:
        layers: TensorShapes = {f"attn.{name}": (width, width) for name in ("wq", "wo", "gate")}
        layers |= {"attn.wk": (keys, width), "attn.wv": (keys, width), "mlp.down": (width, hidden)}
        layers |= {"mlp.gate": (hidden, width), "mlp.up": (hidden, width)}
        norms: TensorShapes = {
            "attn.qknorm.qnorm.scale": (head,),
            "attn.qknorm.knorm.scale": (head,),
        }
        return as_weights(layers) | norms | {f"{n}norm.scale": (width,) for n in ("pre", "post")}

    biased: TensorShapes = {
        "first": (width, 64),
        "tmlp.0": (width, TIME),
        "tmlp.2": (width, width),
        "tproj.1": (6 * width, width),
        "txtmlp.1": (width, text),
        "txtmlp.3": (width, width),
        "last.linear": (64, width),
    }
    main = block(width, width // 4, hidden) | {"mod.lin": (6 * width,)}
    return {
        **as_weights(biased),
        **as_biases(biased),
        **repeated("blocks", blocks, main),
        **repeated("txtfusion.layerwise_blocks", text_blocks, block(text, text, text_hidden)),
        **repeated("txtfusion.refiner_blocks", text_blocks, block(text, text, text_hidden)),
        krea2.PROJECTOR: (1, len(TEXT_CONFIG.depths)),
        "txtmlp.0.scale": (text,),
        "last.norm.scale": (width,),
        "last.modulation.lin": (2, width),
    }


def anima_shapes(
    *,
    width: int = 2048,
    head: int = 128,
    blocks: int = 28,
    rank: int = 256,
    text: int = 1024,
    text_head: int = 64,
    text_blocks: int = 6,
) -> TensorShapes:
    """The 2B under its maker's names. The 2.9B has 40 blocks."""

    def attention(width: int, source: int, head: int, output: str) -> TensorShapes:
        layers: TensorShapes = {"q_proj": (width, width), output: (width, width)}
        layers |= {"k_proj": (width, source), "v_proj": (width, source)}
        return layers | {"q_norm": (head,), "k_norm": (head,)}

    block: TensorShapes = {"mlp.layer1": (4 * width, width), "mlp.layer2": (width, 4 * width)}
    adapter_mlp: TensorShapes = {"mlp.0": (4 * text, text), "mlp.2": (text, 4 * text)}
    adapter_block = dict(adapter_mlp)
    for name in ("self_attn", "cross_attn", "mlp"):
        block[f"adaln_modulation_{name}.1"] = (rank, width)
        block[f"adaln_modulation_{name}.2"] = (3 * width, rank)
        adapter_block[f"norm_{name}"] = (text,)
    for name, source in (("self_attn.", width), ("cross_attn.", text)):
        block |= prefixed(name, attention(width, source, head, "output_proj"))
        adapter_block |= prefixed(name, attention(text, text, text_head, "o_proj"))
    biased = repeated(f"{ADAPTER}blocks", text_blocks, adapter_mlp)
    biased[f"{ADAPTER}out_proj"] = (text, text)
    layers: TensorShapes = {
        "x_embedder.proj.1": (width, 68),
        "t_embedder.1.linear_1": (width, width),
        "t_embedder.1.linear_2": (3 * width, width),
        "t_embedding_norm": (width,),
        "final_layer.adaln_modulation.1": (rank, width),
        "final_layer.adaln_modulation.2": (2 * width, rank),
        "final_layer.linear": (64, width),
        f"{ADAPTER}embed": (32128, text),
        f"{ADAPTER}norm": (text,),
        **repeated("blocks", blocks, block),
        **repeated(f"{ADAPTER}blocks", text_blocks, adapter_block),
    }
    return prefixed("net.", as_weights(layers | biased) | as_biases(biased))
