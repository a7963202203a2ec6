"""What FLUX.2 klein and dev share: their names, steps and way of editing pictures."""

from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Conditioning, ExtraConditioning
from calotype.models.families import flow, flux_blocks
from calotype.models.families.flow import FlowConfig, FlowModel, Inputs, Signature
from calotype.models.sections import Section
from calotype.models.text.flow_text import text_key
from calotype.networks import flux, flux2
from calotype.networks.positions import Rotary, grid, time_features
from calotype.system.arrays import Shape

GUIDANCE = "guidance_in.in_layer.weight"
#: By the width of the text's encoding, whether it is dev's.
_PUBLISHED_TEXTS = {7680: False, 12288: False, 15360: True}
#: Each reference picture lies this much further along the first position axis.
_REFERENCE_SPACING = 10

DIFFUSERS: names.Table = {
    **flux_blocks.DIFFUSERS,
    **flux_blocks.embedder("time_in", "time_guidance_embed.timestep_embedder"),
    **flux_blocks.embedder("guidance_in", "time_guidance_embed.guidance_embedder"),
    "double_stream_modulation_img.lin": ("double_stream_modulation_img.linear",),
    "double_stream_modulation_txt.lin": ("double_stream_modulation_txt.linear",),
    "single_stream_modulation.lin": ("single_stream_modulation.linear",),
    **flux_blocks.double(
        {
            "img_mlp.0": "ff.linear_in",
            "img_mlp.2": "ff.linear_out",
            "txt_mlp.0": "ff_context.linear_in",
            "txt_mlp.2": "ff_context.linear_out",
        }
    ),
    **flux_blocks.single({"linear1": "attn.to_qkv_mlp_proj", "linear2": "attn.to_out"}),
}
OWN_LAYER = (
    r"(?:\w+_stream_modulation\w*|\w+_ff(?:_context)?_linear_\w+|\w+_to_qkv_mlp_proj"
    r"|single_transformer_blocks_\d+_attn_to_out)"
)


def is_dev(weights: Weights) -> bool:
    return _PUBLISHED_TEXTS.get(weights.shape("txt_in.weight")[-1], GUIDANCE in weights)


def flow_config(section: Section, weights: Weights, *, distilled: bool = False) -> FlowConfig:
    head = flux.head_width(weights)
    return flow.flow_config(section, head, (32, 32, 32, 32), 2000.0, distilled=distilled)


class Flux2Model(FlowModel):
    space = autoencoders.FLUX2_LATENTS
    edits = True

    def usual_shift(self, latent: Shape, steps: int) -> float:
        return flow.shift_by_steps(self.token_count(latent), steps)

    def network(self, signature: Signature) -> Tensor:
        length, latent, head = signature.length, signature.latent, flux.head_width(self.weights)
        tokens, seen = self.token_count(latent), self.token_count(*signature.references)
        time_shape, apart = (1, self.time_width), None
        if seen and self.references_apart:
            apart = flux2.Apart(
                placeholder("references", (1, seen, latent[0]), fixed=True),
                placeholder("zero_time", time_shape, fixed=True),
                Rotary.inputs(seen, head, prefix="reference_"),
            )
        joint = tokens if apart else tokens + seen
        text_width = self.weights.shape("txt_in.weight")[-1]
        return flux2.flux2(
            self.weights,
            placeholder("image", (1, joint, latent[0])),
            placeholder("text", (1, length, text_width), fixed=True),
            placeholder("time", time_shape),
            self.rotary(signature, joint, head, seen if apart else 0),
            tokens,
            apart,
            placeholder("guidance", time_shape, fixed=True) if self.defaults.guidance else None,
        )

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        image, *references = (
            grid(number * _REFERENCE_SPACING, range(height), range(width), 0)
            for number, (_, height, width) in enumerate((signature.latent, *signature.references))
        )
        text = grid(0, 0, 0, range(signature.length))
        inputs = {"text": conditioning[text_key(index)], **self.guidance_inputs(extra)}
        if not (references and self.references_apart):
            return inputs | self.rotary_inputs(text, image, *references)
        inputs["references"] = self.tokens(*extra.references)
        inputs["zero_time"] = time_features(0, self.time_width)
        inputs |= self.rotary_inputs(*references, prefix="reference_")
        return inputs | self.rotary_inputs(text, image)
