"""The numpy path on several cores."""

import itertools
import threading

import numpy as np
import pytest
import threadpoolctl

from calotype.benchmark.subjects import random_tensors
from calotype.cpu import workers
from calotype.errors import Cancelled
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Runtime


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(workers, "count", lambda: 4)


def test_pieces_give_what_whole_steps_give(monkeypatch):
    layout = {"kernel": (264, 72, 3, 3), "qkv": (792, 264), "bias": (792,)}
    w = {name: weight(stored) for name, stored in random_tensors("test", layout, "Q8_0").items()}
    shapes = {"x": (3, 23, 19, 72), "gate": (3, 264), "cos": (437, 88), "sin": (437, 88)}
    x, gate, cos, sin = itertools.starmap(placeholder, shapes.items())
    tokens = ops.silu(ops.conv(x, w["kernel"])).reshape(3, 437, 264)
    q, k, v = ops.linear(ops.layer_norm(tokens, 1e-5) * gate, w["qkv"], w["bias"]).split(3)
    q = ops.rope(q, cos, sin, interleaved=True)
    graph = Graph("test", {"out": tokens + ops.attention(q, k, v, 3, causal=True) * gate})
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}

    def cut_into(size):
        for name in ("workers.BLOCK", "epilogue.BLOCK", "attention.BLOCK", "matmul._LEAST_WORK"):
            monkeypatch.setattr(f"calotype.cpu.{name}", size)

    monkeypatch.setattr(workers, "count", lambda: 32)
    cut_into(1 << 14)
    in_pieces = Runtime("cpu").run(graph, inputs)["out"]
    monkeypatch.setattr(workers, "count", lambda: 1)
    cut_into(1 << 40)
    whole = Runtime("cpu").run(graph, inputs)["out"]
    np.testing.assert_allclose(in_pieces, whole, atol=1e-4 * np.abs(whole).max())


def test_pieces_run_side_by_side_with_the_callers_error_settings(four_cores):
    together, seen = threading.Barrier(4, timeout=30), []

    def piece():
        together.wait()
        seen.append(np.geterr()["over"])

    with np.errstate(all="ignore"), workers.spreading(lambda: False) as spread:
        spread([piece] * 4)
    assert seen == ["ignore"] * 4


def test_an_error_on_another_thread_reaches_the_caller(four_cores):
    together = threading.Barrier(4, timeout=30)

    def piece():
        together.wait()
        if threading.current_thread().name.startswith("numpy"):
            raise MemoryError

    with pytest.raises(MemoryError), workers.spreading(lambda: False) as spread:
        spread([piece] * 4)


def test_stop_begins_no_more_pieces_and_gives_blas_its_threads_back(four_cores):
    done = []
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        with pytest.raises(Cancelled), workers.spreading(lambda: len(done) >= 10) as spread:
            spread([lambda: done.append(1)] * 1000)
        assert threadpoolctl.threadpool_info() == before
    assert 10 <= len(done) < 14
