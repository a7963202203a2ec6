"""Compiles the candidate kernels with Mesa's compilers for Radeon and Intel GPUs, without them.

    python -m rigs.compilers [CARD ...] [--all]

It prints how many registers the leanest candidate of each op spills, and fails if an op spills on
both paths. --all compiles and lists every candidate, which takes minutes for each Intel card.

The drivers are real and only the kernel beneath them is not, so their features and limits are the
cards' own. Nothing is computed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from calotype.compiler.steps import DType, Epilogue, GroupNorm, Norm, Softmax, TwoNorms, Value
from calotype.gpu import checks
from calotype.gpu.adapters import adapters
from calotype.gpu.attention import softmax
from calotype.gpu.attention_tiles import MatrixAttention
from calotype.gpu.checks import Check
from calotype.gpu.device import Device
from calotype.gpu.norms import group_norm
from calotype.gpu.rotation import for_device, rotate, rounded_norm, two_norms
from calotype.gpu.shaders import Dispatch
from calotype.gpu.trials import Trials
from calotype.gpu.tuning import candidates, lanes_to_pin
from calotype.graph.activations import SILU
from rigs import debian


class Card(NamedTuple):
    title: str
    driver: str
    settings: dict[str, str]


_DISCRETE = {"ABSENT_GPU_IS_DISCRETE": "1"}
CARDS = {
    "rdna2": Card("RDNA2", "radeon", {"AMDGPU_GPU_ID": "navi21"}),
    "rdna3": Card("RDNA3", "radeon", {"AMDGPU_GPU_ID": "navi31"}),
    "rdna4": Card("RDNA4", "radeon", {"AMDGPU_GPU_ID": "gfx1201"}),
    "iris-xe": Card("Iris Xe", "intel", {"ABSENT_GPU_ID": "9a49"}),
    "arc-a": Card("Arc A", "intel", {"ABSENT_GPU_ID": "56a0"} | _DISCRETE),
    "battlemage": Card("Battlemage", "intel", {"ABSENT_GPU_ID": "e20b"} | _DISCRETE),
}
_WIDTHS = (64, 128)
_STATISTICS = {
    "MESA_SHADER_CACHE_DISABLE": "1",
    "RADV_DEBUG": "shaderstats",
    "INTEL_DEBUG": "cs",
}
_SPILLS = re.compile(r"Spilled VGPRs: (\d+)|(\d+):\d+ spills:fills")
_MARK = "compiling: "


class Compiled(NamedTuple):
    op: str
    kernel: str
    spills: int


def _checks(device: Device) -> Iterator[tuple[str, list[Check]]]:
    """Each op's candidates on each path, those that need the fewest registers last."""
    for shapes in dict.fromkeys([(), device.shapes]):
        tiles = candidates(shapes, device.workgroup_bytes, lanes_to_pin(device))
        path = "matrix" if shapes else "portable"
        floats, eight_bit = (
            [tile for tile in some if bool(tile.shape) == bool(shapes)]
            for some in (tiles.floats, tiles.eight_bit)
        )
        for some in floats, eight_bit:
            some.sort(key=lambda tile: -tile.sums_a_thread)
        yield f"Matmul, {path}", [checks.matmul_check(tile) for tile in floats]
        yield f"Convolution, {path}", [checks.convolution_check(tile) for tile in floats]
        patches = sorted(tiles.patches, key=lambda tile: -tile.sums_a_thread)
        yield "Convolution, in patches", [checks.convolution_check(tile) for tile in patches]
        yield f"f16 matmul, {path}", [checks.convolution_check(tile) for tile in tiles.half]
        yield f"8-bit matmul, {path}", [checks.matmul_check(tile) for tile in eight_bit]
        for width in _WIDTHS:
            on_matrices = [t for t in tiles.attention[width] if isinstance(t, MatrixAttention)]
            on_matrices.sort(key=lambda tile: -tile.registers)
            chosen = on_matrices if shapes else [t for t in tiles.attention[width] if not t.half]
            yield f"Attention {width}, {path}", [checks.attention_check(t, width) for t in chosen]
            half = [checks.attention_check(t, width) for t in tiles.attention[width] if t.half]
            if shapes:
                yield f"Attention {width}, f16 scores", half[::-1]
            else:
                yield f"f16 attention {width}, portable", half


def _row_kernels(device: Device) -> Iterator[tuple[str, list[Dispatch]]]:
    """They are the same on both paths."""
    x, half, codes = (Value(64, 3072, dtype) for dtype in (DType.F32, DType.F16, DType.I8))
    row = Value(1, x.columns).whole()
    norm = Norm(codes, x.whole(), x.columns, 1e-6, True, Epilogue(gate=row, residual=row), 256)
    norms = TwoNorms(codes, x.resized(x.rows), half.whole(), x.whole(), row, row, 1e-6, 256)
    for op, dispatch in {
        "Rounding": rotate(codes.whole(), half.whole(), 256),
        "Rounding with a LoRA": rotate(codes.whole(), half.whole(), 256, added=half.whole()),
        "Rounding with a norm": rounded_norm(norm),
        "Rounding with two norms": two_norms(norms),
    }.items():
        shuffles, pinned = bool(device.shapes), (0, *lanes_to_pin(device))
        yield op, [for_device(dispatch, shuffles=shuffles, fewest_lanes=n) for n in pinned]
    yield "Softmax", [softmax(Softmax(half, x.whole(), 1.0))]
    epilogue = Epilogue(gate=row, residual=row, last_activation=SILU)
    groups = GroupNorm(half, half.whole(), 32, 64, 1e-6, True, epilogue)
    yield "Group norm", [group_norm(groups, 32, few_registers=bool(lanes_to_pin(device)))]


def _compile_here(everything: bool) -> None:
    """In the process that has the driver, which prints its statistics after each mark."""
    (adapter,) = adapters("wgpudawn")
    trials = Trials(Device(adapter, matrix=bool(adapter.shapes)))
    tiled = ((op, [check.dispatch for check in some]) for op, some in _checks(trials.device))
    for op, some in (*tiled, *_row_kernels(trials.device)):
        for dispatch in map(Dispatch.specialised, reversed(some)):
            print(_MARK + json.dumps([op, str(dispatch.kernel)]), file=sys.stderr, flush=True)
            if trials.compiles(dispatch) and not everything:  # Battlemage refuses 8 lanes
                break
    os._exit(0)  # there is no GPU to wait for


def _intel_shim() -> Path:
    """Debian builds Mesa's own for every vendor but Intel."""
    debian.install("gcc", "libc6-dev")
    debian.install("libdrm-dev", backports=True)  # to match the libdrm of Mesa's drivers
    source = Path(__file__).with_name("absent_intel_gpu.c")
    library = debian.TOOLS / "absent_intel_gpu.so"
    command = ["gcc", "-shared", "-fPIC", "-I/usr/include/libdrm", source, "-o", library]
    subprocess.run(debian.inside(command, shared=[source.parent, debian.TOOLS]), check=True)
    return library


def compile_for(card: Card, everything: bool) -> list[Compiled]:
    shim = (
        _intel_shim() if card.driver == "intel" else debian.LIBRARIES / "libamdgpu_noop_drm_shim.so"
    )
    (driver,) = (debian.TREE / "usr/share/vulkan/icd.d").glob(f"{card.driver}_icd*.json")
    loader = [debian.LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", debian.LIBRARIES]
    script = [sys.executable, "-m", "rigs.compilers", "--here", *["--all"] * everything]
    done = subprocess.run(
        [*loader, "--preload", shim, *script],
        env=os.environ | _STATISTICS | card.settings | {"VK_DRIVER_FILES": str(driver)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        sys.exit(f"Compiling for {card.title} failed:\n{done.stdout[-2000:]}")
    reports = done.stdout.split(_MARK)[1:]
    return [_compiled(report) for report in reports if _SPILLS.search(report)]


def _compiled(report: str) -> Compiled:
    op, kernel = json.loads(report.partition("\n")[0])
    return Compiled(op, kernel, max(int(amd or intel) for amd, intel in _SPILLS.findall(report)))


def _print_table(results: dict[str, list[Compiled]]) -> None:
    print("| Registers spilled | " + " | ".join(results) + " |")
    print("|---" * (len(results) + 1) + "|")
    for op in dict.fromkeys(each.op for some in results.values() for each in some):
        spills = ([each.spills for each in some if each.op == op] for some in results.values())
        print(f"| {op} | " + " | ".join(str(min(some, default="")) for some in spills) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", nargs="*", metavar="CARD", help=", ".join(CARDS))
    parser.add_argument("--all", action="store_true", help="also every candidate's spills")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        _compile_here(args.all)
    if unknown := set(args.cards) - set(CARDS):
        parser.error(f"no such card: {', '.join(unknown)}")
    debian.install("mesa-vulkan-drivers", "mesa-drm-shim", backports=True)
    results = {
        CARDS[name].title: compile_for(CARDS[name], args.all) for name in args.cards or CARDS
    }
    lacking = []
    for title, compiled in results.items():
        for each in compiled if args.all else []:
            print(f"{title}: {each.spills:4} {each.kernel}")
        ops = [(each.op.partition(",")[0], each.spills) for each in compiled]
        lacking += [f"{op} on {title}" for op in dict(ops) if (op, 0) not in ops]
    _print_table(results)
    if lacking:
        sys.exit(f"Every candidate spills for: {'; '.join(sorted(lacking))}")


if __name__ == "__main__":
    main()
