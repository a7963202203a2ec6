"""The `parameters` text of AUTOMATIC1111 and Forge, which Civitai reads."""

import json
import re
from collections.abc import Iterable

from calotype.provenance.settings import Resource, Settings, real, size, text, whole

_NEGATIVE = "Negative prompt:"
_PAIR = re.compile(r'(?:^|,)\s*+(\w[\w /()+.-]*+):[ ]*+("(?:\\.|[^\\"])*+"|[^,]*+)')
_HAS_STEPS = re.compile(r"(?:^|, )Steps: \d")
_OLD_SCHEDULES = (" Karras", " Exponential")  # once part of the sampler's name


def write(settings: Settings) -> str:
    """Readers of this text guess at its structure, so a prompt is nudged where it would mislead."""
    tags = [
        f"<lora:{_list_name(lora.name)}:{lora.strength:g}>"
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
        "Size": settings.size and "{}x{}".format(*settings.size),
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
    return (
        "\n".join([*lines, ", ".join(given)]).replace("\0", " ").encode(errors="replace").decode()
    )


def read(parameters: str) -> Settings | None:
    lines = parameters.replace("\r\n", "\n").split("\n")
    # Extensions add lines after the settings, so those need not be the last.
    last = next((n for n in reversed(range(len(lines))) if _HAS_STEPS.search(lines[n])), None)
    if last is None:
        return None
    pairs = {key: _unquoted(value.strip()) for key, value in _PAIR.findall(lines[last])}
    prompt, _, negative = "\n".join(["", *lines[:last]]).partition("\n" + _NEGATIVE)

    def take(key: str) -> str:
        return pairs.pop(key, "")

    def resource(key: str) -> Resource | None:
        name, digest = take(key), take(f"{key} hash")
        return Resource(name, digest) if name or digest else None

    sampler, schedule = take("Sampler"), take("Schedule type")
    if sampler.endswith(_OLD_SCHEDULES):
        sampler, _, schedule = sampler.rpartition(" ")
    hires, denoising = real(take("Hires upscale")), real(take("Denoising strength"))
    second_pass = hires is not None or "Hires resize" in pairs
    width, _, height = take("Size").partition("x")
    return Settings(
        source="a1111",
        prompt=prompt.strip(),
        negative=negative.strip(),
        steps=whole(take("Steps")),
        sampler=sampler or None,
        schedule=None if schedule in ("", "Automatic") else schedule,
        cfg=real(take("CFG scale")),
        guidance=real(take("Distilled CFG Scale")),
        seed=whole(take("Seed")),
        rng="cpu" if take("RNG").lower() == "cpu" else "cuda",
        size=size(width, height),
        clip_skip=whole(take("Clip skip")),
        strength=None if second_pass else denoising,
        hires=hires,
        hires_strength=denoising if second_pass else None,
        hires_steps=whole(take("Hires steps")) or None,
        model=resource("Model"),
        vae=resource("VAE"),
        parts=tuple(Resource(take(key)) for key in list(pairs) if key.startswith("Module ")),
        loras=_read_hashes(take("Lora hashes")),
        embeddings=_read_hashes(take("TI hashes")),
        others=pairs,
    )


def _harmless(prompt: str) -> str:
    prompt = prompt.replace(_NEGATIVE, "Negative prompt :")
    return re.sub(r"(?m)^(Steps|Template|Negative Template): ", r"\1 : ", prompt)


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


def _unquoted(value: str) -> str:
    try:
        return (text(json.loads(value)) or "") if value.startswith('"') else value
    except ValueError:
        return value
