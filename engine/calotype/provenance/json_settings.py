"""Settings as one JSON table: InvokeAI's, Fooocus's, SwarmUI's, NovelAI's and some web sites'.

They differ mostly in spelling, so one reader serves them all, with keys in lower case and without
underscores or spaces.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from calotype.provenance.settings import (
    Resource,
    Settings,
    Source,
    listing,
    parsed,
    real,
    size,
    text,
    whole,
)

#: Keys that say nothing of the picture, or nothing that the others do not.
_HARMLESS = re.compile(
    r".*version|software|createdby|metadatascheme|date|.*time|aspectratio|sidelength|automaticvae"
    r"|images|imagecount|batchsize|quantity|workflow|workflowid|generationmode|performance|type"
    r"|full(negative)?prompt|refiner(method|switch)|disablepoi|(positive|negative)styleprompt"
)
_UNSET: tuple[object, ...] = (None, False, "", "None", "[]", "Automatic", "Default (model)", [], {})
_NOVELAI_FEATURES = re.compile(r"sm|smdyn|dynamicthresholding|skipcfgabovesigma|.*reference.*")


class _Table:
    def __init__(self, values: dict[str, Any]) -> None:
        self.rest = {_plain(key): (key, value) for key, value in values.items()}

    def take(self, *keys: str) -> Any:
        values = [self.rest.pop(key, ("", None))[1] for key in keys]
        return next((value for value in values if value is not None), None)


def read(values: object, source: Source = "other") -> Settings | None:
    if not isinstance(values, dict):
        return None
    values, source = _unwrapped(values, source)
    table = _Table(values)
    take = table.take
    prompt, steps = take("positiveprompt", "prompt"), whole(take("steps", "numinferencesteps"))
    if not isinstance(prompt, str) or (steps is None and "seed" not in table.rest):
        return None

    sampler = take("samplername", "ksamplername", "sampler")
    schedule = take("scheduler", "noiseschedule", "schedule")
    if sampler is None and source == "invokeai":
        sampler, schedule = schedule, None
    skip = whole(take("clipskip", "clipstopatlayer"))
    sides = re.findall(r"\d{1,9}", str(take("resolution")))
    strength = real(take("initimagecreativity", "strength", "denoise"))
    on_gpu = take("randdevice") == "cuda"
    settings = Settings(
        source=source,
        prompt=text(prompt) or "",
        negative=text(take("negativeprompt", "negative", "uc")) or "",
        steps=steps,
        sampler=text(sampler),
        schedule=text(schedule),
        cfg=real(take("cfgscale", "guidancescale", "cfg", "scale")),
        guidance=real(take("fluxguidancescale", "guidance")),
        seed=whole(take("seed")),
        rng="cuda" if on_gpu else "cpu",
        size=size(take("width"), take("height")) or (size(*sides) if len(sides) == 2 else None),
        # InvokeAI counts the layers that it skips.
        clip_skip=skip and (skip + 1 if source == "invokeai" else abs(skip)),
        strength=None if strength == 1 else strength,
        model=_model(table, source),
        vae=_resource(take("vae", "sdvae")),
        loras=tuple(_loras(table)),
        options=_options(table),
    )
    settings = _with_second_pass(settings, table)
    return replace(settings, lost=tuple(_lost(table, settings)))


def _unwrapped(values: dict[str, Any], source: Source) -> tuple[dict[str, Any], Source]:
    if isinstance(inner := values.get("sui_image_params"), dict):
        return inner, "swarmui"
    if isinstance(inner := parsed(values.get("Comment")), dict):
        return inner | {"model": values.get("Source")}, "novelai"
    if source == "invokeai" and isinstance(inner := values.get("image"), dict):  # before 3.0
        match inner.get("prompt"):
            case [{"prompt": prompt}, *_]:
                inner = inner | {"prompt": prompt}
        return inner | {"model": values.get("model_weights")}, source
    maker = f"{values.get('software')} {values.get('version')} {values.get('metadata_scheme')}"
    return values, "fooocus" if "fooocus" in maker.lower() else source


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace(" ", "")


def _resource(value: object, strength: object = None) -> Resource | None:
    if isinstance(value, dict):
        names = (value.get(key) for key in ("modelFileName", "model_name", "name"))
        value = next(filter(None, names), None)
    name = None if value in _UNSET else text(value)
    return Resource(name, strength=real(strength)) if name else None


def _model(table: _Table, source: Source) -> Resource | None:
    model = _resource(table.take("model", "basemodelname", "basemodel"))
    digest = text(table.take("modelhash", "basemodelhash")) or ""
    if source == "civitai":  # its base model is a family, and its resources are bare numbers
        return None
    return model and replace(model, hash=digest)


def _loras(table: _Table) -> Iterator[Resource]:
    entries, weights = (_as_list(table.take(key)) for key in ("loras", "loraweights"))
    combined = [table.take(key) for key in list(table.rest) if key.startswith("loracombined")]
    entries = entries or [str(each).rsplit(" : ", 1) for each in combined]
    for entry, weight in zip_longest(entries, weights[: len(entries)], fillvalue=1):
        match entry:
            case {"model": name, "weight": weight} | {"lora": name, "weight": weight}:
                lora = _resource(name, weight)
            case [name, weight, *rest] if real(weight) is not None:
                lora = _resource(name, weight)
                lora = lora and replace(lora, hash=text(next(iter(rest), "")) or "")
            case [_, str(both)] if " - " in both:  # RuinedFooocus: a hash, and "0.5 - name"
                lora = _resource(*reversed(both.split(" - ", 1)))
            case {"weight": weight}:
                lora = _resource(entry, weight)
            case _:
                lora = _resource(entry, weight)
        if lora and lora.strength is not None:
            yield lora
        elif entry not in _UNSET:
            table.rest["loras"] = ("loras", entry)


def _as_list(value: object) -> list[Any]:
    if isinstance(value, str):
        return value.split(",") if value else []
    return value if isinstance(value, list) else []


def _options(table: _Table) -> dict[str, Any]:
    options: dict[str, Any] = {}
    seed, amount = whole(table.take("variationseed")), real(table.take("variationseedstrength"))
    if amount:
        options["variation"] = (seed, amount)
    if rescale := real(table.take("cfgrescalemultiplier", "cfgrescale", "rescalecfgmultiplier")):
        options["cfg_rescale"] = rescale
    for keys in (("seamlessx", "seamlessy"), ("seamlesstileable",), ("seamless",)):
        if all(table.rest.get(key, ("", None))[1] in (True, "true") for key in keys):
            options["seamless"] = bool(table.take(*keys))
    return options


def _with_second_pass(settings: Settings, table: _Table) -> Settings:
    """SwarmUI's refiner, where it enlarges."""
    if "refinerupscale" not in table.rest:
        return settings
    strength = real(table.take("refinercontrolpercentage"))
    steps = whole(table.take("refinersteps")) or settings.steps
    method = str(table.rest.get("refinerupscalemethod", ("", ""))[1])
    upscaler = None
    if method.startswith("model-") or method == "pixel-lanczos":
        upscaler = _resource(table.take("refinerupscalemethod").partition("-")[2])
    return replace(
        settings,
        hires=real(table.take("refinerupscale")),
        hires_strength=strength,
        hires_steps=round(steps * strength) if steps and strength and strength <= 1 else None,
        upscaler=upscaler,
    )


def _lost(table: _Table, settings: Settings) -> Iterator[str]:
    rest = {key: name for key, (name, value) in table.rest.items() if value not in _UNSET}
    if settings.source != "novelai":
        yield from listing("the settings", (rest[k] for k in rest if not _HARMLESS.fullmatch(k)))
        return
    # The rest of NovelAI's table describes its own service.
    yield from listing("the settings", (rest[k] for k in rest if _NOVELAI_FEATURES.fullmatch(k)))
    match table.take("v4prompt"):
        case {"caption": {"char_captions": [_, *_]}}:
            yield "the prompts of single characters"
    if re.search(r"[{}]|::", settings.prompt + settings.negative):
        yield "the weights that NovelAI writes as {…} and 1.2::…::"
