"""What `wgpudawn` lacks or does slowly. It uses names private to the pinned release."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

_PATIENCE_NANOSECONDS = 50_000_000


def is_lost(device: Any) -> bool:
    """Dawn raises no error where it loses a device, and says so only among its events."""
    _api().process_events()
    return bool(device._lost_promise._state != "pending")


def wait(device: Any, promise: Any) -> None:
    """`sync_wait` never returns if the driver resets while it waits."""
    api = _api()
    awaited = api.ffi.new("WGPUFutureWaitInfo *")
    awaited.future.id = promise._wgpu_future_id or 0
    while promise._state == "pending":
        api.libf.wgpuInstanceWaitAny(api.get_wgpu_instance(), 1, awaited, _PATIENCE_NANOSECONDS)
        if not awaited.completed and is_lost(device):
            raise RuntimeError("The device is lost.")
    promise.sync_wait()


def never_release(device: Any) -> None:
    """Dawn can abort when a lost device is collected, even as the process ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))


def bind_group(device: Any, layout: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
    """Of buffers with their offsets and sizes. The library spends longer on checks than Dawn."""
    api = _api()
    null, new = api.ffi.NULL, api.ffi.new
    listed = [(null, n, buffer._internal, at, size) for n, (buffer, at, size) in enumerate(ranges)]
    entries = new("WGPUBindGroupEntry[]", listed)
    fields = null, (null, 0), layout._internal, len(listed), entries
    made = api.libf.wgpuDeviceCreateBindGroup(
        device._internal, new("WGPUBindGroupDescriptor *", fields)
    )
    return api.GPUBindGroup("", made, device)


@functools.cache
def _api() -> Any:
    from wgpudawn.backends.dawn import _api

    return _api
