"""Runs the tiny Qwen-Image and Qwen-Image 2.1 models through diffusers' own pipelines.

python -m tests.reference.qwen [--check]
"""

import re

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders import single_file_utils
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from tests.reference import flow
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.reference.tiny_families import assert_converts
from tests.support import qwen_models
from tests.support.flow_cases import SEED
from tests.support.qwen_models import CASES, NEW, OUTPUTS, REFERENCE_SIDE, SEEN_SIDE

PICTURE = "<|image_pad|>"
flow.CONTROL_TOKENS |= {"<|vision_start|>": 151652, "<|vision_end|>": 151653, PICTURE: 151655}
pipeline_qwenimage_edit_plus.VAE_IMAGE_SIZE = REFERENCE_SIDE**2
pipeline_qwenimage_edit_plus.CONDITION_IMAGE_SIZE = SEEN_SIDE**2


class Processor:
    """Joins the tokenizer and the image processor. transformers' own class needs torchvision."""

    def __init__(self, family, tokenizer):
        halves = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        self.tokenizer = tokenizer
        self._images = Qwen2VLImageProcessorPil(**(halves if family == NEW else {}))

    def apply_chat_template(self, messages, **_):
        (message,) = messages
        turn = f"<|im_start|>{message['role']}\n{message['content'][0]['text']}<|im_end|>\n"
        return [self.tokenizer.encode(turn)]

    def __call__(self, text, images=None, **_):
        seen = self._images(images, return_tensors="pt") if images else {}
        counts = (int(grid.prod()) // 4 for grid in seen.get("image_grid_thw", ()))
        text = re.sub(re.escape(PICTURE), lambda _: PICTURE * next(counts), *text)
        return transformers.BatchFeature({**self.tokenizer([text], return_tensors="pt"), **seen})


def pipeline(case, tokenizer):
    folder = qwen_models.folder(case.family, **case.options)

    def load(kind, name):
        return kind.from_pretrained(folder / name)

    parts = {"scheduler": load(diffusers.FlowMatchEulerDiscreteScheduler, "scheduler")}
    if case.family == NEW:
        parts |= {
            "vae": load(diffusers.AutoencoderKLQwenImage21, "vae"),
            "text_encoder": load(transformers.Qwen3VLForConditionalGeneration, "text_encoder"),
            "transformer": load(diffusers.QwenImage21Transformer2DModel, "transformer"),
            "sample_sigmas": diffusers.DiffusionPipeline.load_config(folder).get("sample_sigmas"),
        }
        assert_converts(
            single_file_utils.convert_qwen_image21_transformer_checkpoint_to_diffusers,
            qwen_models.denoiser(NEW, loud=case.options.get("loud", False)),
            parts["transformer"],
        )
        return diffusers.QwenImage21Pipeline(**parts, processor=Processor(NEW, tokenizer))
    parts |= {
        "vae": load(diffusers.AutoencoderKLQwenImage, "vae"),
        "text_encoder": load(transformers.Qwen2_5_VLForConditionalGeneration, "text_encoder"),
        "transformer": load(diffusers.QwenImageTransformer2DModel, "transformer"),
        "tokenizer": tokenizer,
    }
    if case.references:
        processor = Processor(case.family, tokenizer)
        return diffusers.QwenImageEditPlusPipeline(**parts, processor=processor)
    return diffusers.QwenImagePipeline(**parts)


def generate(case, tokenizer):
    """The picture, and the first prompt's tokens and last hidden states."""
    pipe, peaks, ids, states = pipeline(case, tokenizer), {}, [], []
    loud = [pipe.transformer, pipe.text_encoder.model.language_model]
    loud += [pipe.text_encoder.model.visual] * bool(case.references)
    for network in loud:
        flow.watch(network, peaks)
    for half in (pipe.vae.encoder, pipe.vae.decoder) if case.family == NEW else ():
        half.mid_block.register_forward_hook(lambda at, _, x: peaks.update({at: x.abs().max()}))

    def before_encoding(encoder, arguments, named):
        # The 1.x pipelines do not pass this on. Without it transformers 5 numbers a picture's
        # tokens like text, where transformers 4 and the makers give them rows and columns.
        named["mm_token_type_ids"] = (named["input_ids"] == flow.CONTROL_TOKENS[PICTURE]).int()
        ids.append(named["input_ids"][0].numpy())

    pipe.text_encoder.register_forward_pre_hook(before_encoding, with_kwargs=True)
    pipe.text_encoder.register_forward_hook(lambda _, __, out: states.append(out.hidden_states[-1]))
    pipe.set_progress_bar_config(disable=True)
    job = {
        "prompt": case.prompt,
        "negative_prompt": case.negative or " ",  # as its makers have it
        "true_cfg_scale": case.cfg,
        "width": case.size[0],
        "height": case.size[1],
        "num_inference_steps": case.steps,
        "generator": torch.Generator("cpu").manual_seed(SEED),
    }
    job |= {"image": qwen_models.references(case)} if case.references else {}
    job |= {"output_resolution": REFERENCE_SIDE} if case.family == NEW else {}
    (image,) = pipe(**job).images
    assert not case.options.get("loud") or min(peaks.values()) > 1e6, peaks.values()
    return np.asarray(image), ids[0], states[0][0].numpy()


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    tokenizer, outputs = flow.qwen_tokenizer(), {}
    for name, case in CASES.items():
        outputs[name], outputs[f"{name}/ids"], states = generate(case, tokenizer)
        if len(case.references) > 1:
            outputs[f"{name}/states"] = states
    save_and_compare(outputs, OUTPUTS, check=check)


if __name__ == "__main__":
    main()
