"""Runs the tiny FLUX.2 klein through diffusers with regional prompts, as an attention mask.

python -m tests.reference.regions [--check]
"""

import diffusers
import numpy as np
import torch
import transformers

from tests.jobs.test_regions import KLEIN, KLEIN_SIZE, OUTPUTS, klein_owners
from tests.reference._options import only_checking, quieten
from tests.reference._outputs import save_and_compare
from tests.reference.flow import pipeline, qwen_tokenizer
from tests.support.flow_cases import SEED, Case


@torch.no_grad()
def main():
    check = only_checking(__doc__)
    quieten(diffusers, transformers)
    pipe = pipeline(Case("flux2-klein", {"keen": True}), {"qwen3": qwen_tokenizer()})
    pipe.set_progress_bar_config(disable=True)
    whole, *own = KLEIN
    prompts = [whole, *(f"{each}, {whole}" for each in own)]
    encoded = [pipe.encode_prompt(each, text_encoder_out_layers=(1, 2, 3)) for each in prompts]
    states, places = (torch.cat(parts, dim=1) for parts in zip(*encoded, strict=True))

    of_text = np.repeat(range(len(prompts)), encoded[0][0].shape[1])
    owners = np.concatenate([of_text, klein_owners().ravel()])
    visible = owners[:, None] == owners
    visible[len(of_text) :, len(of_text) :] = True

    pipe.encode_prompt = lambda **_: (states, places)
    image = pipe(
        prompt=whole,
        width=KLEIN_SIZE[0],
        height=KLEIN_SIZE[1],
        num_inference_steps=3,
        guidance_scale=1,
        generator=torch.Generator("cpu").manual_seed(SEED),
        attention_kwargs={"attention_mask": torch.from_numpy(visible)[None, None]},
    ).images[0]
    save_and_compare({"klein": np.asarray(image)}, OUTPUTS, check=check)


if __name__ == "__main__":
    main()
