"""Names for networks that Calotype does not run, so that a refusal can say what a file is."""

from calotype.models.sections import Section

# The first row whose prefixes all occur wins. These are tested before any family, because most
# of them share their block names with one.
_SIGNATURES = (
    ("an AuraFlow model", ("register_tokens",)),
    ("a Stable Diffusion 3 model", ("joint_blocks.",)),
    ("a Stable Diffusion 3 model", ("pos_embed.proj.", "context_embedder.")),
    ("a Stable Cascade model", ("clip_txt_pooled_mapper.",)),
    ("a Stable Video Diffusion model", ("input_blocks.1.0.time_stack.",)),
    ("a Stable Video Diffusion model", ("down_blocks.0.resnets.0.temporal_res_block.",)),
    ("an AnimateDiff motion module", ("down_blocks.0.motion_modules.",)),
    ("a ModelScope video model", ("transformer_in.",)),
    ("a ModelScope video model", ("input_blocks.1.0.temopral_conv.",)),  # spelt so
    ("a Kolors model", ("encoder_hid_proj.weight", "add_embedding.")),
    ("a Chroma model", ("distilled_guidance_layer.",)),
    ("a HunyuanVideo or HunyuanImage model", ("txt_in.individual_token_refiner.",)),
    ("a HunyuanVideo or HunyuanImage model", ("context_embedder.token_refiner.",)),
    ("a Hunyuan-DiT model", ("text_embedding_padding",)),
    ("a Lumina 2 model", ("time_caption_embed.",)),
    ("a Wan video model", ("head.modulation",)),
    ("a Wan video model", ("condition_embedder.", "patch_embedding.")),
    ("a HiDream model", ("double_stream_blocks.", "caption_projection.")),
    ("an LTX-Video model", ("patchify_proj.",)),
    ("an LTX-Video model", ("proj_in.", "scale_shift_table")),
    ("a PixArt or Sana model", ("caption_projection.", "scale_shift_table")),
    ("a PixArt or Sana model", ("t_block.", "y_embedder.")),
    ("an Ideogram 4 model", ("llm_cond_proj.", "embed_image_indicator.")),
    ("a MOSS-Image model", ("layers.0.proj.ffn_up_gate.",)),
    ("an ERNIE-Image model", ("layers.0.adaLN_sa_ln.",)),
    ("a vector-quantised autoencoder", ("quantize.embedding.",)),
)


def foreign_name(section: Section) -> str | None:
    found = (title for title, prefixes in _SIGNATURES if all(map(section.has, prefixes)))
    return next(found, None)
