"""Convolutions whose tiles are patches of the image."""

import pytest

from calotype.gpu import matmuls
from calotype.gpu.matmul_tiles import Grids, MatmulTile
from calotype.gpu.tiles import Speed, Tuning, choose_matmul
from calotype.graph import ops
from tests.conftest import only_matrix
from tests.graph.test_eight_bit import activations, error, run_planned, stored
from tests.graph.test_ops import convolved
from tests.support.gpus import GEFORCE


@only_matrix
@pytest.mark.parametrize(
    ("shape", "options", "max_buffer", "parts"),
    [
        ((2, 11, 15, 32), {}, None, 1),
        ((1, 4, 8, 176), {}, None, 6),
        ((2, 15, 14, 32), {"wrap": True}, None, 1),
        ((1, 31, 15, 16), {"wrap": True}, 12288, 1),
        ((1, 31, 15, 16), {"padding": (0, 1)}, 12288, 1),
        ((1, 8, 8, 16), {"upsample_to": (15, 15)}, None, 1),
        ((2, 7, 15, 16), {"upsample_to": (14, 30)}, None, 1),
        ((1, 12, 15, 16), {"upsample_to": (24, 30), "wrap": True}, 16384, 1),
    ],
)
def test_patches_against_numpy(path_options, monkeypatch, shape, options, max_buffer, parts):
    tiled, used = matmuls.tiled_matmul, set()

    def noted(step, tile, parts=1):
        used.add((tile.patch, parts))
        return tiled(step, tile, parts)

    monkeypatch.setattr(matmuls, "tiled_matmul", noted)
    (x, xs), (w, ws) = activations(*shape), stored(24, 9 * shape[-1], "F16")
    result, _ = run_planned(path_options, ops.conv(x, w, **options), xs, max_buffer=max_buffer)
    plain = dict(options)
    if size := plain.pop("upsample_to", None):
        xs = xs.repeat(2, 1).repeat(2, 2)[:, : size[0], : size[1]]
    assert (True, parts) in used
    assert error(result, convolved(xs, ws.reshape(24, -1, 3, 3), **plain)) < 1e-3


@pytest.mark.parametrize(
    ("grids", "is_patch"),
    [
        (Grids(1, 256, 256, 128), True),
        (Grids(1024, 8, 8, 128), False),
        (Grids(1, 256, 256, 136), False),
    ],
)
def test_patches_are_used_where_they_fit_the_image_and_its_channels(grids, is_patch):
    plain = Speed(MatmulTile(256, 128, 64, 64, 4, shape=GEFORCE[0]), 128, (30e-6,))
    patch = Speed(MatmulTile(256, 128, 64, 64, 4, shape=GEFORCE[0], patch=True), 128, (20e-6,))
    tuning = Tuning((plain,), {}, 1e12, patches=(patch,))
    chosen = choose_matmul(tuning, 65536, 128, 9 * grids.channels, grids=grids)
    assert chosen.tile.patch == is_patch
