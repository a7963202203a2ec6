"""The engine's messages in the terms of a client's fields."""

import re

from calotype.errors import Message, OptionName, Remedy, Term, worded

_FIELDS = {
    "negative": "negative_prompt",
    "cfg": "cfg_scale",
    "sampler": "sampler_name",
    "schedule": "scheduler",
    "strength": "denoising_strength",
    "hires": "hr_scale",
    "hires_strength": "denoising_strength",
    "hires_steps": "hr_second_pass_steps",
    "hires_sampler": "hr_sampler_name",
    "hires_schedule": "hr_scheduler",
    "hires_cfg": "hr_cfg",
    "variation": "subseed",
    "seamless": "tiling",
    "fix_faces": "restore_faces",
    "scale": "upscaling_resize",
    "controls": "ControlNet",
}
_FOR_THE_OWNER = "That must be mended on the computer that runs Calotype."
_REMEDIES = {
    Remedy.CHOOSE_MODEL: "Choose one that /sdapi/v1/sd-models lists.",
    Remedy.GIVE_LORA: "Choose one that /sdapi/v1/loras lists.",
    Remedy.GIVE_IMAGE: "Send one with the request.",
    Remedy.EXPAND_WILDCARDS: "The server expands no wildcards.",
    Remedy.DOWNLOAD: "Download it on the computer that runs Calotype.",
}
_SUFFIX = r"\.(?:safetensors|sft|gguf|ckpt|pth?|bin|onnx|json|ya?ml|txt|png|jpe?g|webp)\b"
# By the text alone: asking the disk would tell a client which of the folders that it names exist.
_FOLDERS = re.compile(
    rf"""
    (?<![^\s'"(])
    (?: (?:[a-z]:|~)?[/\\]+ | [^\s'"(/\\:]+[/\\]+(?=[^,;:]*?{_SUFFIX}) )  # absolute or relative
    (?: (?:(?!{_SUFFIX}[ ,.:;)'"])[^/\\\n])+ (?<![\s'"(]) (?<![\s'"(][a-z]:) [/\\]+ )*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def in_client_terms(message: str) -> str:
    """Also without the folders of files, which are the owner's business."""
    parts = (_FOLDERS.sub("", p) if isinstance(p, str) else p for p in Message(message).parts)
    return worded(Message(*parts), _words_for)


def _words_for(term: Term) -> str:
    if isinstance(term, OptionName):
        return f"`{_FIELDS.get(term.name, term.name)}`"
    return _REMEDIES.get(term, _FOR_THE_OWNER)
