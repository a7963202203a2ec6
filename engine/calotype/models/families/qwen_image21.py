"""Qwen-Image 2.1 and its Turbo. They edit references, and their pictures may be transparent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from calotype.graph.tensor import Tensor, placeholder
from calotype.graph.weights import Weights
from calotype.images.pixels import Size
from calotype.models import autoencoders, configs, names
from calotype.models.autoencoders import qwen
from calotype.models.base import Conditioning, Defaults, ExtraConditioning, Part, Role
from calotype.models.families import flow, qwen_model
from calotype.models.families.flow import Inputs, Signature
from calotype.models.families.flow_regions import apart, scope
from calotype.models.families.qwen_model import OWN_SCHEDULE, QwenModel
from calotype.models.family import Family, GgufRules, LoraRules, LoraSignature, PartRequirement
from calotype.models.sections import Section
from calotype.models.text import qwen3_parts
from calotype.models.text.flow_text import extended, hiding, text_key
from calotype.models.text.qwen_vl_encoder import QwenVlEncoder, QwenVlEncoderConfig, counting
from calotype.networks import qwen_image21
from calotype.networks.positions import Rotary, time_features
from calotype.networks.regions import RegionMask, mask_inputs, owners_at
from calotype.sampling import schedules
from calotype.system.arrays import Floats, Shape

NAME = "qwen-image-2.1"
TITLE = "Qwen-Image 2.1"
_BASE = Defaults(1024, steps=40, cfg=1.0, sampler="euler", schedule=OWN_SCHEDULE)
_TURBO = Defaults(1024, steps=8, cfg=1.0, sampler="euler", schedule=OWN_SCHEDULE)
_BASE_NAMES = r"base(?![a-z])|qwen.?image.?2.?1"
TURBO_SIGMAS = (1.0, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568)
TEXT_CONFIG = QwenVlEncoderConfig(
    system="Comprehend and analyze the provided prompt.",
    dropped=14,
    label=lambda number: f"{' ' * (number > 1)}<image{number}>",
    normed=False,
    keeps_pictures=False,  # the references' latents take their places
    empty=" ",
)

DIFFUSERS = names.within(
    "transformer_blocks.#.img_mlp.", "transformer_blocks.#.img_mlp.", {"gate_up": "gate_layer proj"}
)
_LORA_SIGNATURES = (
    LoraSignature(r"transformer_blocks_\d+_img_mlp_(?:gate_up|gate_layer|proj|out) ", unique=True),
    # FLUX.2 klein 9B has such layers too, but only in its first eight blocks.
    LoraSignature(r"transformer_blocks_(?:[89]|[1-3]\d)_attn_to_[qkv] 4096x4096$", unique=True),
)
_DELICATE = r"(img_in|txt_in|time_text_embed|modulation|norm_out|proj_out)\."


def recognise(section: Section) -> Part | None:
    if not section.has("txt_in.text_norm."):
        return None
    configs.require_values(section.path, section.config, TITLE, {"causal_condition": (True,)})
    tensors, stated = names.canonical(DIFFUSERS, section.tensors), section.pipeline
    is_turbo = bool(stated.get("sample_sigmas") or stated.get("is_distilled"))
    is_turbo |= "turbo" in flow.model_name(section)
    config = qwen_model.flow_config(section, Weights(tensors), distilled=is_turbo)
    variant, notices = ("Turbo", ()) if is_turbo else ("", flow.guessed_base(section, _BASE_NAMES))
    return Part("denoiser", section.path, tensors, config, NAME, variant, notices=notices)


def needs(parts: Mapping[Role, Part]) -> tuple[PartRequirement, ...]:
    latent, text = flow.input_widths(parts, "img_in", "txt_in.in_layer")
    encoder = qwen3_parts.need(text, qwen3_parts.FULL_DEPTH, kind=qwen3_parts.VL)
    vae = autoencoders.needs(QwenImage21.space, latent)
    return encoder, *qwen_model.tower_needs(encoder, parts), *vae


class QwenImage21(QwenModel):
    family = NAME
    space = qwen.LATENTS
    edits = references_apart = True
    transparent = True

    def set_up(self, parts: Mapping[Role, Part]) -> None:
        self._encoder = QwenVlEncoder(qwen3_parts.VL, parts, self.patches, TEXT_CONFIG)
        self.defaults = _TURBO if self.config.distilled else _BASE
        self.token_side = 1  # but its sizes go in steps of two cells all the same

    def seen_size(self, size: Size) -> Size:
        return self.reference_size(size)

    def sigmas(self, schedule: str, latent: Shape, steps: int) -> list[float]:
        if self.config.distilled and schedule == OWN_SCHEDULE:
            return schedules.fixed(TURBO_SIGMAS, self.levels(latent, steps), steps)
        return super().sigmas(schedule, latent, steps)

    def network(self, signature: Signature) -> Tensor:
        channels, tokens = signature.latent[0], self.token_count(signature.latent)
        prefixes = [self._prefix(scope(n), own) for n, own in enumerate(signature.alone)]
        keys = sum(prefix.rotary.cos.rows for prefix in prefixes) + tokens
        rotary = Rotary.inputs(tokens, qwen_image21.head_width(self.weights))
        if signature.runs:
            rotary = replace(rotary, mask=RegionMask.inputs(len(prefixes), tokens, keys))
        return qwen_image21.qwen_image21(
            self.weights,
            prefixes,
            placeholder("image", (1, tokens, channels)),
            placeholder("time", (1, self.time_width)),
            rotary,
            placeholder("key_bias", (keys,), fixed=True),
        )

    def _prefix(self, names: str, signature: Signature) -> qwen_image21.Prefix:
        def fixed(name: str, *shape: int) -> Tensor:
            return placeholder(names + name, shape, fixed=True)

        head, text_width = qwen_image21.head_width(self.weights), self.parts[qwen3_parts.VL].width
        before = signature.length + self.token_count(*signature.references)
        return qwen_image21.Prefix(
            fixed("text", 1, signature.length, text_width).split(_runs(signature), axis=1),
            [
                fixed(f"reference.{number}", 1, self.token_count(reference), signature.latent[0])
                for number, reference in enumerate(signature.references)
            ],
            [fixed(name, *bias.shape) for name, bias in self._causal_biases(signature).items()],
            fixed("prefix.time", 1, self.time_width),
            Rotary.inputs(before, head, prefix=f"{names}prefix."),
        )

    def regional_inputs(
        self, plain: Inputs, parts: Sequence[Inputs], signature: Signature, shares: Floats
    ) -> Inputs:
        owners = owners_at(shares, *self.token_grid(signature.latent))
        biases = [part["key_bias"][: -len(owners)] for part in parts]
        padding = np.pad(np.concatenate(biases), (0, len(owners)))
        of_prefixes = np.repeat(np.arange(len(parts)), list(map(len, biases)))
        is_text = np.arange(len(padding)) < len(of_prefixes)
        picture = slice(len(of_prefixes), None)
        mask = mask_inputs(np.concatenate([of_prefixes, owners]), is_text, padding, picture)
        # The picture's positions follow those of the longest prompt.
        longest = parts[int(np.argmax([(bias == 0).sum() for bias in biases]))]
        return apart(parts) | mask | {"cos": longest["cos"], "sin": longest["sin"]}

    def prompt_inputs(
        self, conditioning: Conditioning, index: int, signature: Signature, extra: ExtraConditioning
    ) -> Inputs:
        text, (first, *later) = conditioning[text_key(index)], _runs(signature)
        positions, reached = [counting(0, first)], first
        for reference, length in zip(signature.references, later, strict=True):
            positions.append(self.centred(reached, reference))
            reached += max(self.token_grid(reference))
            positions.append(counting(reached, length))
            reached += length
        padding, before = signature.length - text.shape[1], sum(map(len, positions))
        picture = self.centred(reached - padding, signature.latent)
        return {
            **self.rotary_inputs(picture),
            **self.rotary_inputs(*positions, prefix="prefix."),
            **{f"reference.{n}": self.tokens(each) for n, each in enumerate(extra.references)},
            **self._causal_biases(signature),
            "text": extended(text, signature.length),
            "prefix.time": time_features(0.0, self.time_width),
            "key_bias": np.pad(hiding(before - padding, before), (0, len(picture))),
        }

    def _causal_biases(self, signature: Signature) -> Inputs:
        """For the text after each reference, whose queries are only the last of its keys."""
        (keys, *later), biases = _runs(signature), {}
        heads = qwen_image21.head_count(self.weights)
        for number, (reference, run) in enumerate(zip(signature.references, later, strict=True)):
            keys += self.token_count(reference) + run
            biases[f"causal.{number}"] = np.tile(hiding(keys, keys + run - 1), (heads, 1))
        return biases


def _runs(signature: Signature) -> list[int]:
    """The lengths of the text before each reference, and of the padded text after the last."""
    *labels, _ = map(len, TEXT_CONFIG.runs("", len(signature.references)))
    lengths = [*labels, signature.length + TEXT_CONFIG.dropped - sum(labels)]
    lengths[0] -= TEXT_CONFIG.dropped
    return lengths


FAMILY = Family(
    name=NAME,
    title=TITLE,
    recognise=recognise,
    needs=needs,
    build=QwenImage21.build,
    lora=LoraRules(TITLE, partial(names.aliases, DIFFUSERS), _LORA_SIGNATURES),
    gguf=GgufRules("qwen_image", _DELICATE, metadata=flow.distilled_metadata),
)
