"""The options that belong to this computer and not to a picture."""

from dataclasses import replace

from calotype import Request
from calotype.request import OPTIONS

MACHINE_FIELDS = [name for name, each in OPTIONS.items() if not each.of_picture and name != "count"]


def on_this_machine(request: Request, draft: Request) -> Request:
    """With the device, memory cap and the like that the controls have."""
    return replace(request, **{name: getattr(draft, name) for name in MACHINE_FIELDS})
