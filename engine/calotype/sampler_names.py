"""Our name for each sampler and schedule, and how other programs spell them."""

from collections.abc import Mapping

#: Each with the label that A1111 gives it.
SAMPLERS: Mapping[str, str] = {
    "euler": "Euler",
    "euler-a": "Euler a",
    "heun": "Heun",
    "ddim": "DDIM",
    "dpmpp-2m": "DPM++ 2M",
    "dpmpp-2m-sde": "DPM++ 2M SDE",
    "dpmpp-sde": "DPM++ SDE",
    "unipc": "UniPC",
    "lcm": "LCM",
}
SCHEDULES: Mapping[str, str] = {
    "normal": "Normal",
    "simple": "Simple",
    "karras": "Karras",
    "exponential": "Exponential",
    "sgm-uniform": "SGM Uniform",
    "beta": "Beta",
    "ays": "Align Your Steps",
}


def sampler_name(text: str) -> str | None:
    """Our name for a sampler as A1111, ComfyUI or a hurried user spells it."""
    return _lookup(text, SAMPLERS)


def schedule_name(text: str) -> str | None:
    return _lookup(text, SCHEDULES)


def _lookup(text: str, labels: Mapping[str, str]) -> str | None:
    def squeezed(name: str) -> str:
        name = name.lower().replace("++", "pp").replace("ancestral", "a")
        return "".join(filter(str.isalnum, name))

    wanted = squeezed(text)
    return next((name for name in labels if wanted in map(squeezed, (name, labels[name]))), None)
