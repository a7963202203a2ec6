"""FLUX.3 klein, distilled and base. It edits pictures that are given as references."""

from collections.abc import Iterator, Mapping

from calotype.formats.tensors import Parameter
from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders
from calotype.models.base import Conditioning, Defaults, ExtraConditioning, Part, Role
from calotype.models.families import flow, flux_blocks
from calotype.models.families.flow import FlowModel, Inputs, Signature
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.names import SWAPPED, Alias, Table, aliases, canonical, within
from calotype.models.sections import Section
from calotype.models.text import qwen3_encoder, qwen3_parts, qwen_tokenizer
from calotype.models.text.flow_text import text_key
from calotype.networks import flux3
from calotype.networks.positions import grid, time_features
from calotype.system.arrays import Floats, Shape

NAME = "flux3-klein"
_DISTILLED = Defaults(1024, steps=16, cfg=1.0, sampler="euler", schedule="simple")
_BASE = Defaults(1024, steps=50, cfg=3.5, sampler="euler", schedule="simple")
_SHIFT = 6.93
TEXT_CONFIG = qwen3_encoder.Qwen3EncoderConfig(
    depths=tuple(range(4, 33, 4)),
    template=qwen_tokenizer.chat,
    padding=qwen3_encoder.Padding(least=80, step=80, position=1),
)
STREAMS = ("txt", "image", "image_cond")
STAGES = ("early", "single")
_UNUSED = ("repa_projectors.", ".comfy_attention.")  # a loss of training; ComfyUI's own settings

#: Each stack of blocks, with its name in diffusers.
STACKS = {
    "txt_mode_blocks": "txt_mode_blocks",
    "content_mode_blocks.image": "mode_blocks.image",
    "content_mode_blocks.image_cond": "mode_blocks.image_cond",
    "single_blocks": "single_transformer_blocks",
}
_BLOCK = {
    "qkv": "attn.to_q attn.to_k attn.to_v",
    "attn_out": "attn.to_out.0",
    "norm.query_norm.scale": "attn.norm_q.weight",
    "norm.key_norm.scale": "attn.norm_k.weight",
    "mlp_in": "ff.linear_in",
    "mlp_out": "ff.linear_out",
}
#: Only ComfyUI's int8 file has q, k and v fused as the network has.
BFL: Table = {
    f"{stack}.#.qkv": tuple(f"{stack}.#.{letter}_proj" for letter in "qkv") for stack in STACKS
}
DIFFUSERS: Table = {
    "txt_in": ("context_embedder",),
    "emb_in.image": ("x_embedders.image",),
    "emb_in.image_cond": ("x_embedders.image_cond",),
    "final_layer.image.adaLN_modulation.1": (SWAPPED,),
    "final_layer.image.linear": ("proj_out",),
    **flux_blocks.embedder("time_in", "timestep_embedder"),
    **flux_blocks.embedder("ref_time_in", "target_timestep_embedder"),
    **{
        f"{stage}_stream_modulations.{stream}.lin": (f"{stage}_stream_modulations.{stream}.linear",)
        for stage in STAGES
        for stream in STREAMS
    },
    **{
        layer: names
        for ours, theirs in STACKS.items()
        for layer, names in within(f"{ours}.#.", f"{theirs}.#.", _BLOCK).items()
    },
}
_LORA_SIGNATURES = (
    LoraSignature(
        r"(?:txt_|content_)?mode_blocks_|(?:early|single)_stream_modulations_", unique=True
    ),
    LoraSignature(r"single_blocks_\d+_(?:[qkv]_proj|qkv|attn_out|mlp_in|mlp_out) ", unique=True),
    LoraSignature(
        r"single_transformer_blocks_\d+_(?:attn_to_out_0|ff_linear_(?:in|out)) ", unique=True
    ),
)
_DELICATE = r"(emb_in|txt_in|(ref_)?time_in|final_layer|\w+_stream_modulations)\."


def recognise(section: Section) -> Part | None:
    if not section.has("txt_mode_blocks."):
        return None
    used = {n: t for n, t in section.tensors.items() if not any(word in n for word in _UNUSED)}
    tensors = canonical(BFL, canonical(DIFFUSERS, used))
    distilled = any(name.startswith("ref_time_in.") for name in tensors)
    head = flux3.head_width(Weights(tensors))
    config = flow.flow_config(section, head, (32, 32, 32, 32), 10_000.0, distilled=distilled)
    variant = "distilled" if distilled else "base"
    return Part("denoiser", section.path, tensors, config, NAME, variant)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    patch, text = flow.input_widths(parts, "emb_in.image", "txt_in")
    return (
        qwen3_parts.need(
            text // len(TEXT_CONFIG.depths), max(TEXT_CONFIG.depths), kind=qwen3_parts.VL
        ),
        *autoencoders.needs(Flux3Klein.space, patch // 4),
    )


class Flux3Klein(FlowModel):
    family = NAME
    space = autoencoders.FLUX2_LATENTS
    edits = references_apart = True
    reference_name = "<ref_image_{index}>"
    lone_reference_side = 2048

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        encoder, patch = parts[qwen3_parts.VL], self.patches.get(qwen3_parts.VL)
        self.qwen3 = qwen3_encoder.Qwen3Encoder(encoder, patch, TEXT_CONFIG)
        self._text_width = len(TEXT_CONFIG.depths) * encoder.width
        self.defaults = _DISTILLED if self.config.distilled else _BASE

    def usual_shift(self, latent: Shape, steps: int) -> float:
        return _SHIFT

    def network(self, signature: Signature) -> Tensor:
        channels, height, width = signature.latent
        seen = self.token_count(*signature.references)
        time_shape = (1, self.time_width)
        times = flux3.Times(
            placeholder("time", time_shape),
            placeholder("zero_time", time_shape, fixed=True),
            placeholder("next_time", time_shape) if self.config.distilled else None,
        )
        return flux3.flux3(
            self.weights,
            placeholder("image", (1, height * width, channels)),
            placeholder("text", (1, signature.length, self._text_width), fixed=True),
            placeholder("references", (1, seen, channels), fixed=True) if seen else None,
            times,
            self.rotary(signature, height * width + seen, flux3.head_width(self.weights)),
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        pictures = [
            grid(0, range(height), range(width), -number) * (1, 0.5, 0.5, 1)
            for number, (_, height, width) in enumerate((signature.latent, *signature.references))
        ]
        inputs = self.rotary_inputs(grid(0, 0, 0, range(signature.length)), *pictures)
        inputs["text"] = conditioning[text_key(index)]
        inputs["zero_time"] = time_features(0, self.time_width)
        if extra.references:
            inputs["references"] = self.tokens(*extra.references)
        return inputs

    def step_inputs(self, latent: Floats, sigma: float, extra: ExtraConditioning) -> Inputs:
        inputs = super().step_inputs(latent, sigma, extra)
        if self.config.distilled:
            inputs["next_time"] = time_features(_next_level(sigma, extra), self.time_width)
        return inputs


def _next_level(sigma: float, extra: ExtraConditioning) -> float:
    """The distilled model gives its mean velocity over the way there."""
    return max((level for level in extra.sigmas if level < sigma), default=0.0)


def _aliases(tensors: Mapping[str, Parameter]) -> Iterator[Alias]:
    for table in (BFL, DIFFUSERS):
        yield from aliases(table, tensors)


FAMILY = Family(
    name=NAME,
    title="FLUX.3 klein",
    recognise=recognise,
    needs=needs,
    build=Flux3Klein.build,
    lora=LoraRules("FLUX.3 klein", _aliases, _LORA_SIGNATURES),
    gguf=GgufRules("flux3", _DELICATE, BFL),
)
