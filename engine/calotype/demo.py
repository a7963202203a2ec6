"""The built-in demo model: a small SD1 checkpoint that paints landscapes, with what steers it."""

from pathlib import Path

from calotype.system.files import asset

NAME = "demo"

NOTICE = (
    "This is the built-in demo model. It knows only simple landscapes, at 256×256. "
    "For anything else, add or download a real model."
)

EXAMPLE_PROMPTS = (
    "snowy mountains at sunset",
    "a pine forest by a lake at night, full moon",
    "desert dunes at noon, sun",
    "autumn hills in the fog at dawn",
    "mountains by a lake at dusk, cloudy",
    "green hills at noon, cloudy",
)


def model_path() -> Path:
    return asset("demo", "calotype-demo.safetensors")


def lora_paths() -> tuple[Path, ...]:
    """Two styles, each named after its trigger word."""
    return tuple(asset("demo", "loras", f"{name}.safetensors") for name in ("sepia", "neon"))


def control_path() -> Path:
    """A ControlNet that follows edges, found or drawn."""
    return asset("demo", "controlnet", "demo-edges.safetensors")


def is_demo(path: Path) -> bool:
    return path.resolve() == model_path().resolve()
