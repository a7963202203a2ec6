"""A report on this machine's devices, fit for a bug tracker."""

import platform
from collections.abc import Iterator
from importlib import metadata

from calotype.errors import DeviceError
from calotype.gpu.adapters import GpuAdapter
from calotype.runtime.devices import gpu_troubles, list_devices, tried
from calotype.runtime.paths import gpus, paths
from calotype.system.units import memory_size


def report() -> str:
    """Runs the self-test afresh on every path of every GPU, but for those that are avoided."""
    versions = ", ".join(map(_version, ("calotype", "wgpu", "wgpudawn", "numpy")))
    lines = [f"{versions}; Python {platform.python_version()} on {platform.platform()}"]
    for device in list_devices():
        memory = f"{memory_size(device.free_bytes)} free of {memory_size(device.total_bytes)}"
        lines += [
            f"\n--device {'cpu' if device.index is None else device.index}: {device.name}",
            f"  {device.kind}, {device.backend}, {device.driver}; {memory}",
        ]
        if device.index is not None:
            lines += _tested_paths(gpus()[device.index])
    if not gpus():
        lines.append("\nNo GPU was found. If there is one, install or update its driver.")
    if troubles := gpu_troubles():
        lines += ["", *troubles]
    return "\n".join(lines)


def _tested_paths(gpu: GpuAdapter) -> Iterator[str]:
    for path in paths(gpu):
        try:
            record, tuning = tried(path, afresh=True)
        except DeviceError as error:
            outcome = "NOT USED (see below)" if error.message.remedy else f"NOT TRIED. {error}"
        else:
            outcome = "passed the self-test"
            if gpu.kind != "software":
                outcome += f"; {tuning.rate / 1e12:.3g} TFLOP/s, {tuning.bandwidth / 1e9:.0f} GB/s"
            if path.kernels == "matrix" and not tuning.uses_matrices:
                outcome += "; no faster than the portable kernels"
            if not record.pins:
                outcome += "; the driver refuses to pin RAM"
            outcome = ". ".join([outcome, *record.remarks])
        backend = path.adapter.backend
        yield f"  {path}{'' if backend == gpu.backend else f' through {backend}'}: {outcome}"


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} not installed"
