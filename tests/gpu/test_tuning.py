"""Checking and timing the candidates, and choosing among them."""

import json
from contextlib import closing
from dataclasses import astuple, replace
from types import SimpleNamespace

import numpy as np
import pytest

from calotype.errors import DeviceError
from calotype.gpu import checks, clock, shaders, tuning
from calotype.gpu import device as device_module
from calotype.gpu import trials as trials_module
from calotype.gpu.attention_tiles import PortableAttention
from calotype.gpu.device import Device
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.matmul_tiles import PORTABLE, PORTABLE_EIGHT_BIT, PORTABLE_HALF, MatmulTile
from calotype.gpu.stopwatch import Stopwatch
from calotype.gpu.tiles import Speed, Tuning, choose_attention, choose_matmul, speed_at
from calotype.gpu.trials import Trials
from calotype.runtime import Runtime
from calotype.runtime.self_test import self_test
from tests.conftest import only_matrix, only_portable
from tests.support.gpus import untuned


@pytest.fixture
def device(path_options):
    with closing(Runtime(**path_options)) as runtime:
        return runtime._executor.device


@only_portable
def test_every_portable_tile_is_checked_and_timed(device, monkeypatch):
    monkeypatch.setattr(device, "adapter", replace(device.adapter, kind="integrated"))
    smaller = {"TIMED_WAVES": 2, "_LARGEST_WAVE": 4, "_WARM_SECONDS": 0, "_COLUMNS": 128}
    smaller |= {"_ATTENTIONS": {}, "_WIDE_ATTENTION": (1, 64, 64), "_NOISE_BYTES": 4 << 20}
    for name, value in smaller.items():
        monkeypatch.setattr(clock, name, value)
    monkeypatch.setattr(tuning, "_WORTH_KEEPING", 0)
    half = PORTABLE_HALF * device.on_dawn
    measured = tuning.Tuner(device).measure()
    assert [speed.tile for speed in measured.speeds] == [*PORTABLE, *PORTABLE_EIGHT_BIT, *half]
    assert all(0 < speed.seconds[0] <= speed.seconds[-1] for speed in measured.speeds)
    in_half = 2 * device.on_dawn
    assert [len(ranked) for ranked in measured.attention.values()] == [3 + in_half] * 3 + [3]
    stored = json.loads(json.dumps(tuning.encoded(measured)))
    assert astuple(tuning.decoded(stored)) == astuple(measured)


@only_portable
@pytest.mark.parametrize("ticked", [0.0, -1.0, 1e-9, 1e6])
def test_a_gpu_clock_that_is_wrong_is_not_believed(device, monkeypatch, ticked):
    monkeypatch.setattr(Stopwatch, "seconds", lambda self, stamps: [ticked])
    host = SimpleNamespace(perf_counter=iter([5.0, 5.5]).__next__)
    monkeypatch.setattr(trials_module, "time", host)
    with closing(Trials(device)) as trials:
        assert trials.timed(lambda recording: None) == 0.5


@only_portable
def test_a_busy_host_does_not_lengthen_a_trial(device, monkeypatch):
    monkeypatch.setattr(Stopwatch, "seconds", lambda self, stamps: [0.003])
    host = SimpleNamespace(perf_counter=iter([5.0, 5.004, 6.0, 6.1]).__next__)
    monkeypatch.setattr(trials_module, "time", host)
    with closing(Trials(device)) as trials:
        assert [trials.timed(lambda recording: None) for _ in range(2)] == [0.003, 0.003]


@only_portable
def test_kernels_compiled_for_one_epilogue_pass_the_self_test(device):
    """Real GPUs use them, and the software GPU of the other tests does not."""
    specialising = replace(untuned(device), specialises=True)
    assert not self_test(GpuExecutor(device, specialising))


@only_matrix
def test_a_tile_that_computes_wrongly_is_never_used(device, monkeypatch):
    result, wrong = Trials.result, {"attention_matrix", "rotate"}

    def faulty(self, dispatch, inputs):
        return result(self, dispatch, inputs) * (1.01 if dispatch.kernel.template in wrong else 1)

    monkeypatch.setattr(Trials, "result", faulty)
    measured = tuning.Tuner(device).measure()
    assert measured.uses_matrices
    assert isinstance(choose_attention(measured, 64), PortableAttention)
    assert not measured.eight_bit_pays(4096, 4096, 4096)
    wrong.add("matmul_matrix")
    with pytest.raises(DeviceError, match="matmuls are wrong"):
        tuning.Tuner(device).measure()


_TRUNCATING = """
fn cut(a: vec2f) -> u32 {
    let nearest = pack2x16float(a);
    let too_far = abs(unpack2x16float(nearest)) > abs(a);
    return nearest - u32(too_far.x) - (u32(too_far.y) << 16u);
}"""


@only_portable
def test_a_gpu_that_truncates_is_noticed_and_made_to_round(device, monkeypatch):
    def source(dispatch):
        return shaders.source(dispatch).replace(" pack2x16float(", " cut(") + _TRUNCATING

    monkeypatch.setattr(device_module, "source", source)
    check = checks.packing_check()
    rounding = replace(check.dispatch, kernel=check.dispatch.kernel.with_options(truncates=True))
    (value,) = check.inputs
    numbers = np.geomspace(1e-7, 6e4, 64, dtype="f4") * np.resize([1, -1], 64).astype("f4")
    with closing(Trials(Device(device.adapter, matrix=False))) as trials:
        assert not check.passes(trials)
        rounded = trials.result(rounding, {value: numbers})
    assert np.array_equal(rounded.reshape(-1), numbers.astype("f2"))


def test_tiles_follow_the_measurements():
    large, small = MatmulTile(128, 128, 8), MatmulTile(64, 64, 4)
    speeds = Speed(large, 128, (30e-6, 60e-6)), Speed(small, 128, (20e-6, 25e-6, 45e-6, 50e-6))
    measured = Tuning(speeds, {}, 1e12)
    assert choose_matmul(measured, 4096, 4096, 4096)[:2] == (large, 1)
    assert choose_matmul(measured, 1024, 1024, 256)[:2] == (small, 1)
    assert choose_matmul(measured, 128, 1280, 11520).parts > 4  # too few tiles to fill the GPU


@pytest.mark.parametrize(
    ("rate", "columns", "pays"), [(200e12, 4096, True), (90e12, 4096, False), (200e12, 64, False)]
)
def test_eight_bits_are_used_only_where_they_are_faster(rate, columns, pays):
    speeds = speed_at(PORTABLE[0], 100e12), speed_at(PORTABLE_EIGHT_BIT[0], rate)
    assert Tuning(speeds, {}, 1e12).eight_bit_pays(4096, columns, 4096) == pays


@only_matrix
def test_rounding_with_pinned_lanes(device):
    check = checks.rounding_check(shuffles=True, fewest_lanes=device.shapes[0].lanes)
    with closing(Trials(device)) as trials:
        assert check.passes(trials)
