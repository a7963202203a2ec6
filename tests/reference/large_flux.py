"""Runs the tiny FLUX.2 dev and FLUX.1 Fill through diffusers' own pipelines.

python -m tests.reference.large_flux [--check]
"""

import lzma
from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from diffusers.pipelines.flux import pipeline_flux_fill
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.models import BPE

from calotype.benchmark.flow_shapes import flux2_dev_shapes
from calotype.models import names
from calotype.models.families import flux2_dev
from calotype.models.text import byte_pairs, mistral
from calotype.system.files import asset
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.reference.flow import clip_tokenizer
from tests.support import large_flux
from tests.support.flow_cases import SEED, picture
from tests.support.large_flux import CASES, OUTPUTS, SIZE, STEPS

# What Mistral Small's chat template makes of these two turns.
CHAT = (
    "<s>[SYSTEM_PROMPT]{{ messages[0].content[0].text }}[/SYSTEM_PROMPT]"
    "[INST]{{ messages[1].content[0].text }}[/INST]"
)
CONTROL_TOKENS = {"<s>": 1, "[INST]": 3, "[/INST]": 4, "<pad>": 11}
CONTROL_TOKENS |= {"[SYSTEM_PROMPT]": 17, "[/SYSTEM_PROMPT]": 18}


def tekken():
    """Every way to cut a token in two is a merge, as when transformers converts it."""
    text = lzma.decompress(asset("tokenizers", "tekken-tokens.txt.xz").read_bytes()).decode()
    ids = {token: number for number, token in enumerate(text.splitlines(), 1000)}
    halves = ((token[:cut], token[cut:]) for token in ids for cut in range(1, len(token)))
    merges = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    tokenizer = Tokenizer(BPE(ids | CONTROL_TOKENS, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = byte_pairs.word_splitter(mistral._WORDS)
    tokenizer.add_special_tokens(list(CONTROL_TOKENS))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", padding_side="left", chat_template=CHAT
    )


def dev_pipeline():
    folder = large_flux.dev_folder()
    vision = {"model_type": "pixtral", "hidden_size": 8, "num_hidden_layers": 0}
    vision |= {"num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.Mistral3Config(
        vision_config=vision, text_config=dict(large_flux.MISTRAL_CONFIG)
    )
    encoder = transformers.Mistral3ForConditionalGeneration(config).eval()
    encoder.model.language_model.load_state_dict(
        {n.removeprefix("model."): torch.tensor(t) for n, t in large_flux.encoder().items()}
    )
    return diffusers.Flux2Pipeline(
        diffusers.FlowMatchEulerDiscreteScheduler.from_pretrained(folder / "scheduler"),
        diffusers.AutoencoderKLFlux2.from_pretrained(folder / "vae"),
        encoder,
        tekken(),
        diffusers.Flux2Transformer2DModel.from_pretrained(folder / "transformer"),
    )


def fill_pipeline():
    folder = large_flux.fill_folder()
    return diffusers.FluxFillPipeline(
        diffusers.FlowMatchEulerDiscreteScheduler.from_pretrained(folder / "scheduler"),
        diffusers.AutoencoderKL.from_pretrained(folder / "vae"),
        transformers.CLIPTextModel.from_pretrained(folder / "text_encoder"),
        clip_tokenizer(),
        transformers.T5EncoderModel.from_pretrained(folder / "text_encoder_2"),
        transformers.AutoTokenizer.from_pretrained("google/flan-t5-base"),
        diffusers.FluxTransformer2DModel.from_pretrained(folder / "transformer"),
    )


def generate(case, pipe):
    """What a case leaves open is left to diffusers, so the defaults are compared too."""
    given = {"guidance_scale": case.guidance, "strength": case.strength}
    if case.family == "fill":
        given["image"] = Image.fromarray(picture(*SIZE))
        given["mask_image"] = Image.fromarray(large_flux.mask())
    else:
        given["image"] = [Image.fromarray(picture(*size)) for size in case.references] or None
        given["text_encoder_out_layers"] = (1, 2, 3)
    if case.lora:
        pipe.load_lora_weights({n: torch.tensor(t) for n, t in large_flux.dev_lora().items()})
    pipe.set_progress_bar_config(disable=True)
    (image,) = pipe(
        prompt=case.prompt,
        width=SIZE[0],
        height=SIZE[1],
        num_inference_steps=STEPS,
        generator=torch.Generator("cpu").manual_seed(SEED),
        **{name: value for name, value in given.items() if value is not None},
    ).images
    if case.lora:
        pipe.unload_lora_weights()
    return np.asarray(image)[large_flux.mask() > 0] if case.family == "fill" else np.asarray(image)


def check_shapes():
    """diffusers' defaults are the published FLUX.2 dev."""
    with torch.device("meta"):
        theirs = diffusers.Flux2Transformer2DModel().state_dict()
    shaped = {name: np.broadcast_to(0, shape) for name, shape in flux2_dev_shapes().items()}
    ours = {
        alias.name: (alias.stop - alias.start, *shaped[alias.target].shape[1:])
        for alias in names.aliases(flux2_dev.DIFFUSERS, shaped)
    }
    assert ours == {name: tuple(tensor.shape) for name, tensor in theirs.items()}


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)

    check_shapes()
    pipes = {"dev": dev_pipeline(), "fill": fill_pipeline()}

    def mean_latent(encoded, generator):  # Fill's pipeline would draw one
        return encoded.latent_dist.mode()

    with mock.patch.object(pipeline_flux_fill, "retrieve_latents", mean_latent):
        outputs = {name: generate(case, pipes[case.family]) for name, case in CASES.items()}
    save_and_compare(outputs, OUTPUTS, check=check)


if __name__ == "__main__":
    main()
