"""The `parameters` text of AUTOMATIC1111 and Forge, which Civitai reads."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from calotype.images.pixels import spell
from calotype.provenance.settings import (
    Resource,
    Settings,
    listing,
    parsed,
    real,
    size,
    text,
    whole,
)
from calotype.request.sampler_names import SAMPLERS, SCHEDULES, sampling_named, schedule_name
from calotype.system.files import well_formed

MAX_PAIRS = 500

_NEGATIVE = "Negative prompt:"
_KEY = re.compile(r"(?:^|[,\n])\s{0,20}+(\w[\w /()+.-]{0,80}+):[ ]*+")
_PLAIN_VALUE = re.compile(r"[^,\n]*")
_STEPS = re.compile(r"(?<![^\s,])Steps: ?\d", re.IGNORECASE)
_STEPS_LINE = re.compile(r"^ *Steps: ?\d", re.IGNORECASE | re.MULTILINE)
_TEMPLATE = re.compile(r"\n(?:Negative )?Template:")
#: Keys that say nothing of the picture, or nothing that the others do not.
_HARMLESS = re.compile(
    r"version|app|user|created date|pipeline|operations|backend|parser|civitai metadata|batch.*"
    r"|basemodel|quantity|nsfw|draft|workflow|disablepoi|aspectratio|fluxmode|fluxultraraw|engine"
    r"|metadata scheme|performance|raw (negative )?prompt|hires (module 1|mode)|refine"
    r"|adetailer (version|confidence|dilate erode|mask blur|inpaint only masked|inpaint padding)"
)
_UNSET = ("", "none", "false", "undefined", "automatic", "original", "[]", "use same choices")
#: The files that A1111 lists under other names.
UPSCALERS = {
    "Lanczos": "lanczos",
    "ESRGAN_4x": "ESRGAN",
    "R-ESRGAN 4x+": "RealESRGAN_x4plus",
    "R-ESRGAN 2x+": "RealESRGAN_x2plus",
    "R-ESRGAN 4x+ Anime6B": "RealESRGAN_x4plus_anime_6B",
    "R-ESRGAN AnimeVideo": "realesr-animevideov3",
    "R-ESRGAN General 4xV3": "realesr-general-x4v3",
    "R-ESRGAN General WDN 4xV3": "realesr-general-wdn-x4v3",
    **{f"DAT x{scale}": f"DAT_x{scale}" for scale in (2, 3, 4)},
}
#: Its upscalers that are no files, as our options.
ENLARGERS: dict[str, dict[str, Any]] = {
    "None": {},
    "Nearest": {"hires_filter": "nearest-exact"},
    "Latent": {"hires_latent": True},
    "Latent (antialiased)": {"hires_latent": True},  # which is the same when enlarging
    **{
        f"Latent ({name})": {"hires_latent": True, "hires_filter": name.replace(" ", "-")}
        for name in ("bicubic", "bicubic antialiased", "nearest", "nearest-exact")
    },
}
#: Options that have a key to themselves, with how its value is read.
PLAIN_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "shift": ("Shift", real),
    "seed_delta": ("ENSD", whole),
    "hires_seed": ("Hires seed", whole),
    "hires_cfg": ("Hires CFG Scale", real),
}
#: Values that are what we do anyway.
_USUAL = {"beta schedule alpha": "0.6", "beta schedule beta": "0.6", "emphasis": "original"}


def write(settings: Settings) -> str:
    """Readers of this text guess at its structure, so a prompt is nudged where it would mislead."""
    tags = [
        f"<lora:{_list_name(lora.name)}:{_strengths(lora)}>"
        for lora in settings.loras
        if lora.strength is not None and f"<lora:{lora.name}:" not in settings.prompt
    ]
    lines = [" ".join([_harmless(settings.prompt), *tags])]
    if settings.negative:
        lines.append(f"{_NEGATIVE} {_harmless(settings.negative)}")
    model, vae = settings.model, settings.vae
    pairs = {
        "Steps": settings.steps,
        "Sampler": settings.sampler,
        "Schedule type": settings.schedule,
        "CFG scale": settings.cfg,
        "Distilled CFG Scale": settings.guidance,
        "Seed": settings.seed,
        "Size": settings.size and spell(settings.size),
        "Model hash": model and model.hash,
        "Model": model and model.name,
        "VAE hash": vae and vae.hash,
        "VAE": vae and vae.name,
        "Denoising strength": settings.hires_strength
        if settings.hires and settings.strength is None
        else settings.strength,
        "Clip skip": settings.clip_skip,
        "RNG": {"cpu": "CPU", "cuda": "NV", None: None}[settings.rng],
        "Hires upscale": settings.hires,
        "Hires steps": settings.hires and settings.hires_steps,
        "Lora hashes": _write_hashes(settings.loras),
        "TI hashes": _write_hashes(settings.embeddings),
        **{f"Module {number}": part.name for number, part in enumerate(settings.parts, start=1)},
        **settings.others,
    }
    given = (f"{key}: {_quoted(value)}" for key, value in pairs.items() if value not in (None, ""))
    return well_formed("\n".join([*lines, ", ".join(given)]).replace("\0", " "))


def read(parameters: str) -> Settings | None:
    """Also as a web page or a chat has left it: indented, wrapped, or all on one line."""
    parameters = _tidy(parameters)
    if (start := _start_of_pairs(parameters)) is None:
        return None
    prompt, negative = _prompts(parameters[:start])
    pairs = _Pairs(_TEMPLATE.split(parameters[start:], 1)[0])
    take = pairs.take
    # ComfyUI's savers give themselves away by its lower-case names.
    by_comfyui = "comfy" in pairs.peek("Version").lower() or pairs.peek("Sampler").islower()
    if by_comfyui and prompt == negative == "unknown":
        lost = "all but the model, since its saver wrote placeholders"
        return Settings(source="a1111", model=pairs.resource("Model"), lost=(lost,))

    sampler, schedule = take("Sampler"), take("Schedule type", "Scheduler", "Sampler sigma")
    if (named := sampling_named(sampler)) and named.schedule:
        sampler, schedule = SAMPLERS[named.sampler], SCHEDULES[named.schedule]
    width, _, height = take("Size").partition("x")
    cfg = real(take("CFG scale", "cfgScale"))
    for key, usual in (("CFG Scale", cfg), ("Distilled CFG Scale", None)):
        if real(pairs.peek(f"Hires {key}")) == (usual or real(pairs.peek(key))):
            take(f"Hires {key}")
    options = _options(pairs) | {"like": _like(pairs, by_comfyui=by_comfyui)}
    if by_comfyui and sampler.endswith("_gpu"):
        options["step_rng"] = "cuda"
    rng = (take("RNG") or "CPU" * by_comfyui).upper()
    settings = Settings(
        source="a1111",
        prompt=prompt,
        negative=negative,
        steps=whole(take("Steps")),
        sampler=sampler or None,
        schedule=None if schedule in ("", "Automatic") else schedule,
        cfg=cfg,
        guidance=real(take("Distilled CFG Scale", "Guidance")),
        seed=whole(take("Seed")),
        rng="cpu" if rng == "CPU" else "cuda",
        imitated_noise=rng == "NV",
        size=size(width, height) or size(take("width"), take("height")),
        clip_skip=whole(take("Clip skip", "clipSkip")),
        model=pairs.resource("Model"),
        vae=pairs.resource("VAE"),
        parts=tuple(Resource(take(key)) for key in pairs.rest() if key.startswith("Module ")),
        loras=_read_hashes(take("Lora hashes")),
        embeddings=_read_hashes(take("TI hashes")),
        options=options,
    )
    settings = _with_civitais_resources(_with_second_pass(settings, pairs), pairs)
    others = pairs.rest()
    unknown = (
        f"{key} ({value:.30})"
        for key, value in others.items()
        if not _HARMLESS.fullmatch(key.lower())
        and value.lower() not in ([_USUAL[key.lower()]] if key.lower() in _USUAL else _UNSET)
    )
    return replace(settings, others=others, lost=(*listing("the settings", unknown),))


def count_pairs(parameters: str) -> int:
    parameters = _tidy(parameters)
    start = _start_of_pairs(parameters)
    return 0 if start is None else len(_Pairs(parameters[start:]).rest())


class _Pairs:
    """`Key: value` pairs, by their keys in any case. A value is plain, or JSON."""

    def __init__(self, line: str) -> None:
        self._pairs: dict[str, tuple[str, str]] = {}
        place = 0
        for _ in range(MAX_PAIRS):
            if not (key := _KEY.search(line, place)):
                break
            value, place = _value_at(line, key.end())
            self._pairs.setdefault(key[1].lower(), (key[1], value))

    def peek(self, key: str) -> str:
        return self._pairs.get(key.lower(), ("", ""))[1]

    def take(self, *keys: str) -> str:
        values = [self._pairs.pop(key.lower(), ("", ""))[1] for key in keys]
        return next(filter(None, values), "")

    def resource(self, key: str) -> Resource | None:
        name, digest = self.take(key), self.take(f"{key} hash")
        return Resource(name, digest) if name.lower() not in _UNSET or digest else None

    def rest(self) -> dict[str, str]:
        return dict(self._pairs.values())


def _tidy(parameters: str) -> str:
    return parameters.replace("\r\n", "\n").replace("\xa0", " ").strip("\0\ufeff")


def _value_at(line: str, start: int) -> tuple[str, int]:
    if line[start : start + 1] in ('"', "[", "{"):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(line, start)
            if line[end : end + 1].strip() in ("", ","):
                return text(value if isinstance(value, str) else line[start:end]) or "", end
    plain = _PLAIN_VALUE.match(line, start)
    assert plain  # it may be empty
    return plain[0].strip(), plain.end()


def _start_of_pairs(parameters: str) -> int | None:
    if lines := list(_STEPS_LINE.finditer(parameters)):
        return lines[-1].start()
    if not (steps := next(reversed(list(_STEPS.finditer(parameters))), None)):
        return None
    line_start = parameters.rfind("\n", 0, steps.start()) + 1
    before = parameters[line_start : steps.start()]
    holds_pairs = _KEY.match(before) and before.endswith(", ") and _NEGATIVE not in before
    return line_start if holds_pairs else steps.start()


def _prompts(both: str) -> tuple[str, str]:
    flags = re.IGNORECASE | re.MULTILINE
    mark = re.search(f"^ *{_NEGATIVE}", both, flags) or re.search(_NEGATIVE, both)
    return (
        (both[: mark.start()].strip(), both[mark.end() :].strip()) if mark else (both.strip(), "")
    )


def _like(pairs: _Pairs, *, by_comfyui: bool) -> str:
    """Others write this text too. SD.Next runs on diffusers, whose conventions are ours."""
    if pairs.peek("Version").startswith("Calotype") or pairs.peek("App") == "SD.Next":
        return pairs.take("Like") or "calotype"
    return "comfyui" if by_comfyui else "a1111"


def _options(pairs: _Pairs) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, (key, reader) in PLAIN_KEYS.items():
        if (value := reader(pairs.peek(key))) is not None:
            options[name] = value
            pairs.take(key)
    if pairs.peek("Emphasis") == "No norm":
        options["weight_norm"] = not pairs.take("Emphasis")
    seed, amount = whole(pairs.take("Variation seed")), real(pairs.take("Variation seed strength"))
    if amount:
        options["variation"] = (seed, amount)
    if pairs.peek("Tiling").lower() == "true":
        options["seamless"] = bool(pairs.take("Tiling"))
    if rescale := real(pairs.take("CFG Rescale", "CFG Rescale phi", "Rescale CFG")):
        options["cfg_rescale"] = rescale
    if "face" in pairs.peek("ADetailer model").lower():  # the detector itself stays among the lost
        options["fix_faces"] = True
        if strength := real(pairs.take("ADetailer denoising strength")):
            options["face_strength"] = strength
    return options


def _with_second_pass(settings: Settings, pairs: _Pairs) -> Settings:
    denoising, scale = real(pairs.take("Denoising strength")), real(pairs.take("Hires upscale"))
    if "hires" in pairs.peek("Operations"):  # SD.Next's
        denoising = real(pairs.take("Hires strength")) or denoising
        scale = real(pairs.take("Hires scale"))
    width, _, height = pairs.peek("Hires resize").partition("x")
    if settings.size and (resized := size(width, height)):
        scale = resized[0] / settings.size[0]
        if abs(resized[1] - scale * settings.size[1]) < 8:
            pairs.take("Hires resize")
    if scale is None:
        return replace(settings, strength=None if pairs.peek("Hires resize") else denoising)
    upscaler = pairs.peek("Hires upscaler")
    is_file = upscaler not in ("", *ENLARGERS) and not upscaler.startswith("Latent")
    if is_file or upscaler in ENLARGERS:
        pairs.take("Hires upscaler")
    options = {**settings.options, **ENLARGERS.get(upscaler, {})}
    if named := sampling_named(pairs.peek("Hires sampler")):
        options |= {"hires_sampler": named.sampler, "hires_schedule": named.schedule}
        pairs.take("Hires sampler")
    if schedule := schedule_name(pairs.peek("Hires schedule type")):
        options["hires_schedule"] = schedule
        pairs.take("Hires schedule type")
    return replace(
        settings,
        options=options,
        hires=scale,
        hires_strength=denoising,
        hires_steps=whole(pairs.take("Hires steps")) or None,
        upscaler=Resource(UPSCALERS.get(upscaler, upscaler)) if is_file else None,
    )


def _with_civitais_resources(settings: Settings, pairs: _Pairs) -> Settings:
    hashes = parsed(pairs.take("Hashes"))
    digest = text(hashes.get("model")) if isinstance(hashes, dict) else None
    if digest and not (settings.model and settings.model.hash):
        settings = replace(settings, model=replace(settings.model or Resource(""), hash=digest))
    listed = parsed(pairs.peek("Civitai resources"))
    if not isinstance(listed, list):
        return settings
    found: dict[str, list[Resource]] = {"checkpoint": [], "lora": [], "embed": [], "vae": []}
    entries = [entry for entry in listed if isinstance(entry, dict)]
    for entry in entries:
        kind = str(entry.get("type") or entry.get("air")).lower()
        kind = re.sub("lycoris|locon|dora", "lora", kind).replace("textualinversion", "embed")
        if usual := next((each for each in found if each in kind), None):
            found[usual].append(_civitais_resource(entry, is_lora=usual == "lora"))
    if sum(map(len, found.values())) == len(listed):
        pairs.take("Civitai resources")
    model = settings.model
    for checkpoint in found["checkpoint"][:1]:
        model = replace(model, version_id=checkpoint.version_id) if model else checkpoint
    return replace(
        settings,
        model=model,
        vae=settings.vae or next(iter(found["vae"]), None),
        loras=(*settings.loras, *found["lora"]),
        embeddings=settings.embeddings or tuple(found["embed"]),
    )


def _civitais_resource(entry: dict[str, Any], *, is_lora: bool) -> Resource:
    names = (text(entry.get(key)) for key in ("modelName", "modelVersionName", "versionName"))
    number = whole(entry.get("modelVersionId")) or whole(str(entry.get("air")).partition("@")[2])
    weight = real(entry.get("weight", entry.get("strength")))
    strength = (1.0 if weight is None else weight) if is_lora else None
    return Resource(" ".join(filter(None, names)), "", strength, str(number or ""))


def _harmless(prompt: str) -> str:
    prompt = prompt.replace(_NEGATIVE, "Negative prompt :")
    return re.sub(r"(?m)^(Steps|Template|Negative Template): ", r"\1 : ", prompt)


def _strengths(lora: Resource) -> str:
    both = (each for each in (lora.text_strength, lora.strength) if each is not None)
    return ":".join(f"{each:g}" for each in both)


def _list_name(name: str) -> str:
    return re.sub(r'[:,"<>\r\n]', "", name)


def _write_hashes(resources: Iterable[Resource]) -> str:
    return ", ".join(f"{_list_name(each.name)}: {each.hash}" for each in resources if each.hash)


def _read_hashes(listing: str) -> tuple[Resource, ...]:
    entries = (entry.rpartition(":") for entry in listing.split(","))
    return tuple(Resource(name.strip(), digest.strip()) for name, _, digest in entries if name)


def _quoted(value: object) -> str:
    spelled = f"{value:.10g}" if isinstance(value, float) else str(value)
    return json.dumps(spelled, ensure_ascii=False) if re.search('[,:"\r\n]', spelled) else spelled
