"""Runs the tiny FLUX.1, FLUX.2 klein and Z-Image models through diffusers' own pipelines.

python -m tests.reference.flow [--check]
"""

import gzip
import lzma

import diffusers
import numpy as np
import torch
import transformers
from diffusers.loaders import single_file_utils
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

from calotype.benchmark.flow_shapes import flux1_shapes, flux2_klein_shapes, z_image_shapes
from calotype.models import names
from calotype.models.text.clip_tokenizer import built_in
from calotype.system.files import asset
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.support import flow_models
from tests.support.flow_cases import CASES, OUTPUTS, PLAIN, PROMPT, SEED, picture

# What Qwen3's chat template makes of a single turn.
CHAT = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
CONTROL_TOKENS = {
    "<|endoftext|>": 151643,
    "<|im_start|>": 151644,
    "<|im_end|>": 151645,
    "<think>": 151667,
    "</think>": 151668,
}


def clip_tokenizer():
    text = gzip.decompress(asset("tokenizers", "clip", "merges.txt.gz").read_bytes()).decode()
    merges = [tuple(line.split(" ")) for line in text.splitlines()]
    return transformers.CLIPTokenizer(dict(built_in().vocabulary), merges, model_max_length=77)


def qwen_tokenizer():
    lines = lzma.decompress(asset("tokenizers", "qwen3-merges.txt.xz").read_bytes()).decode()
    merges = [tuple(line.split(" ")) for line in lines.splitlines()]
    tokens = sorted(ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    vocab = {token: number for number, token in enumerate(tokens)} | CONTROL_TOKENS
    tokenizer = transformers.Qwen2Tokenizer(vocab, merges, chat_template=CHAT)
    tokenizer.add_tokens(list(CONTROL_TOKENS))
    return tokenizer


def pipeline(case, tokenizers):
    options = dict(case.options)
    suffix = options.pop("suffix", "")
    folder = flow_models.folder(case.family, **options)

    def load(kind, name):
        return kind.from_pretrained(folder / name)

    scheduler = load(diffusers.FlowMatchEulerDiscreteScheduler, "scheduler")
    if case.family == "flux1":
        return (diffusers.FluxKontextPipeline if suffix else diffusers.FluxPipeline)(
            scheduler,
            load(diffusers.AutoencoderKL, "vae"),
            load(transformers.CLIPTextModel, "text_encoder"),
            tokenizers["clip"],
            load(transformers.T5EncoderModel, "text_encoder_2"),
            tokenizers["t5"],
            load(diffusers.FluxTransformer2DModel, "transformer"),
        )
    text = (load(transformers.Qwen3Model, "text_encoder"), tokenizers["qwen3"])
    if case.family == "z-image":
        transformer = load(diffusers.ZImageTransformer2DModel, "transformer")
        vae = load(diffusers.AutoencoderKL, "vae")
        return diffusers.ZImagePipeline(scheduler, vae, *text, transformer)
    transformer = load(diffusers.Flux2Transformer2DModel, "transformer")
    vae = load(diffusers.AutoencoderKLFlux2, "vae")
    distilled = not case.options.get("base")
    kind = diffusers.Flux2KleinKVPipeline if suffix else diffusers.Flux2KleinPipeline
    return kind(scheduler, vae, *text, transformer, distilled)


def arguments(case):
    if case.family == "flux1":
        length = 512 if case.options.get("base") else 256
        given = {"guidance_scale": case.guidance or 0, "max_sequence_length": length}
        for size in case.references:  # Kontext would bring both pictures to a megapixel
            given |= {"image": Image.fromarray(picture(*size)), "_auto_resize": False}
            given["max_area"] = case.size[0] * case.size[1]
        return given
    if case.family == "z-image":  # whose guidance counts from the prompt, not from the negative
        return {"guidance_scale": case.cfg - 1, "negative_prompt": case.negative}
    images = [Image.fromarray(picture(*size)) for size in case.references] or None
    guided = {} if "suffix" in case.options else {"guidance_scale": case.cfg}
    return guided | {"image": images, "text_encoder_out_layers": (1, 2, 3)}


def watch(network, peaks):
    def note(layer, inputs, output):
        peaks[network] = max(peaks.get(network, 0), output.abs().max().item())

    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(note)


def generate(case, tokenizers):
    pipe, peaks = pipeline(case, tokenizers), {}
    pipe.set_progress_bar_config(disable=True)
    watch(pipe.transformer, peaks)
    watch(getattr(pipe, "text_encoder_2", pipe.text_encoder), peaks)
    image = pipe(
        prompt=case.prompt,
        width=case.size[0],
        height=case.size[1],
        num_inference_steps=case.steps,
        generator=torch.Generator("cpu").manual_seed(SEED),
        **arguments(case),
    ).images[0]
    assert not case.options.get("loud") or min(peaks.values()) > 1e6, peaks.values()
    return np.asarray(image)


def deep_qwen3(tokenizer):
    """klein's own depths, from an encoder of 36 layers with another rotary base."""
    config = flow_models.QWEN3_CONFIG | {"num_hidden_layers": 36, "rope_theta": 5e6}
    encoder = transformers.Qwen3Model(transformers.AutoConfig.for_model(**config)).eval()
    tensors = flow_models.qwen3(layers=36)
    encoder.load_state_dict({n.removeprefix("model."): torch.tensor(t) for n, t in tensors.items()})
    states = diffusers.Flux2KleinPipeline._get_qwen3_prompt_embeds(encoder, tokenizer, PROMPT)
    return states[0, ::8].numpy()


def check_names():
    """Our tables put every row where diffusers' own converters put it."""
    blocks = {"doubles": 1, "singles": 1}
    layouts = {
        "flux1": ("flux", flux1_shapes(guidance=True, **blocks)),
        "flux2-klein": ("flux2", flux2_klein_shapes(**blocks)),
        "z-image": ("z_image", z_image_shapes(layers=1, refiners=1)),
    }
    for family, (model, layout) in layouts.items():
        labels = {
            name: np.arange(shape[0]) + number * 10**6
            for number, (name, shape) in enumerate(layout.items())
        }
        convert = getattr(single_file_utils, f"convert_{model}_transformer_checkpoint_to_diffusers")
        theirs = convert({name: torch.tensor(rows) for name, rows in labels.items()})
        shaped = {name: np.broadcast_to(0, shape) for name, shape in layout.items()}
        ours = {}
        for alias in names.aliases(flow_models.DIFFUSERS[family], shaped):
            rows = labels[alias.target][alias.start : alias.stop]
            ours[alias.name] = np.roll(rows, alias.swapped * len(rows) // 2).tolist()
        assert ours == {name: rows.tolist() for name, rows in theirs.items()}, family


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)

    check_names()
    tokenizers = {
        "clip": clip_tokenizer(),
        "t5": transformers.AutoTokenizer.from_pretrained("google/flan-t5-base"),
        "qwen3": qwen_tokenizer(),
    }
    pictures = {name: generate(case, tokenizers) for name, case in (CASES | PLAIN).items()}
    states = deep_qwen3(tokenizers["qwen3"])
    save_and_compare(pictures | {"deep_qwen3": states}, OUTPUTS, check=check)


if __name__ == "__main__":
    main()
