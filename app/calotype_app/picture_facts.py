"""A picture's settings as lines for people to read."""

from contextlib import suppress
from typing import NamedTuple

from calotype import InputError
from calotype.provenance import Resource, Settings
from calotype.request import OPTIONS
from calotype_app.differences import option_label, value_text


class Fact(NamedTuple):
    text: str
    options: tuple[str, ...] = ()  # the fields of Request that reusing it sets


_PLAIN = {
    "Seed": "seed",
    "Size": "size",
    "Steps": "steps",
    "CFG": "cfg",
    "Guidance": "guidance",
    "Sampler": "sampler",
    "Schedule": "schedule",
    "Clip skip": "clip_skip",
}
_HIRES = ("hires", "hires_strength", "hires_steps")
_TOLD_OTHERWISE = {"prompt", "negative", "old_prompt_rules", "strength", *_HIRES, *_PLAIN.values()}


def facts_of(settings: Settings | None) -> dict[str, Fact]:
    """By label. What the picture does not say is left out."""
    if settings is None:
        return {}
    facts = {
        "Prompt": Fact(settings.prompt, ("prompt",)),
        "Negative prompt": Fact(settings.negative, ("negative",)),
        "Model": Fact(settings.model.name if settings.model else "", ("model", "parts")),
        "LoRAs": Fact(", ".join(map(_with_strength, settings.loras)), ("loras",)),
    }
    for label, name in _PLAIN.items():
        if (value := getattr(settings, name)) is not None:
            facts[label] = Fact(value_text(name, value), (name,))
    if settings.hires:
        facts["High resolution"] = Fact(f"{settings.hires:g}×", _HIRES)
    if settings.strength is not None:
        facts["Strength"] = Fact(f"{settings.strength:g}")
    parts = filter(None, [settings.vae, *settings.parts])
    facts["Parts"] = Fact(", ".join(part.name for part in parts))
    facts["Upscaler"] = Fact(settings.upscaler.name if settings.upscaler else "")
    facts |= _further_options(settings)
    if settings.request is None:
        facts |= {key: Fact(text) for key, text in settings.others.items() if key not in facts}
    return {label: fact for label, fact in facts.items() if fact.text}


def changes(before: Settings | None, after: Settings | None) -> dict[str, tuple[str, str]]:
    old, new, absent = facts_of(before), facts_of(after), Fact("–")
    labels = new | old if "Steps" in new else new  # a plain upscaling has no settings to compare
    pairs = {key: (old.get(key, absent).text, new.get(key, absent).text) for key in labels}
    return {label: pair for label, pair in pairs.items() if pair[0] != pair[1]}


def _with_strength(lora: Resource) -> str:
    return lora.name if lora.strength is None else f"{lora.name} {lora.strength:g}"


def _further_options(settings: Settings) -> dict[str, Fact]:
    """Any other option of Calotype's own that is not at its default."""
    facts = {}
    for name, option in OPTIONS.items():
        if name in _TOLD_OTHERWISE or option.file:
            continue
        with suppress(InputError):  # anyone can write a picture's record
            given = (settings.request or {}).get(name)
            if given is not None and (value := option.checked(given)) != option.default:
                label = option_label(name)
                stands_alone = option.group in ("model", "picture") or name == "fix_faces"
                fact = Fact(value_text(name, value), (name,) if stands_alone else ())
                facts[label[0].upper() + label[1:]] = fact
    return facts
