"""Checks every candidate tile on a GPU, and times those that pass."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

from calotype.errors import DeviceError
from calotype.gpu import checks
from calotype.gpu.attention_tiles import (
    AttentionTile,
    MatrixAttention,
    PortableAttention,
    half_attention,
    matrix_attention,
    portable_attention,
    portable_half_attention,
)
from calotype.gpu.clock import Clock
from calotype.gpu.device import Device
from calotype.gpu.matmul_tiles import (
    PORTABLE,
    PORTABLE_EIGHT_BIT,
    PORTABLE_HALF,
    MatmulTile,
    matrix_tiles,
    patch_tiles,
)
from calotype.gpu.tiles import TIMED_WIDTHS, Speed, Tuning, speed_at
from calotype.gpu.trials import Trials
from calotype.gpu.units import MatrixShape

_Tile = TypeVar("_Tile")

_WORTH_KEEPING = 0.4  # of the best rate: a slower tile wins no problem by its shape
_INTEL = 0x8086
_SOFTWARE_RATE, _SOFTWARE_BANDWIDTH = 2e9, 5e8


@dataclass(frozen=True)
class TileCandidates:
    """In each list the tiles on matrix units come first, and the largest of them first."""

    floats: list[MatmulTile]
    eight_bit: list[MatmulTile]
    attention: dict[int, list[AttentionTile]]
    half: list[MatmulTile]
    patches: list[MatmulTile]

    @property
    def matmuls(self) -> list[MatmulTile]:
        return self.floats + self.eight_bit + self.half + self.patches


def candidates(
    shapes: Sequence[MatrixShape], workgroup_bytes: int, pinned: Sequence[int] = ()
) -> TileCandidates:
    """Beside matrix units only one portable tile competes, unless it has lanes to be `pinned` to.

    That is on Intel's GPUs, whose matrix units may lose, and where only small tiles spill nothing.
    """
    floats = [shape for shape in shapes if shape.operands != "i8"]
    matmuls = [tile for shape in shapes for tile in matrix_tiles(shape, workgroup_bytes)]

    def joined(on_matrices: Sequence[_Tile], portable: Sequence[_Tile]) -> list[_Tile]:
        if pinned:
            return [*on_matrices, *portable[1:]]
        return [*on_matrices, portable[1]] if on_matrices else list(portable)

    def matmul(eight_bit: bool) -> list[MatmulTile]:
        on_matrices = [tile for tile in matmuls if tile.eight_bit == eight_bit]
        portable = PORTABLE_EIGHT_BIT if eight_bit else PORTABLE
        return joined(on_matrices, portable) + [replace(portable[1], lanes=n) for n in pinned]

    def attention(width: int) -> list[AttentionTile]:
        tiles: list[AttentionTile] = [
            tile for shape in floats for tile in matrix_attention(shape, workgroup_bytes, width)
        ]
        portable = portable_attention(width)
        in_half = (t for shape in floats for t in half_attention(shape, workgroup_bytes, width))
        portable_in_half = [] if floats else portable_half_attention(width, pinned)
        in_few_lanes = (replace(portable[-1], lanes=n) for n in pinned)
        return [*joined(tiles, portable), *in_few_lanes, *in_half, *portable_in_half]

    half = [] if floats else joined([], PORTABLE_HALF)
    half += [replace(half[-1], lanes=n) for n in pinned] if half else []
    patches = [tile for shape in floats for tile in patch_tiles(shape, workgroup_bytes)]
    return TileCandidates(
        matmul(False), matmul(True), {n: attention(n) for n in TIMED_WIDTHS}, half, patches
    )


def lanes_to_pin(device: Device) -> tuple[int, ...]:
    """Dawn gives Intel's subgroups twice the lanes that they need, and so half the registers."""
    can_pin = device.adapter.model[0] == _INTEL and "subgroup-size-control" in device.features
    return (16, 8) if can_pin else ()


def plainest(device: Device) -> TileCandidates:
    """One small tile for each op. Software GPUs take long to compile a large one."""
    shapes = {shape.operands == "i8": shape for shape in device.shapes}

    def matmul(eight_bit: bool) -> MatmulTile:
        tiles = (
            matrix_tiles(shapes[eight_bit], device.workgroup_bytes) if eight_bit in shapes else []
        )
        return tiles[-1] if tiles else (PORTABLE_EIGHT_BIT if eight_bit else PORTABLE)[1]

    def attention(width: int) -> list[AttentionTile]:
        portable = portable_attention(width)[1]
        if shape := shapes.get(False):
            tile = MatrixAttention(shape, width, 32, shape.rows, shape.depth, 32, team=1)
            if tile.can_be_built and tile.workgroup_bytes <= device.workgroup_bytes:
                return [tile, portable]
        return [portable]

    attentions = {n: attention(n) for n in TIMED_WIDTHS}
    floats = matmul(False)
    patches = [replace(floats, patch=True)] if floats.shape else []
    return TileCandidates([floats], [matmul(True)], attentions, [], patches)


def assuming(tiles: TileCandidates, truncates: bool = False) -> Tuning:
    """At the pace of a software GPU, with 8-bit matmuls twice as fast, f16 and patches between."""
    speeds, patches = _apart(
        [
            speed_at(tile, _SOFTWARE_RATE * (1 + tile.eight_bit + (tile.half or tile.patch) / 2))
            for tile in tiles.matmuls
        ]
    )
    attention = {width: tuple(some) for width, some in tiles.attention.items()}
    return Tuning(speeds, attention, _SOFTWARE_BANDWIDTH, truncates, patches=patches)


def _apart(speeds: Sequence[Speed]) -> tuple[tuple[Speed, ...], tuple[Speed, ...]]:
    """Those that serve any matmul, and the patches."""
    patches = tuple(speed for speed in speeds if speed.tile.patch)
    return tuple(speed for speed in speeds if speed not in patches), patches


def encoded(tuning: Tuning) -> dict[str, Any]:
    return asdict(tuning)


def decoded(stored: Mapping[str, Any]) -> Tuning:
    """Raises ValueError for anything that `encoded` did not make."""
    return TypeAdapter(Tuning).validate_python(stored)


class Tuner:
    """All its kernels start compiling at once, side by side. `measure` waits for them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # Software GPUs serve only tests, where timings would make one run differ from the next.
        self._timing = device.adapter.kind != "software"
        everything = candidates(device.shapes, device.workgroup_bytes, lanes_to_pin(device))
        if not (device.on_dawn and "shader-f16" in device.features):  # wgpu cannot reinterpret f16
            attention = {
                width: [tile for tile in some if not tile.half]
                for width, some in everything.attention.items()
            }
            everything = replace(everything, half=[], attention=attention)
        self._tiles = tiles = everything if self._timing else plainest(device)
        self._matmuls = {t: checks.matmul_check(t) for t in tiles.matmuls}
        self._attentions = {
            (width, tile): checks.attention_check(tile, width if self._timing else 32)
            for width, some in tiles.attention.items()
            for tile in (some if self._timing else some[:1])
        }
        if self._timing:
            self._matmuls = {key: each.specialised() for key, each in self._matmuls.items()}
            self._attentions = {key: each.specialised() for key, each in self._attentions.items()}
        self._packing = checks.packing_check()
        self._rounding = checks.rounding_check(shuffles=bool(device.shapes or lanes_to_pin(device)))
        with device.faults():
            for check in *self._matmuls.values(), *self._attentions.values():
                device.request(check.dispatch)
            device.request(self._packing.dispatch)
            device.request(self._rounding.dispatch)

    def measure(self) -> Tuning:
        """Raises DeviceError if no candidate for some op gives the right results."""
        with self._device.faults(), closing(Trials(self._device)) as trials:
            passed = self._passed(trials)
            truncates = not self._packing.passes(trials)
            if not self._timing:
                return assuming(passed, truncates)
            clock = Clock(trials)
            speeds, patches = _apart(clock.speeds(passed.matmuls))
            rate = max(speed.rate for speed in speeds if speed.tile in passed.floats)
            attention = {n: clock.ranked(some, n, rate) for n, some in passed.attention.items()}
            kept, bandwidth = _worth_keeping(speeds), clock.bandwidth()
            return Tuning(kept, attention, bandwidth, truncates, specialises=True, patches=patches)

    def _passed(self, trials: Trials) -> TileCandidates:
        wrong = {
            key
            for key, check in (*self._matmuls.items(), *self._attentions.items())
            if not check.passes(trials)
        }
        tiles = self._tiles
        floats, eight_bit, half, patches = (
            [tile for tile in some if tile not in wrong]
            for some in (tiles.floats, tiles.eight_bit, tiles.half, tiles.patches)
        )
        attention = {
            width: [tile for tile in some if (width, tile) not in wrong]
            for width, some in self._tiles.attention.items()
        }
        if not floats:
            raise DeviceError("their matmuls are wrong.")
        any_width = any(isinstance(t, PortableAttention) for t in attention[TIMED_WIDTHS[-1]])
        in_f32 = (any(not tile.half for tile in some) for some in attention.values())
        if not (all(in_f32) and any_width):
            raise DeviceError("their attention is wrong.")
        eight_bit = eight_bit if self._rounding.passes(trials) else []
        return TileCandidates(floats, eight_bit, attention, half, patches)


def _worth_keeping(speeds: Sequence[Speed]) -> tuple[Speed, ...]:
    def best(like: MatmulTile) -> float:
        kind = like.eight_bit, like.half
        return max(
            speed.rate for speed in speeds if (speed.tile.eight_bit, speed.tile.half) == kind
        )

    return tuple(each for each in speeds if each.rate >= _WORTH_KEEPING * best(each.tile))
