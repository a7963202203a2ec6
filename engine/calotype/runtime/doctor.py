"""A report on this machine's devices, fit for a bug tracker."""

import platform
from collections.abc import Iterator
from importlib import metadata

from calotype.errors import DeviceError
from calotype.gpu.adapters import Adapter
from calotype.gpu.device import shared_device
from calotype.runtime.devices import gpus, list_devices, paths
from calotype.runtime.job import describe_size
from calotype.runtime.profiles import tested_tuning


def report() -> str:
    """Runs the self-test afresh on every path of every GPU."""
    versions = ", ".join(map(_version, ("calotype", "wgpu", "wgpudawn", "numpy")))
    lines = [f"{versions}; Python {platform.python_version()} on {platform.platform()}"]
    for device in list_devices():
        memory = f"{describe_size(device.free_bytes)} free of {describe_size(device.total_bytes)}"
        lines += [
            f"\n--device {'cpu' if device.index is None else device.index}: {device.name}",
            f"  {device.kind}, {device.backend}, {device.driver}; {memory}",
        ]
        if device.index is not None:
            lines += _tested_paths(gpus()[device.index])
    if not gpus():
        lines.append("\nNo GPU was found. If there is one, install or update its driver.")
    return "\n".join(lines)


def _tested_paths(gpu: Adapter) -> Iterator[str]:
    for path, adapter in paths(gpu):
        try:
            device = shared_device(adapter, matrix=path == "matrix")
            tuning = tested_tuning(device, afresh=True)
        except DeviceError as error:
            outcome = f"NOT USED: {error}"
        else:
            outcome = f"passed the self-test; buffers up to {describe_size(device.max_buffer)}"
            if gpu.kind != "software":
                outcome += f"; {tuning.rate / 1e12:.3g} TFLOP/s, {tuning.bandwidth / 1e9:.0f} GB/s"
        yield f"  {path} kernels on {adapter.library}: {outcome}"


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} not installed"
