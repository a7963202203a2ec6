import json
import os
import pickle
import struct
import time
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calotype.errors import InputError
from calotype.formats import limits, open_tensors
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.system.collector import collector_paused
from tests.fuzz.targets import model_file, model_seeds, torch_file, torch_seeds
from tests.support.headers import array, entry, gguf, row, safetensors, string
from tests.support.system import CAN_LINK
from tests.support.torch_files import Called, View, archive, deflated, legacy, zipped

MISTAKEN = {
    "is empty": b"",
    "is a web page": b"\n<!DOCTYPE html><html>Sign in</html>",
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "is a picture": b"\x89PNG\r\n\x1a\n" + bytes(50),
    "is JSON text": b'{"error":{"text": "Unauthorized"}}',
    "pickle that PyTorch did not write": pickle.dumps({"state_dict": {}}, protocol=2),
    "or a zip archive": b"PK\x03\x04" + bytes(60),
    "Unpack it": archive({"model.safetensors": b""}),
    "TorchScript": archive({"m/data.pkl": b"N.", "m/constants.pkl": b""}),
    "big-endian": archive({"m/data.pkl": b"N.", "m/byteorder": b"big"}),
    "unusual way": archive({"m/data.pkl": b"N."}, zipfile.ZIP_BZIP2),
    "holds no weights": zipped({"lr": 0.1}),
    "'ComplexFloatStorage'": zipped({"w": np.ones(1, np.complex64)}),
    "'_rebuild_qtensor'": zipped({"w": Called("torch._utils._rebuild_qtensor")}),
    "only zeros": bytes(5000),
    "is neither": b"Entry not found",
    "not valid JSON": safetensors(b"{oops"),
    "does not fit its shape": safetensors({"w": entry((2,))}, bytes(8)),
    "impossible shape": safetensors({"w": entry((-1,))}, bytes(8)),
    "is not described": safetensors({"w": 3}),
    "overlap": safetensors({"a": entry(), "b": entry()}, bytes(4)),
    "uses the number format 'F4'": safetensors({"w": entry(dtype="F4")}, bytes(4)),
    "uses the GGUF type IQ2_XXS": gguf([row(dimensions=(256,), kind=16)]),
    "uses the GGUF type number 999": gguf([row(kind=999)]),
    "is GGUF version 1": gguf(version=1),
    "not whole Q8_0 blocks": gguf([row(dimensions=(33,), kind=8)]),
    "holds tensor 'w' twice": gguf([row(), row(offset=32)]),
    "two shapes": gguf([row()], [array(b"comfy.gguf.orig_shape.w", 5, 1, struct.pack("<i", 2))]),
    "alignment": gguf([row()], [string(b"general.alignment") + struct.pack("<II", 4, 0)]),
}


@pytest.mark.parametrize("cause", MISTAKEN)
def test_one_line_names_the_file_and_the_cause(tmp_path, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(MISTAKEN[cause])
    with pytest.raises(InputError, match=cause) as raised:
        open_tensors(path)
    assert str(raised.value).startswith(str(path))
    assert "\n" not in str(raised.value)


def test_missing_files_links_folders_and_pipes(tmp_path):
    cases = {"gone": "does not exist", "": "folder with no"}
    if CAN_LINK:
        (tmp_path / "link").symlink_to(tmp_path / "gone")
        cases["link"] = "link to a file that has moved"
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        cases["pipe"] = "not an ordinary file"
    for name, cause in cases.items():
        with pytest.raises(InputError, match=cause):
            open_tensors(tmp_path / name)


@pytest.mark.parametrize("write", [write_safetensors, write_gguf])
def test_half_of_a_download_names_the_missing_bytes(tmp_path, write):
    path = write(tmp_path / "half.model", {"w": np.ones(5000, np.float32)})
    size = path.stat().st_size
    os.truncate(path, size - 10_000)
    with pytest.raises(InputError, match=rf"half\.model is cut off.*{size:,}.* 10,000 bytes are"):
        open_tensors(path)
    for length in range(50, 8, -1):
        os.truncate(path, length)
        with pytest.raises(InputError, match="is cut off inside its header"):
            open_tensors(path)


def tensors(count):
    return {f"layer.{n}.weight": entry(offsets=(4 * n, 4 * n + 4)) for n in range(count)}


FULL = limits.JSON_BYTES - 100
EXCESSES = {
    "bytes in its header": lambda: struct.pack("<Q", (1 << 32) - 1) + b"{",
    "tensors": lambda: safetensors(tensors(limits.TENSORS + 1)),
    "metadata entries": lambda: safetensors({"__metadata__": dict.fromkeys(range(99_999), "")}),
    "dimensions": lambda: safetensors({"w": entry([1] * 500_000)}),
    "characters in a tensor's name": lambda: safetensors({"w" * (FULL - 100): entry()}),
    "levels of nesting": lambda: safetensors(b'{"a":' + b"[" * 100_000),
    "items": lambda: safetensors(b'{"a":[' + b"{}," * (FULL // 3) + b"0]}"),
    "strings": lambda: safetensors(b'{"a":[' + b'"",' * (FULL // 3) + b"0]}"),
    "nesting in its quantisation": lambda: safetensors(
        {"__metadata__": {"_quantization_metadata": "[" * 100_000}}
    ),
    "has 9,223,372,036,854,775,808 tensors": lambda: gguf(counts=(1 << 63, 0)),
    "has 1,099,511,627,776 metadata entries": lambda: gguf(counts=(0, 1 << 40)),
    "more bytes in its header": lambda: gguf([], [array(b"a", 6, 1 << 60)]),
    "vocabulary entries": lambda: gguf([], [array(b"a", 8, 700_000, bytes(5_600_000))] * 3),
    "nests arrays": lambda: gguf([], [array(b"a", 9, 1, struct.pack("<IQ", 9, 1) * 10_000)]),
    "has 100 dimensions": lambda: gguf([row(dimensions=[1] * 100)]),
    "impossible shape": lambda: gguf([row(dimensions=[0, 1 << 31, 1 << 31])]),
    # Within every limit, and as costly to parse as can be.
    "is not described": lambda: safetensors(
        '{"a":["😀'.encode() + b"x" * (FULL - 2_000_000) + b'",' + b'{"b":0},' * 199_000 + b"0]}"
    ),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_past_a_limit_is_refused_within_a_second_and_200_mb(tmp_path, excess):
    path = tmp_path / "model"
    path.write_bytes(EXCESSES[excess]())
    start = time.thread_time()
    # A collection would walk all that earlier tests have left in this process.
    with collector_paused(), pytest.raises(InputError, match=excess) as raised:
        open_tensors(path)
    assert time.thread_time() - start < 1
    assert len(str(raised.value)) < 500
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            open_tensors(path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


TORCH_EXCESSES = {
    "opcodes": lambda: archive({"data.pkl": b"]" * (1 << 20)}),
    "bytes in its pickle": lambda: legacy({"text": "x" * limits.PICKLE_BYTES}),
    "levels in its pickle": lambda: archive({"data.pkl": b")" + b"\x85" * 100_000 + b"."}),
    "entries in its pickle": lambda: archive({"data.pkl": b")" + b"2\x86" * 30 + b"."}),
    "list of members": lambda: archive({f"{n:01000}": b"" for n in range(5000)}),
    "once unpacked": lambda: deflated({"w": np.zeros(1 << 20, np.float32)}),
    "bytes of tensors": lambda: zipped({"w": View(np.ones(1, "f4"), 0, (1 << 30,), (0,))}),
}


@pytest.mark.parametrize("excess", TORCH_EXCESSES)
def test_a_torch_file_past_a_limit_is_refused_within_two_seconds(tmp_path, excess):
    (tmp_path / "model").write_bytes(TORCH_EXCESSES[excess]())
    start = time.process_time()
    with pytest.raises(InputError, match=excess):
        open_tensors(tmp_path / "model")
    assert time.process_time() - start < 2


@pytest.mark.parametrize("write", [write_safetensors, write_gguf])
def test_the_headers_of_all_shards_count_together(tmp_path, write):
    for number in (1, 2, 3):
        write(tmp_path / f"m-0000{number}-of-00003.sft", {}, {str(number): "x" * (12 << 20)})
    with pytest.raises(InputError, match="bytes in its header"):
        open_tensors(tmp_path)


def test_a_header_at_the_limits_opens(tmp_path):
    tags = json.dumps({f"tag {n}": [n] for n in range(400_000)})  # as kohya's ss_tag_frequency
    header = tensors(limits.TENSORS) | {"__metadata__": {"tags": tags}}
    (tmp_path / "model").write_bytes(safetensors(header, bytes(4 * limits.TENSORS)))
    file = open_tensors(tmp_path / "model")
    assert (len(file.tensors), file.metadata["tags"]) == (limits.TENSORS, tags)


@pytest.mark.parametrize(
    "name", ["../x.sft", "{root}/x.sft", "..\\x.sft", "C:x.sft", "sub/../../x.sft", "x\0.sft", 3]
)
def test_an_index_cannot_name_a_shard_outside_its_folder(tmp_path, name):
    write_safetensors(tmp_path / "x.sft", {"w": np.ones(1, np.float32)})
    (tmp_path / "model" / "sub").mkdir(parents=True)
    index = tmp_path / "model" / "model.safetensors.index.json"
    name = name.format(root=tmp_path) if isinstance(name, str) else name
    index.write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(InputError, match="in its own folder"):
        open_tensors(index)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.mark.parametrize(
    ("target", "seeds"), [(model_file, model_seeds()), (torch_file, torch_seeds())]
)
@pytest.mark.filterwarnings("ignore:invalid escape")  # in a damaged pickle's names
@settings(max_examples=400)
@given(st.data())
def test_a_damaged_file_is_refused_or_reads_in_full(scratch, target, seeds, data):
    contents = bytearray(data.draw(st.sampled_from(seeds)))
    places = st.integers(0, len(contents) - 1)
    for place, value in data.draw(st.dictionaries(places, st.integers(0, 255), max_size=3)).items():
        contents[place] = value
    target(bytes(contents[: data.draw(st.none() | places)]), scratch)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)
PAIRS = st.lists(st.integers(0, 8), max_size=2)
NAMES = ["a.weight", "a.scale_weight", "a.weight_scale", "a.comfy_quant", "__metadata__"]
ENTRIES = st.builds(
    entry, PAIRS | ANY_JSON, st.sampled_from(["F32", "U8", "I64"]) | ANY_JSON, PAIRS | ANY_JSON
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(NAMES), ENTRIES | ANY_JSON))
def test_any_json_header_is_refused_or_reads_in_full(scratch, header):
    model_file(safetensors(header, bytes(8)), scratch)
