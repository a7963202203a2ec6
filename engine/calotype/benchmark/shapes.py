"""The names and shapes of the tensors in a file, and those of Stable Diffusion's files.

Benchmarks and tests fill them at random. Defaults are the published sizes.
"""

from collections.abc import Callable, Mapping, Sequence

from calotype.system.arrays import Shape

TensorShapes = dict[str, Shape]
Files = Mapping[str, Callable[[], TensorShapes]]  # by file name

#: The width of the sinusoids that carry a time step.
TIME = 256
_VOCABULARY = 49408
_POSITIONS = 77


def prefixed(prefix: str, layout: TensorShapes) -> TensorShapes:
    return {prefix + name: shape for name, shape in layout.items()}


def repeated(name: str, count: int, block: TensorShapes) -> TensorShapes:
    return {f"{name}.{n}.{layer}": shape for n in range(count) for layer, shape in block.items()}


def as_weights(layers: TensorShapes) -> TensorShapes:
    return {f"{name}.weight": shape for name, shape in layers.items()}


def as_biases(layers: TensorShapes) -> TensorShapes:
    return {f"{name}.bias": shape[:1] for name, shape in layers.items()}


def biased(name: str, *shape: int) -> TensorShapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def flux1_vae_shapes(widths: Sequence[int] = (128, 256, 512, 512), blocks: int = 2) -> TensorShapes:
    return vae_shapes(widths, blocks, latent=16, quant_convs=False)


def flux2_vae_shapes(
    widths: Sequence[int] = (128, 256, 512, 512),
    blocks: int = 2,
    decoder_widths: Sequence[int] | None = None,
) -> TensorShapes:
    statistics: TensorShapes = {"bn.running_mean": (128,), "bn.running_var": (128,)}
    return vae_shapes(widths, blocks, latent=32, decoder_widths=decoder_widths) | statistics


def unet_shapes(
    widths: Sequence[int] = (320, 640, 1280, 1280),
    depths: Sequence[int] = (1, 1, 1, 0),
    blocks: int = 2,
    *,
    context: int = 768,
    linear: bool = False,
    vector: int = 0,
    inputs: int = 4,
) -> TensorShapes:
    """`depths` are the transformer blocks at each level; `linear` projections are SD2's."""
    width, time = widths[0], 4 * widths[0]
    layout = biased("time_embed.0", time, width) | biased("time_embed.2", time, time)
    if vector:
        layout |= biased("label_emb.0.0", time, vector) | biased("label_emb.0.2", time, time)

    def stage(name: str, before: int, after: int, depth: int) -> TensorShapes:
        attention = _transformer(after, context, depth, linear) if depth else {}
        residual = _unet_residual(before, after, time)
        return prefixed(f"{name}.0.", residual) | prefixed(f"{name}.1.", attention)

    layout |= biased("input_blocks.0.0", width, inputs, 3, 3)
    skips = [width]
    for level, (after, depth) in enumerate(zip(widths, depths, strict=True)):
        if level:
            layout |= biased(f"input_blocks.{len(skips)}.0.op", width, width, 3, 3)
            skips.append(width)
        for _ in range(blocks):
            layout |= stage(f"input_blocks.{len(skips)}", width, after, depth)
            skips.append(width := after)
    layout |= stage("middle_block", width, width, max(depths[-1], 1))
    layout |= prefixed("middle_block.2.", _unet_residual(width, width, time))
    for number, skip in enumerate(reversed(skips)):
        level, index = len(widths) - 1 - number // (blocks + 1), number % (blocks + 1)
        name = f"output_blocks.{number}"
        layout |= stage(name, width + skip, widths[level], depths[level])
        width = widths[level]
        if level and index == blocks:
            layout |= biased(f"{name}.{2 if depths[level] else 1}.conv", width, width, 3, 3)
    return layout | biased("out.0", width) | biased("out.2", 4, width, 3, 3)


def vae_shapes(
    widths: Sequence[int] = (128, 256, 512, 512),
    blocks: int = 2,
    *,
    latent: int = 4,
    quant_convs: bool = True,
    decoder_widths: Sequence[int] | None = None,
) -> TensorShapes:
    encoder = _vae_half(3, 2 * latent, "down", list(enumerate(widths)), blocks)
    rising = list(enumerate(decoder_widths or widths))[::-1]
    decoder = _vae_half(latent, 3, "up", rising, blocks + 1)
    layout = prefixed("encoder.", encoder) | prefixed("decoder.", decoder)
    if quant_convs:
        layout |= biased("quant_conv", 2 * latent, 2 * latent, 1, 1)
        layout |= biased("post_quant_conv", latent, latent, 1, 1)
    return layout


def clip_shapes(width: int = 768, layers: int = 12) -> TensorShapes:
    """In transformers' names."""
    layer = biased("layer_norm1", width) | biased("layer_norm2", width)
    layer |= biased("mlp.fc1", 4 * width, width) | biased("mlp.fc2", width, 4 * width)
    for name in ("q", "k", "v", "out"):
        layer |= biased(f"self_attn.{name}_proj", width, width)
    layout = biased("final_layer_norm", width)
    layout["embeddings.token_embedding.weight"] = (_VOCABULARY, width)
    layout["embeddings.position_embedding.weight"] = (_POSITIONS, width)
    return prefixed("text_model.", layout | repeated("encoder.layers", layers, layer))


def open_clip_shapes(width: int = 1280, layers: int = 32) -> TensorShapes:
    layer = biased("ln_1", width) | biased("ln_2", width) | biased("attn.out_proj", width, width)
    layer |= {"attn.in_proj_weight": (3 * width, width), "attn.in_proj_bias": (3 * width,)}
    layer |= biased("mlp.c_fc", 4 * width, width) | biased("mlp.c_proj", width, 4 * width)
    layout = biased("ln_final", width)
    layout["token_embedding.weight"] = (_VOCABULARY, width)
    layout["positional_embedding"] = (_POSITIONS, width)
    layout["text_projection"] = (width, width)
    return layout | repeated("transformer.resblocks", layers, layer)


def _unet_residual(before: int, after: int, time: int) -> TensorShapes:
    return (
        biased("in_layers.0", before)
        | biased("in_layers.2", after, before, 3, 3)
        | biased("emb_layers.1", after, time)
        | biased("out_layers.0", after)
        | biased("out_layers.3", after, after, 3, 3)
        | (biased("skip_connection", after, before, 1, 1) if before != after else {})
    )


def _transformer(width: int, context: int, depth: int, linear: bool) -> TensorShapes:
    block = biased("ff.net.0.proj", 8 * width, width) | biased("ff.net.2", width, 4 * width)
    block |= biased("norm1", width) | biased("norm2", width) | biased("norm3", width)
    for name, source in (("attn1", width), ("attn2", context)):
        block[f"{name}.to_q.weight"] = (width, width)
        block[f"{name}.to_k.weight"] = block[f"{name}.to_v.weight"] = (width, source)
        block |= biased(f"{name}.to_out.0", width, width)
    projection = (width, width) if linear else (width, width, 1, 1)
    layout = (
        biased("norm", width) | biased("proj_in", *projection) | biased("proj_out", *projection)
    )
    return layout | repeated("transformer_blocks", depth, block)


def _vae_half(
    inputs: int, outputs: int, way: str, levels: list[tuple[int, int]], blocks: int
) -> TensorShapes:
    width, deepest = levels[0][1], max(levels)[1]
    layout = biased("conv_in", width, inputs, 3, 3) | biased("mid.attn_1.norm", deepest)
    for name in ("q", "k", "v", "proj_out"):
        layout |= biased(f"mid.attn_1.{name}", deepest, deepest, 1, 1)
    for name in ("mid.block_1.", "mid.block_2."):
        layout |= prefixed(name, _vae_residual(deepest, deepest))
    for level, after in levels:
        for number in range(blocks):
            layout |= prefixed(f"{way}.{level}.block.{number}.", _vae_residual(width, after))
            width = after
        if level != levels[-1][0]:
            layout |= biased(f"{way}.{level}.{way}sample.conv", width, width, 3, 3)
    return layout | biased("norm_out", width) | biased("conv_out", outputs, width, 3, 3)


def _vae_residual(before: int, after: int) -> TensorShapes:
    return (
        biased("norm1", before)
        | biased("conv1", after, before, 3, 3)
        | biased("norm2", after)
        | biased("conv2", after, after, 3, 3)
        | (biased("nin_shortcut", after, before, 1, 1) if before != after else {})
    )


def sd1_shapes() -> TensorShapes:
    return (
        prefixed("model.diffusion_model.", unet_shapes())
        | prefixed("first_stage_model.", vae_shapes())
        | prefixed("cond_stage_model.transformer.", clip_shapes())
    )


def sdxl_shapes() -> TensorShapes:
    denoiser = unet_shapes((320, 640, 1280), (0, 2, 10), context=2048, linear=True, vector=2816)
    return (
        prefixed("model.diffusion_model.", denoiser)
        | prefixed("first_stage_model.", vae_shapes())
        | prefixed("conditioner.embedders.0.transformer.", clip_shapes())
        | prefixed("conditioner.embedders.1.model.", open_clip_shapes())
    )
