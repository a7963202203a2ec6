"""Self-tests and tunes a device once, and remembers the outcome by adapter and driver."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from calotype import locations
from calotype.errors import DeviceError
from calotype.gpu import shaders
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.tiles import Speed, Tuning, matmul_tiles
from calotype.gpu.tuning import Tuner, untuned
from calotype.runtime.self_test import self_test

_VERSION = 2


def tested_tuning(device: Device, *, afresh: bool = False) -> Tuning:
    """Raises DeviceError if the device fails the self-test. Only a pass is remembered."""
    path = _path(device)
    if not afresh:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return _decoded(device, json.loads(path.read_bytes()))
    tuner = None if device.adapter.kind == "software" else Tuner(device)
    if problem := self_test(GpuExecutor(device, untuned(device))):
        raise DeviceError(f"they failed the self-test ({problem}).")
    tuning = tuner.measure() if tuner else untuned(device)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_encoded(device, tuning)))
    return tuning


def _path(device: Device) -> Path:
    """A new driver or new kernels are tested and measured again."""
    tiles = matmul_tiles(device.units, device.workgroup_bytes)
    digest = hashlib.sha256(repr((_VERSION, device.adapter, device.units, tiles)).encode())
    for template in sorted(shaders.TEMPLATES.iterdir()):
        digest.update(template.read_bytes())
    return locations.cache_folder() / "tuning" / f"{digest.hexdigest()[:16]}.json"


def _encoded(device: Device, tuning: Tuning) -> dict[str, object]:
    tiles = matmul_tiles(device.units, device.workgroup_bytes)
    speeds = [[tiles.index(speed.tile), speed.seconds] for speed in tuning.speeds]
    return {
        "version": _VERSION,
        "speeds": speeds,
        "bandwidth": tuning.bandwidth,
        "attention": list(tuning.attention.items()),
    }


def _decoded(device: Device, stored: dict[str, Any]) -> Tuning:
    tiles = matmul_tiles(device.units, device.workgroup_bytes)
    speeds = tuple(Speed(tiles[tile], tuple(seconds)) for tile, seconds in stored["speeds"])
    attention = dict(stored["attention"])
    return Tuning(device.units, device.workgroup_bytes, speeds, stored["bandwidth"], attention)
