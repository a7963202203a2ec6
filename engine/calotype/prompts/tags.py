"""`<lora:name:0.8>` in a prompt."""

import math
import re
from dataclasses import dataclass

from calotype.errors import InputError
from calotype.prompts.syntax import check_length

_TAG = re.compile(r"<(?:lora|lyco):([^<>]*+)>", re.IGNORECASE)


@dataclass(frozen=True)
class LoraTag:
    name: str
    strength: float = 1.0  # on the denoiser
    text_strength: float | None = None  # on the text encoders, where it differs


def extract_lora_tags(prompt: str) -> tuple[str, tuple[LoraTag, ...]]:
    """The prompt without its tags, and the tags in order."""
    check_length(prompt)
    tags = tuple(_read(match) for match in _TAG.finditer(prompt))
    return (_TAG.sub("", prompt).strip() if tags else prompt), tags


def _read(match: re.Match[str]) -> LoraTag:
    """As in A1111, two strengths are the text encoder's and then the denoiser's."""
    name, *fields = (field.strip() for field in match[1].split(":"))
    problem = InputError(
        f"Cannot read {match[0][:200]} in the prompt. "
        "Write <lora:name>, <lora:name:0.8> or <lora:name:te=0.5:unet=0.8>."
    )
    strengths = {}
    for position, field in enumerate(filter(None, fields)):
        key, _, number = field.rpartition("=")
        key = key.strip() or {0: "te", 1: "unet"}.get(position, "")
        try:
            strengths[key] = float(number)
        except ValueError:
            raise problem from None
        if key not in ("te", "unet") or not math.isfinite(strengths[key]):
            raise problem
    if not name:
        raise problem
    text = strengths.get("te", 1.0)
    denoiser = strengths.get("unet", text)
    return LoraTag(name, denoiser, None if text == denoiser else text)
