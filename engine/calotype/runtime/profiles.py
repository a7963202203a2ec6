"""Self-tests and tunes a device once, and remembers the outcome by adapter and driver."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from calotype import locations
from calotype.errors import DeviceError
from calotype.gpu import shaders
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.tiles import Tuning
from calotype.gpu.tuning import Tuner, candidates, decoded, encoded
from calotype.runtime.self_test import self_test

_VERSION = 2


def tested_tuning(device: Device, *, afresh: bool = False) -> Tuning:
    """Raises DeviceError if the device fails the self-test. Only a pass is remembered."""
    path = _path(device)
    if not afresh:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return decoded(json.loads(path.read_bytes()))
    tuning = Tuner(device).measure()
    if problem := self_test(GpuExecutor(device, tuning)):
        raise DeviceError(f"they failed the self-test ({problem}).")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(encoded(tuning)))
    return tuning


def _path(device: Device) -> Path:
    """A new driver or new kernels are tested and measured again."""
    tiles = candidates(device.shapes, device.workgroup_bytes)
    digest = hashlib.sha256(repr((_VERSION, device.adapter, tiles)).encode())
    for template in sorted(shaders.TEMPLATES.iterdir()):
        digest.update(template.read_bytes())
    return locations.cache_folder() / "tuning" / f"{digest.hexdigest()[:16]}.json"
