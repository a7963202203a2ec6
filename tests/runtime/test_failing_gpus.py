"""First tries, what is remembered of them, and dead processes. rigs/faults.py has real faults."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from calotype.cli import main
from calotype.compiler.executor import DeviceLost
from calotype.errors import Cancelled, DeviceError, Remedy
from calotype.gpu import device as device_module
from calotype.gpu import tuning
from calotype.gpu.executor import GpuExecutor
from calotype.gpu.matmul_tiles import PORTABLE, PORTABLE_HALF
from calotype.gpu.stream import Stream
from calotype.gpu.tiles import speed_at
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.runtime import Runtime, crashes, devices, doctor, first_try, gpu_troubles, records
from calotype.runtime import self_test as self_tests
from calotype.runtime.paths import GpuPath, listing
from calotype.system.tasks import cancellable
from tests.conftest import only_matrix, only_portable
from tests.support.adapters import invented, list_only
from tests.support.gpus import untuned

CARD = invented("Card")
PATH = GpuPath(CARD, "portable")
BEGUN = "import os, sys, time; trace = open(sys.argv[1] + '/trace', 'w'); "


@pytest.fixture
def new_home(monkeypatch, tmp_path):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path))
    monkeypatch.setattr(records, "_in_memory", {})
    return tmp_path


@pytest.fixture
def card(new_home, monkeypatch):
    list_only(monkeypatch, CARD)


def test_a_crash_in_the_first_try_is_remembered_for_that_driver(card, monkeypatch, capsys):
    monkeypatch.setattr(first_try, "_SCRIPT", BEGUN + "os.abort()")
    tries = []
    monkeypatch.setattr(devices, "first_try", lambda p: tries.append(p) or first_try.first_try(p))
    for _ in range(2):
        runtime = Runtime()
        assert (runtime.path, len(tries)) == ("cpu", 1)
        (notice,) = runtime.notices
        assert "not used on Card" in notice and "first try crashed" in notice
        assert notice.remedy is Remedy.RETRY_GPU and gpu_troubles() == [notice]
    with pytest.raises(DeviceError, match=r"first try crashed .*\. Update the graphics driver"):
        Runtime(device="gpu")

    assert main(["devices", "--retry", "--json"]) == 0
    assert gpu_troubles() == []
    Runtime()
    assert len(tries) == 2

    list_only(monkeypatch, replace(CARD, driver="2.0"))
    assert gpu_troubles() == []
    Runtime()
    assert len(tries) == 3


def test_a_first_try_can_be_stopped_and_then_counts_for_nothing(card, monkeypatch):
    monkeypatch.setattr(first_try, "_SCRIPT", BEGUN + "time.sleep(600)")
    with cancellable(lambda: True), pytest.raises(Cancelled):
        Runtime()
    assert gpu_troubles() == []


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}'])
def test_an_unreadable_record_counts_as_none(new_home, text):
    records.avoid(PATH.subject, "it crashed.")
    (file,) = records.folder().glob("*.json")
    file.write_text(text)
    assert records.read(PATH.subject).is_clean


def test_a_failure_that_cannot_be_written_lasts_for_the_process(new_home):
    (new_home / "cache").write_text("not a folder")
    records.avoid(PATH.subject, "it crashed.")
    assert records.read(PATH.subject).failure
    records.forget_failures()
    assert records.read(PATH.subject).is_clean


@pytest.mark.parametrize(
    ("dawn", "wgpu", "chosen"),
    [
        pytest.param([(10,)], 12, "wgpudawn", id="about as fast"),
        pytest.param([(10,), (10,)], 15, "wgpu", id="slower twice"),
        pytest.param([(10, 17)], 15, "wgpudawn", id="faster with f16 sums"),
        pytest.param([(3, 5), (10, 17)], 10, "wgpudawn", id="first timed on a slowed GPU"),
    ],
)
def test_dawn_is_used_unless_it_is_much_slower(new_home, monkeypatch, dawn, wgpu, chosen):
    list_only(monkeypatch, CARD, replace(CARD, library="wgpu"))
    readings = {"wgpudawn": list(dawn), "wgpu": [(wgpu,)]}

    def timed(path):
        rates = readings[path.adapter.library].pop(0)
        speeds = tuple(map(speed_at, (PORTABLE[0], PORTABLE_HALF[0]), rates))
        return records.GpuRecord(path.subject, tuning.encoded(tuning.Tuning(speeds, {}, 1.0)))

    monkeypatch.setattr(devices, "first_try", timed)
    for _ in range(2):
        assert devices._on_the_better_library(PATH).adapter.library == chosen
        assert not any(readings.values())


@only_matrix
def test_matrices_that_lose_their_timing_are_not_used(path_options, monkeypatch):
    monkeypatch.setattr(tuning.Tuning, "uses_matrices", False)
    assert Runtime(device="gpu").path == "portable"


@only_matrix
def test_a_later_start_tries_nothing(path_options, monkeypatch):
    path = Runtime(**path_options)._device.gpu_path
    records.write(records.read(path.subject))  # an earlier test may have had another home
    monkeypatch.setattr(records, "_in_memory", {})
    monkeypatch.setattr(devices, "first_try", lambda path: pytest.fail("tried again"))
    assert Runtime(**path_options).notices == []


@only_matrix
def test_a_path_that_computes_wrongly_is_not_used(path_options, new_home, monkeypatch):
    run = GpuExecutor.run

    def faulty(self, layout, inputs, results, stop):
        run(self, layout, inputs, results, stop)
        if self.device.shapes and "attention" in results:
            results["attention"][-1] = 0

    monkeypatch.setattr(GpuExecutor, "run", faulty)
    monkeypatch.setattr(first_try, "_command", lambda: None)  # as in a program that embeds Python
    runtime = Runtime(device="gpu")
    assert runtime.path == "portable"
    assert "matrix kernels are not used" in runtime.notices[0]
    with pytest.raises(DeviceError, match=r"failed the self-test \(wrong results for attention\)"):
        Runtime(**path_options)
    report = doctor.report()
    assert "matrix kernels on wgpudawn: NOT USED" in report
    assert "portable kernels on wgpu: passed" in report
    assert "portable kernels on wgpudawn: passed" in report


@only_portable
def test_the_whole_self_test_of_a_real_gpu(path_options, monkeypatch):
    executor = Runtime(**path_options)._executor
    monkeypatch.setattr(
        executor.device, "adapter", replace(executor.device.adapter, kind="discrete")
    )
    assert self_tests.self_test(executor) == ()


@only_portable
def test_the_self_test_notices_flushed_subnormals(path_options, monkeypatch):
    source = device_module.source
    flushing = (
        "fn flushed(a: vec2f) -> u32 "
        "{ return pack2x16float(select(a, vec2f(), abs(a) < vec2f(6.1e-5))); }"
    )

    def flushing_source(dispatch):
        return (
            source(dispatch)
            .replace("pack2x16float(", "flushed(")
            .replace("unflushed(", "unpack2x16float(")
            + flushing
        )

    monkeypatch.setattr(device_module, "source", flushing_source)
    device = device_module.Device(Runtime(**path_options)._executor.device.adapter, matrix=False)
    (remark,) = self_tests.self_test(GpuExecutor(device, untuned(device)))
    assert "flushes" in remark


@only_matrix
def test_a_path_that_keeps_resetting_is_given_up(path_options, monkeypatch, tmp_path):
    Runtime(device="gpu", kernels="portable")
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path))
    runtime, submit = Runtime(device="gpu"), Stream.submit

    def resetting(self):
        if self.device.shapes:
            raise DeviceLost
        submit(self)

    monkeypatch.setattr(Stream, "submit", resetting)
    graph = Graph("test", {"out": ops.relu(placeholder("x", (8, 8)))})
    assert (runtime.run(graph, {"x": np.ones((8, 8), "f4")})["out"] == 1).all()
    assert "goes on with the portable path" in runtime.incidents[-1]
    assert "reset 3 times in a row" in gpu_troubles()[0]


def test_the_next_start_avoids_what_a_crashed_process_was_using(card):
    script = (
        "import os\n"
        "from calotype.runtime.crashes import watching\n"
        "from calotype.runtime.records import Subject\n"
        f"with watching({PATH.subject!r}, 'Card'): os.abort()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode
    (notice,) = Runtime().notices
    assert "Calotype crashed (aborted) while working on Card" in notice
    assert gpu_troubles() == [notice]
    assert list(records.folder().glob("running/*")) == []


def leave_journal(subject=PATH.subject, trace="", *, booted=None, traces_every_crash=True):
    booted = booted or crashes.psutil.boot_time()
    line = crashes._CODING.dump_json(crashes._Work(subject, "Card", booted, traces_every_crash))
    (records.folder() / "running").mkdir(parents=True, exist_ok=True)
    (records.folder() / "running" / "dead.journal").write_bytes(line + b"\n" + trace.encode())


def test_a_killed_process_is_mentioned_but_blames_nothing(card):
    for _ in range(2):
        leave_journal()
        (news,) = gpu_troubles()
        assert "was killed" in news and gpu_troubles() == []


@pytest.mark.parametrize("doubt", [{"booted": 1.0}, {"traces_every_crash": False}])
def test_an_unexplained_end_counts_the_second_time(card, doubt):
    leave_journal(**doubt)
    assert "ended abruptly" in gpu_troubles()[0] and gpu_troubles() == []
    leave_journal(**doubt)
    assert "twice ended abruptly" in Runtime().notices[0]


def test_a_crash_while_listing_gpus_leaves_the_cpu(card):
    leave_journal(listing("wgpudawn"), "Fatal Python error: Segmentation fault")
    assert "wgpudawn is not used to look for GPUs" in Runtime().notices[0]


def test_a_live_process_is_not_taken_for_dead(card):
    journal = crashes._Journal(records.folder() / "running")
    journal.begin(PATH.subject, "Card")
    assert gpu_troubles() == []
    journal._close()


@only_portable
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_gets_an_error_instead_of_hanging(path_options):
    script = """
import os, signal, numpy
from calotype import DeviceError
from calotype.graph import ops, tensor
from calotype.runtime import Runtime
graph = tensor.Graph("test", {"out": ops.relu(tensor.placeholder("x", (8, 8)))})
run = lambda runtime: runtime.run(graph, {"x": numpy.ones((8, 8), "f4")})["out"].sum()
run(inherited := Runtime("gpu", "portable"))
if os.fork() == 0:
    signal.alarm(60)
    for attempt in (lambda: run(inherited), lambda: Runtime("gpu")):
        try:
            attempt()
        except DeviceError as error:
            print("forked" in str(error))
else:
    print(os.wait()[1], run(inherited))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "0", "64.0"], done.stderr
