"""Local image generation on any GPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from calotype.errors import CalotypeError, Cancelled, DeviceError, InputError, Message, Notice
from calotype.events import (
    Event,
    ImageEvent,
    MemoryEvent,
    NoticeEvent,
    PreviewEvent,
    PromptEvent,
    StageEvent,
    StepEvent,
)
from calotype.request import Control, Lora, Region, Request, Style

if TYPE_CHECKING:
    from calotype.adapters.lora import LoraReport
    from calotype.api import generate, list_models, select, upscale, write_prompt
    from calotype.engine import Engine
    from calotype.jobs.job import Description
    from calotype.provenance import read_settings, restore

__all__ = [
    "CalotypeError",
    "Cancelled",
    "Control",
    "Description",
    "DeviceError",
    "Engine",
    "Event",
    "ImageEvent",
    "InputError",
    "Lora",
    "LoraReport",
    "MemoryEvent",
    "Message",
    "Notice",
    "NoticeEvent",
    "PreviewEvent",
    "PromptEvent",
    "Region",
    "Request",
    "StageEvent",
    "StepEvent",
    "Style",
    "generate",
    "list_models",
    "read_settings",
    "restore",
    "select",
    "upscale",
    "write_prompt",
]

#: These bring numpy and the GPU libraries, which a window need not wait for.
_LOADED_ON_USE = {
    "Description": "calotype.jobs.job",
    "Engine": "calotype.engine",
    "LoraReport": "calotype.adapters.lora",
    **dict.fromkeys(
        ("generate", "list_models", "select", "upscale", "write_prompt"), "calotype.api"
    ),
    **dict.fromkeys(("read_settings", "restore"), "calotype.provenance"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'calotype' has no attribute {name!r}")
        return getattr(import_module(_LOADED_ON_USE[name]), name)
