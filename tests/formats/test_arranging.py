"""Weights that are put in another order as they are read."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from calotype.formats import open_tensors
from calotype.formats.kernel_order import stacked, taps_first
from calotype.formats.tensors import Stacked, computed

SHAPES = {"q": (8, 16), "k": (8, 16), "v": (8, 16), "narrow": (8, 8), "kernel": (5, 8 * 9)}
ARRAYS = {
    name: np.random.default_rng(seed).standard_normal(shape).astype("f2")
    for seed, (name, shape) in enumerate(SHAPES.items())
}
ranges = st.tuples(st.integers(0, 767), st.integers(1, 768))


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    path = tmp_path_factory.mktemp("arranging") / "weights.safetensors"
    save_file(ARRAYS | {"single": ARRAYS["q"].astype("f4")}, path)
    return open_tensors(path).tensors


@given(ranges)
def test_any_bytes_of_a_stack_can_be_read(tensors, wanted):
    start, size = wanted
    expected = np.concatenate([ARRAYS[name] for name in "qkv"]).tobytes()
    stack = stacked([tensors[name] for name in "qkv"])
    assert stack.shape == (24, 16)
    assert stack.span()[start : start + size].read().tobytes() == expected[start : start + size]


@given(ranges)
def test_any_bytes_of_a_turned_kernel_can_be_read(tensors, wanted):
    start, size = wanted[0] % 720, wanted[1]
    expected = ARRAYS["kernel"].reshape(5, 8, 9).transpose(0, 2, 1).tobytes()
    span = taps_first(tensors["kernel"]).span()
    assert span[start : start + size].read().tobytes() == expected[start : start + size]


def test_only_matrices_that_are_stored_alike_are_stacked(tensors):
    q = tensors["q"]
    made = computed("made", q.shape, lambda: ARRAYS["q"], q.encoding)
    for other in tensors["narrow"], tensors["single"], replace(q, scale=q), Stacked((q,)), made:
        assert stacked([q, other]) is None


def test_each_order_has_an_identity_of_its_own(tensors):
    q, k, kernel = tensors["q"], tensors["k"], tensors["kernel"]
    assert stacked([q, k]).identity == stacked([q, k]).identity != stacked([k, q]).identity
    assert taps_first(kernel).identity == taps_first(kernel).identity != kernel.identity
