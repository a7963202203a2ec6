"""A whole family in one file, with a text encoder and a VAE of its own kinds."""

from functools import partial

import numpy as np

from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.graph.weights import Weights
from calotype.models import autoencoders, names
from calotype.models.base import Defaults, Part, TextStage
from calotype.models.families import flow
from calotype.models.family import (
    Family,
    GgufRules,
    LoraRules,
    LoraSignature,
    PartKind,
    PartRequirement,
)

WIDTH = 64
OTHER_NAMES = {"toy.mix": ("plaything.stir",)}
LATENTS = autoencoders.LatentSpace(
    "toy", "the toy VAE", vae_kind="toy", preview_rows=((1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0))
)
FILES = {
    "toy.gguf": lambda: {
        "toy.in.weight": (WIDTH, 32),
        "toy.mix.weight": (WIDTH, WIDTH),
        "toy.out.weight": (32, WIDTH),
    },
    "letters.safetensors": lambda: {"letters.weight": (WIDTH, 256)},
    "toy-vae.safetensors": lambda: {"decoder.toy.weight": (3, 8), "encoder.toy.weight": (8, 3)},
}


class ToyCodec(autoencoders.Codec):
    def decode(self, weights, latent):
        return ops.tanh(weights.linear("decoder.toy", latent))

    def encode(self, weights, pixels):
        return weights.linear("encoder.toy", pixels)

    def magnification(self, weights):
        return 1


class Toy(flow.FlowModel):
    family = "toy"
    time_layer = "toy.mix"
    space = LATENTS
    defaults = Defaults(64, steps=2, cfg=1.0, sampler="euler", schedule="simple")

    def usual_shift(self, latent, steps):
        return 2.0

    def text_stage(self, prompts, like):
        """It counts each letter."""
        weights = Weights(self.parts["letters"].tensors)
        graph = Graph(
            "letters", {"text": weights.linear("letters", placeholder("counts", (1, 256)))}
        )
        counts = [np.bincount(list(prompt.encode()), minlength=256) for prompt in prompts]

        def encode(run):
            states = (run(graph, {"counts": each[None].astype("f4")})["text"] for each in counts)
            return {str(index): state for index, state in enumerate(states)}

        return TextStage((graph,), tuple(map(len, prompts)), (1,) * len(prompts), prompts, encode)

    def network(self, signature):
        w, image = (
            self.weights / "toy",
            placeholder("image", (1, flow.patch_count(signature.latent), 32)),
        )
        x = (
            w.linear("in", image)
            + placeholder("text", (1, WIDTH))
            + placeholder("time", (1, WIDTH))
        )
        return w.linear("out", ops.silu(w.linear("mix", x)))

    def prompt_inputs(self, conditioning, index, signature, extra):
        return {"text": conditioning[str(index)]}


def recogniser(prefix, role, config, **facts):
    def recognise(section):
        return (
            Part(role, section.path, section.tensors, config, **facts)
            if section.has(prefix)
            else None
        )

    return recognise


def needs(parts):
    description = "the letter counter"
    text = PartRequirement(
        role="letters", kind="letters", width=WIDTH, description=description, usual_names="letters"
    )
    return text, *autoencoders.needs(LATENTS, 8)


PART_KINDS = (
    PartKind(
        name="letters",
        recognise=recogniser(
            "letters.", "letters", None, width=WIDTH, kind="letters", title="letter counter"
        ),
    ),
    PartKind(
        name="toy",
        recognise=recogniser("decoder.toy.", "vae", ToyCodec(), width=8, kind="toy", title="VAE"),
    ),
)
FAMILY = Family(
    name="toy",
    title="Toy",
    recognise=recogniser("toy.", "denoiser", flow.FlowConfig((), 1.0, None), family="toy"),
    needs=needs,
    build=Toy.build,
    lora=LoraRules("Toy", partial(names.aliases, OTHER_NAMES), (LoraSignature("plaything_"),)),
    gguf=GgufRules("toy", delicate=r"toy\.out\."),
)
