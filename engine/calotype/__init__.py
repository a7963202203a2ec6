"""Local image generation on any GPU."""

from typing import TYPE_CHECKING

from calotype.errors import CalotypeError, Cancelled, DeviceError, InputError, Message
from calotype.events import (
    Event,
    ImageEvent,
    MemoryEvent,
    NoticeEvent,
    PreviewEvent,
    StageEvent,
    StepEvent,
)
from calotype.request import Control, Lora, Request

if TYPE_CHECKING:
    from calotype.engine import Engine

__all__ = [
    "CalotypeError",
    "Cancelled",
    "Control",
    "DeviceError",
    "Engine",
    "Event",
    "ImageEvent",
    "InputError",
    "Lora",
    "MemoryEvent",
    "Message",
    "NoticeEvent",
    "PreviewEvent",
    "Request",
    "StageEvent",
    "StepEvent",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # The engine brings numpy and the GPU libraries, which a window need not wait for.
        if name != "Engine":
            raise AttributeError(f"module 'calotype' has no attribute {name!r}")
        from calotype.engine import Engine

        return Engine
