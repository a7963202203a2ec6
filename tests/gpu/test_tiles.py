"""Kernels for GPUs that are not here: that they fit, and that they compute the right thing."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jinja2
import pytest

from calotype.gpu import checks, shaders
from calotype.gpu import device as device_module
from calotype.gpu.attention_tiles import MatrixAttention
from calotype.gpu.device import Device
from calotype.gpu.matmul_tiles import MOST_THREADS
from calotype.gpu.tiles import choose_attention, choose_matmul
from calotype.gpu.trials import Trials
from calotype.gpu.tuning import assuming, candidates
from calotype.gpu.units import MatrixShape, matrix_shapes
from calotype.runtime import Runtime
from tests.conftest import only_portable

SHAPES = {
    "GeForce": [("f16", 16, 16, 16), ("i8", 16, 16, 32)],
    "Radeon": [("f16", 16, 16, 16), ("i8", 16, 16, 16)],
    "Battlemage": [("f16", 8, 16, 16), ("i8", 8, 16, 32)],
    "Arc A": [("f16", 8, 8, 16), ("i8", 8, 8, 32)],
    "Apple": [("f32", 8, 8, 8)],
    "lavapipe": [("f16", 8, 8, 8), ("i8", 8, 8, 8)],
    "no matrices": [],
}


def tiles_of(gpu, lanes, kibibytes):
    return candidates([MatrixShape(*shape, lanes) for shape in SHAPES[gpu]], kibibytes << 10)


@pytest.mark.parametrize("gpu", SHAPES)
def test_every_layer_gets_a_kernel_that_fits(gpu):
    """Any tile takes any matmul. No family has a head wider than 1152."""
    for lanes, kibibytes in itertools.product((8, 16, 32, 64), (16, 24, 32, 48, 64)):
        tiles = tiles_of(gpu, lanes, kibibytes)
        tuning = assuming(tiles)
        chosen = [choose_matmul(tuning, 77, 3, 72, eight_bit=bits).tile for bits in (False, True)]
        for width in range(8, 1160, 8):
            chosen.append(tile := choose_attention(tuning, width))
            assert not isinstance(tile, MatrixAttention) or tile.can_be_built
        for tile in itertools.chain(chosen, tiles.matmuls, *tiles.attention.values()):
            assert tile.workgroup_bytes <= kibibytes << 10
            assert tile.threads <= MOST_THREADS


@pytest.mark.parametrize(
    ("gpu", "lanes"), [("GeForce", 32), ("Radeon", 64), ("Battlemage", 16), ("Apple", 32)]
)
def test_real_gpus_get_matrix_kernels_within_32_kib(gpu, lanes):
    tiles = tiles_of(gpu, lanes, 32)
    assert tiles.floats[0].shape
    assert all(isinstance(tiles.attention[width][0], MatrixAttention) for width in (40, 64, 128))


def test_shapes_are_taken_from_what_dawn_lists():
    def config(operands, sums, m, n, k):
        kinds = {"component_type": operands, "result_component_type": sums}
        return kinds | {"m": m, "n": n, "k": k, "min_subgroup_size": 32, "max_subgroup_size": 64}

    in_f16, in_f32 = config("f16", "f16", 8, 8, 8), config("f32", "f32", 8, 8, 8)
    mixed = [config("f16", "f32", 16, 16, 16), config("f16", "f32", 16, 8, 8), in_f32]
    assert matrix_shapes([in_f16, in_f32], pinned=False) == (MatrixShape("f32", 8, 8, 8, 64),)
    assert matrix_shapes([in_f16, config("i8", "i32", 8, 8, 32)], pinned=False) == ()
    assert matrix_shapes(mixed, pinned=True) == tuple(
        MatrixShape("f16", 16, 16, 16, lanes, pinned=True) for lanes in (32, 64)
    )


@pytest.fixture
def emulating(path_options, monkeypatch):
    """Trials on a device whose matrix units are plain WGSL."""
    with closing(Runtime(**path_options)) as runtime:
        adapter = runtime._executor.device.adapter
    emulation = {"matrix_units.wgsl": Path(__file__).with_name("emulated_units.wgsl").read_text()}
    usual = shaders._templates()
    loader = jinja2.ChoiceLoader([jinja2.DictLoader(emulation), usual.loader])
    monkeypatch.setattr(shaders, "_templates", lambda: usual.overlay(loader=loader, cache_size=0))
    work = "fn work(group: u32, thread: u32) {"

    def source(dispatch):
        return shaders.source(dispatch).replace(work, work + " my_thread = thread;")

    monkeypatch.setattr(device_module, "source", source)
    with closing(Trials(Device(adapter, matrix=False))) as trials:
        yield trials


ONE_MATRIX = {"block_rows": 16, "block_columns": 16}
# lavapipe has 32 KiB of workgroup memory, so the largest tiles run at half their depth. Four are
# made smaller, since their emulation takes long to compile.
EMULATED = {
    "GeForce matmul": lambda: checks.matmul_check(tiles_of("GeForce", 32, 32).floats[0]),
    "GeForce 8-bit matmul": lambda: checks.matmul_check(
        replace(tiles_of("GeForce", 32, 48).eight_bit[0], rows=32, columns=32, **ONE_MATRIX)
    ),
    "GeForce matmul, rows abreast": lambda: checks.matmul_check(
        replace(tiles_of("GeForce", 32, 48).floats[0], rows=32, columns=64, **ONE_MATRIX)
    ),
    "GeForce convolution in two layers": lambda: checks.convolution_check(
        replace(layered("GeForce"), rows=32, columns=32, **ONE_MATRIX)
    ),
    "GeForce patch": lambda: checks.convolution_check(
        replace(layered("GeForce"), rows=32, columns=32, words=4, patch=True, **ONE_MATRIX)
    ),
    "GeForce attention": lambda: attention("GeForce", 32, 64),
    "Radeon attention": lambda: attention("Radeon", 64, 40),
    "Battlemage convolution": lambda: checks.convolution_check(
        tiles_of("Battlemage", 16, 32).floats[0]
    ),
    "Battlemage attention": lambda: attention("Battlemage", 16, 40),
    "Arc A 8-bit matmul": lambda: checks.matmul_check(tiles_of("Arc A", 8, 32).eight_bit[0]),
    "Apple matmul": lambda: checks.matmul_check(tiles_of("Apple", 32, 32).floats[0]),
    "Apple patch": lambda: checks.convolution_check(
        replace(tiles_of("Apple", 32, 32).patches[0], rows=16, columns=16, **ONE_MATRIX)
    ),
    "Apple attention": lambda: checks.attention_check(
        MatrixAttention(MatrixShape("f32", 8, 8, 8, 32), 16, 16, 8, 32, 16, team=1), 16
    ),
}


def layered(gpu):
    return next(tile for tile in tiles_of(gpu, 32, 48).floats if tile.layers == 2)


def attention(gpu, lanes, width):
    return checks.attention_check(tiles_of(gpu, lanes, 32).attention[width][0], width)


@only_portable
@pytest.mark.parametrize("name", EMULATED)
def test_matrix_kernels_against_numpy(emulating, name):
    check = EMULATED[name]().specialised()
    assert check.dispatch.kernel.template.endswith("_matrix")
    assert check.error(emulating) <= check.tolerance
