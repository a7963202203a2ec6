"""Greedy decoding by transformers, on seeded Qwen3 and Qwen3-VL and on a trained SmolLM2.

python -m tests.reference.writing [--check]

SmolLM2-135M-Instruct is a download of 270 MB. It is compared here, on the numpy path.
"""

from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from calotype.models.text.qwen3_parts import PLAIN, VL
from calotype.models.text.qwen_tokenizer import PICTURE
from calotype.models.text.writers import Writer, llama_in
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.support import language_models
from tests.support.language_models import OUTPUTS, RUNS, SIZES, TOKENS, TOWER, VOCABULARY

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM, IDEA = "You describe pictures.", "Describe a café by the sea at dusk, in great detail."


def seeded(kind):
    tensors = language_models.seeded(kind)
    text = {
        "vocab_size": len(tensors["model.embed_tokens.weight"]),
        "hidden_size": SIZES["width"],
        "intermediate_size": SIZES["hidden"],
        "num_hidden_layers": SIZES["layers"],
        "num_attention_heads": SIZES["heads"],
        "num_key_value_heads": SIZES["key_heads"],
        "head_dim": SIZES["head"],
        "rope_parameters": {"rope_type": "default", "rope_theta": language_models.ROPE_BASES[kind]},
    }
    if kind == PLAIN:
        model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**text))
        tensors = tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}
    else:
        text["rope_parameters"] |= {"mrope_section": [6, 5, 5], "mrope_interleaved": True}
        vision = {
            "depth": TOWER["blocks"],
            "hidden_size": TOWER["width"],
            "intermediate_size": TOWER["hidden"],
            "out_hidden_size": SIZES["width"],
            "num_position_embeddings": TOWER["side"] ** 2,
            "deepstack_visual_indexes": [0, 1, 2],
        }
        config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision)
        model = transformers.Qwen3VLForConditionalGeneration(config)
        model.lm_head = torch.nn.Linear(SIZES["width"], VOCABULARY, bias=False)
        tensors = {
            name.replace("model.", "model.language_model.").replace("visual.", "model.visual."): v
            for name, v in tensors.items()
        }
    model.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
    return model.eval()


def inputs_of(kind):
    if kind == PLAIN:
        return {"input_ids": torch.tensor(RUNS[kind])}
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    processor = Qwen2VLImageProcessorPil(patch_size=16, **halves)
    seen = processor(language_models.pictures(kind), return_tensors="pt")
    before, after = RUNS[kind]
    ids = torch.tensor([[*before, *[PICTURE] * (int(seen["image_grid_thw"].prod()) // 4), *after]])
    return {"input_ids": ids, "mm_token_type_ids": (ids == PICTURE).int(), **seen}


def greedy(model, inputs):
    """The tokens, and the logits that each was chosen from."""
    how = {"do_sample": False, "max_new_tokens": TOKENS, "eos_token_id": None}
    made = model.generate(**inputs, **how, output_logits=True, return_dict_in_generate=True)
    return made.sequences[0, -TOKENS:].numpy(), torch.cat(made.logits).numpy()


def compare_trained(paths=({"device": "cpu"},)):
    folder = snapshot_download(TRAINED, allow_patterns=["*.json", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": IDEA}]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected, _ = greedy(model, inputs)
    writer = Writer.of(llama_in(Path(folder)))
    runs = writer.runs(SYSTEM, IDEA, pictures=0)
    assert list(runs[0]) == inputs["input_ids"][0].tolist()
    for options in paths:
        assert language_models.greedy(options, writer.model, runs) == expected.tolist()
    assert writer.vocabulary.text(expected.tolist()) == tokenizer.decode(expected)
    print(f"{TRAINED}, {TOKENS} equal tokens: {tokenizer.decode(expected)}")


def main():
    check = only_checking(__doc__)
    quieten(transformers)
    outputs = {}
    for kind in (PLAIN, VL):
        tokens, logits = greedy(seeded(kind), inputs_of(kind))
        outputs |= {kind: tokens, f"{kind}.logits": logits[[0, -1]]}
        second, best = np.sort(logits)[:, -2:].T
        print(f"{kind}: {len(set(tokens))} different tokens, least lead {min(best - second):.4f}")
    save_and_compare(outputs, OUTPUTS, check=check)
    compare_trained()


if __name__ == "__main__":
    main()
