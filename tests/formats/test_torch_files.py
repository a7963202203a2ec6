"""Torch files are read as data. tests/reference/torch_files.py compares with PyTorch itself."""

import pickle
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from calotype import Engine, Lora, demo
from calotype.errors import InputError
from calotype.formats import open_tensors
from tests.fuzz.targets import torch_pickle
from tests.support import torch_files
from tests.support.pictures import picture
from tests.support.torch_files import Called, View, deflated, legacy, zipped

W = np.arange(24, dtype=np.float32)
in_each_container = pytest.mark.parametrize("save", [zipped, deflated, legacy])


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("torch")


def read(folder, data):
    (folder / "m.pt").write_bytes(data)
    return {name: t.array().tolist() for name, t in open_tensors(folder / "m.pt").tensors.items()}


@in_each_container
def test_a_checkpoint_gives_its_state_dict_alone(tmp_path, save):
    weights = {"a.weight": W.reshape(4, 6), "ids": np.arange(3), "empty": np.zeros((0, 2), "f2")}
    checkpoint = {
        "global_step": 470_000,
        "callbacks": {("a", "tuple"): Called("numpy.scalar", ("f8",))},
        "optimizer_states": [{"state": {0: {"exp_avg": -W}}}],
        "state_dict": weights,
    }
    assert read(tmp_path, save(checkpoint)) == {name: w.tolist() for name, w in weights.items()}
    assert open_tensors(tmp_path / "m.pt").metadata == {"global_step": "470000"}


PARAMETER = Called("torch._utils._rebuild_parameter", (W, True, {}))
PARAMETER_DICT = Called("torch.nn.ParameterDict", (), {"_parameters": {"*": PARAMETER}})


@pytest.mark.parametrize(
    ("root", "names"),
    [
        ({"params": {"w": -W}, "params_ema": {"w": W}}, ["w"]),
        ({"string_to_param": PARAMETER_DICT, "name": "ink"}, ["string_to_param.*"]),
        ({"image_proj": {"w": W}, "ip_adapter": {1: [W]}}, ["image_proj.w", "ip_adapter.1.0"]),
        ({"model": {"name": "x"}, "w": W}, ["w"]),
        (Called("collections.OrderedDict", ([["w", W]],)), ["w"]),
        (W, ["tensor"]),
    ],
)
def test_names(tmp_path, root, names):
    assert read(tmp_path, zipped(root)) == dict.fromkeys(names, W.tolist())


@settings(max_examples=150)
@given(
    st.sampled_from([zipped, deflated, legacy]),
    st.integers(0, 25),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 8)), max_size=3),
)
def test_a_view_is_read_by_its_strides_unless_it_leaves_its_storage(scratch, save, offset, axes):
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    places = offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)
    data = save({"whole": W, "view": View(W, offset, shape, strides)})
    if places.max(initial=0) < len(W):
        assert read(scratch, data)["view"] == W[places].tolist()
    else:
        with pytest.raises(InputError, match="'view' lies outside its storage"):
            read(scratch, data)


@in_each_container
def test_nothing_that_a_pickle_names_is_imported_or_called(tmp_path, monkeypatch, save):
    (tmp_path / "planted.py").write_text("def hook(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    hooks = [Called("os.mkdir", (str(tmp_path / "ran"),)), Called("planted.hook")]
    assert read(tmp_path, save({"hooks": hooks, "w": W})) == {"w": W.tolist()}
    assert not (tmp_path / "ran").exists()
    assert "planted" not in sys.modules

    pickle.loads(torch_files.Pickler(legacy=False).dumps(hooks))  # as an unpickler would
    assert (tmp_path / "ran").exists()
    assert sys.modules.pop("planted")


@in_each_container
def test_half_of_a_download_is_refused(tmp_path, save):
    data = save({"w": W})
    for length in range(20, len(data), 7):
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path, data[:length])


def test_a_damaged_compressed_tensor_is_refused_when_it_is_read(tmp_path):
    data = bytearray(deflated({"w": W}))
    data[data.index(b"any/data/0") + 30] ^= 1
    with pytest.raises(InputError, match=r"m\.pt is damaged.*cannot be unpacked"):
        read(tmp_path, data)


OPCODES = st.sampled_from(
    [bytes([code]) for code in b"()]}NRbQstuaeld012\x81\x85\x86\x87\x88\x8f\x90\x91\x92\x93\x94"]
    + [b"K\1", b"q\0", b"h\0", b"U\1w", b"U\5model", b"U\x0b_parameters"]
    + [b"ccollections\nOrderedDict\n", b"ctorch._utils\n_rebuild_parameter\n"]
)


@settings(max_examples=400)
@given(st.lists(OPCODES, max_size=12))
def test_any_pickle_is_refused_or_reads_in_full(scratch, opcodes):
    torch_pickle(b"}(N" + b"".join(opcodes) + b".", scratch)


def test_a_ckpt_and_a_pt_lora_of_the_demo_make_its_picture(tmp_path):
    """A .ckpt has no metadata, so the demo's unusual sizes go in as text beside its weights."""
    model, lora = tmp_path / "demo.ckpt", tmp_path / "neon.pt"
    notes = open_tensors(demo.model_path()).metadata
    weights = load_file(demo.model_path()) | {"v_pred": np.zeros(0, np.float32)}
    model.write_bytes(zipped({"state_dict": weights, **notes}))
    lora.write_bytes(legacy(load_file(demo.lora_paths()[1])))
    job = {"prompt": "hills, neon", "size": (64, 64), "steps": 2, "seed": 1, "device": "cpu"}
    with Engine() as engine:
        expected = picture(engine, **job, loras=[Lora(demo.lora_paths()[1])])
        found = picture(engine, **job, model=model, loras=[Lora(lora)])
    np.testing.assert_array_equal(found, expected)
