"""What a first forecast costs, from full-size headers: processor time, memory, and time to drop.

python -m benchmarks.planning [WORD ...] [--as-h100]

Only cases whose names hold one of the words are run. Each has a process of its own, in which the
device is opened before the clock starts. The model files are sparse, so they take no room.
A software GPU has small buffers and needs millions of launches, so its plans are unlike a card's.
With --as-h100 it is given that card's speed and buffer limit.
"""

import argparse
import json
import multiprocessing
import os
import resource
import struct
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks.files import GIB, heading, row
from benchmarks.shapes import random_lora
from calotype import Engine, InputError, Lora, Request
from calotype.benchmark.subjects import SUBJECTS
from calotype.formats.tensors import StoredTensor
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.tiles import Tuning
from tests.support.gpus import pretend_tuning


@dataclass(frozen=True)
class Case:
    family: str
    side: int
    gibibytes: float
    loras: int = 0
    encoding: str = "Q4_0"  # of the quantised files

    def __str__(self) -> str:
        model = SUBJECTS[self.family].title + " fp8" * (self.encoding == "F8_E4M3")
        loras = f", {self.loras} LoRAs" * bool(self.loras)
        return f"{model}, {self.side}², {self.gibibytes:g} GiB{loras}"


CASES = [
    Case("sdxl", 1024, 16),
    Case("sdxl", 2048, 4),
    Case("flux1", 2048, 4, encoding="F8_E4M3"),
    Case("sdxl", 1024, 16, loras=8),
    *(Case(family, 2048, 1, loras=8) for family in SUBJECTS),
    *(Case(family, 4096, 4) for family in ("sdxl", "flux1")),
    *(Case(family, 1024, 16, loras=64) for family in ("sdxl", "flux1")),
    Case("flux1", 4096, 1, loras=64),
    *(Case(family, 8192, 4) for family in ("sdxl", "flux1")),
]


def sparse_safetensors(path: Path, tensors: Mapping[str, StoredTensor]) -> None:
    header, end = {}, 0
    for name, tensor in tensors.items():
        offsets = end, (end := end + tensor.nbytes)
        header[name] = {
            "dtype": str(tensor.encoding),
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, path.stat().st_size + end)


def sparse_gguf(path: Path, tensors: Mapping[str, StoredTensor]) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "benchmark")
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[str(tensor.encoding)]
        writer.add_tensor_info(name, tensor.shape, float, tensor.nbytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    padded = sum(tensor.nbytes + writer.data_alignment for tensor in tensors.values())
    os.truncate(path, path.stat().st_size + padded)


def request_for(case: Case, folder: Path) -> Request:
    subject = SUBJECTS[case.family]
    folder /= f"{case.family} {case.encoding}"
    folder.mkdir(exist_ok=True)
    paths = []
    for file in subject.tensor_files(case.encoding):
        is_gguf = file.path.suffix == ".gguf" and case.encoding == "Q4_0"
        paths.append(folder / file.path.with_suffix(".gguf" if is_gguf else ".safetensors"))
        (sparse_gguf if is_gguf else sparse_safetensors)(paths[-1], file.tensors)
    loras = [folder / "loras" / f"{number}.safetensors" for number in range(case.loras)]
    factors = random_lora(subject.model(), rank=16) if loras else {}
    for path in loras:
        path.parent.mkdir(exist_ok=True)
        sparse_safetensors(path, factors)
    return Request(
        model=paths[0],
        parts=tuple(paths[1:]),
        loras=tuple(map(Lora, loras)),
        prompt="a red fox reads by lamplight",
        size=(case.side, case.side),
        memory=int(case.gibibytes * GIB),
        device="gpu",
    )


def executor_like_an_h100(device: Device, _: Tuning, max_buffer: int | None) -> GpuExecutor:
    device.max_buffer, device.maps_storage = GIB, False
    return GpuExecutor(device, pretend_tuning(300e12, 2.5e12), max_buffer)


def measure(request: Request, as_h100: bool) -> tuple[str, ...]:
    """A plan is dropped at its next check, so the longest time between two is the worst delay."""
    with Engine() as engine:
        executor = executor_like_an_h100 if as_h100 else GpuExecutor
        with mock.patch("calotype.runtime.devices.GpuExecutor", executor):
            engine.device(request)
        last = start = time.process_time()
        longest = read_at = 0.0

        def cancelled() -> bool:
            nonlocal last, longest, read_at
            if time.monotonic() - read_at > 0.002:  # the processor's clock is slow to read
                now, read_at = time.process_time(), time.monotonic()
                last, longest = now, max(longest, now - last)
            return False

        try:
            verdict: str = engine.forecast(request, cancelled).verdict
        except InputError:
            verdict = "refused"
        end = time.process_time()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return verdict, f"{end - start:.2f}", f"{megabytes:.0f}", f"{max(longest, end - last):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--as-h100", action="store_true")
    args = parser.parse_args()
    heading("Job", "Verdict", "Processor, s", "Peak RAM, MB", "Longest to drop, s")
    processes = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, processes.Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            if any(word in str(case) for word in args.words):
                row(case, *pool.apply(measure, [request_for(case, Path(folder)), args.as_h100]))


if __name__ == "__main__":
    main()
