"""The options of `calotype generate`, each named after the field of Request that it sets."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any

from calotype.cli import values
from calotype.request import SAMPLERS, SCHEDULES, Request


def add_request_options(parser: ArgumentParser) -> None:
    def add(flag: str, metavar: str | None, summary: str, **how: Any) -> None:
        shown: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        group.add_argument(flag, help=summary, default=SUPPRESS, **(shown | how))

    parser.add_argument("prompt", metavar="PROMPT", help="what to draw, in quotes")

    group = parser.add_argument_group("model")
    add("--model", "FILE|FOLDER|NAME", "default: the built-in demo, which knows only landscapes")
    add("--part", "FILE", "a text encoder or VAE; may be repeated", action="append", dest="parts")
    lora = {"action": "append", "dest": "loras", "type": values.lora}
    add("--lora", "FILE[:STRENGTH]", "may be repeated; or write <lora:name:0.8> in PROMPT", **lora)
    add("--prediction", "epsilon|v", "override what the file says")
    add("--zero-terminal-snr", None, "override what the file says", action=BooleanOptionalAction)

    group = parser.add_argument_group("picture", "Defaults follow the model.")
    add("--negative", "TEXT", "what to avoid; needs --cfg above 1")
    add("--size", "WxH", "such as 768x512", type=values.size)
    add("--steps", "N", "denoising steps", type=values.whole)
    add("--cfg", "X", "how strongly to follow the prompt; 1 is off", type=values.number)
    add("--guidance", "X", "distilled guidance, for FLUX.1 dev", type=values.number)
    add("--sampler", "S", ", ".join(SAMPLERS))
    add("--schedule", "S", ", ".join(SCHEDULES))
    add("--seed", "N", "default: random; each further picture adds 1", type=values.seed)
    add("--rng", "cpu|cuda", "cpu (default) draws as diffusers and ComfyUI do, cuda as A1111")
    add("--count", "N", "how many pictures", type=values.whole)
    add("--clip-skip", "N", "2 uses CLIP's next-to-last layer", type=values.whole)
    add("--hires", "SCALE", "enlarge, then add detail in a second pass", type=values.number)
    add("--hires-strength", "X", "how much that pass redraws; default 0.5", type=values.number)
    add("--hires-steps", "N", "its --steps, before the strength is applied", type=values.whole)
    add("--fast-decode", None, "decode with the tiny autoencoder: quicker and less exact")

    group = parser.add_argument_group("starting from pictures")
    add("--image", "FILE", "the picture to redraw")
    add(
        "--strength",
        "X",
        "0 keeps, 1 replaces; default 0.75 (inpainting: 1)",
        type=values.number,
    )
    add("--mask", "FILE", "white is repainted, and black stays exact")
    references = {"action": "append", "dest": "references"}
    add("--reference", "FILE", "a picture for FLUX.2 klein to edit; may be repeated", **references)

    group = parser.add_argument_group("device and memory")
    add("--device", "auto|cpu|gpu|INDEX", "see `calotype devices`", type=values.device)
    add("--kernels", "auto|matrix|portable", "portable does without the GPU's matrix units")
    add("--memory", "SIZE", "the most device memory to use, such as 4GiB", type=values.byte_count)
    add("--max-buffer", "SIZE", "the largest single buffer", type=values.byte_count)
    add("--vae-tiling", "auto|on|off", "auto tiles when memory is short; the picture is the same")
    add("--text-on-cpu", None, "run the text encoder on the CPU")
    add("--vae-on-cpu", None, "run the VAE on the CPU")


def read_request(args: Namespace) -> Request:
    names = (field.name for field in fields(Request))
    return Request(**{name: getattr(args, name) for name in names if name in args})
