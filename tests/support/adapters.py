"""GPUs that exist only as entries in a list."""

from calotype.gpu.adapters import GpuAdapter
from calotype.runtime import paths


def invented(name, kind="discrete", **changes):
    fields = {"library": "wgpudawn", "backend": "Vulkan", "driver": "1.0", "model": (1, 0)}
    return GpuAdapter(name=name, kind=kind, **(fields | changes))


def list_only(monkeypatch, *adapters):
    monkeypatch.setattr(paths, "adapters", lambda name: [a for a in adapters if a.library == name])
