"""What `wgpudawn` lacks for a lost device. It uses names private to the pinned release."""

import ctypes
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


def _api() -> Any:
    from wgpudawn.backends.dawn import _api

    return _api
