"""Files written by the formats' own libraries read back exactly, and ours read back in theirs."""

import json
import os

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.encodings import ENCODINGS
from calotype.formats.gguf import TYPE_NAMES
from calotype.formats.quantise import recoded
from calotype.formats.writers import stored, write_gguf, write_safetensors
from tests.support import headers
from tests.support.system import CAN_LINK, is_open

VALUES = np.random.default_rng(0).standard_normal((6, 256), np.float32)
FP8 = VALUES.astype(ml_dtypes.float8_e4m3fn)


def theirs(path, fill):
    writer = gguf.GGUFWriter(path, "sdxl")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return open_tensors(path)


def test_safetensors_with_counters_schedules_and_markers(tmp_path):
    tensors = {
        "w": VALUES,
        "half": VALUES.astype(np.float16),
        "position_ids": np.arange(77)[None],
        "alphas_cumprod": np.linspace(1, 0, 5),
        "v_pred": np.zeros(0, np.float32),
        "größe.alpha": np.array(8, np.int32),
    }
    save_file(tensors, tmp_path / "m.safetensors", {"title": "猫"})
    file = open_tensors(tmp_path / "m.safetensors")
    assert file.metadata == {"title": "猫"}
    assert file.tensors.keys() == tensors.keys()
    for name, values in tensors.items():
        assert file.tensors[name].encoding.name in ENCODINGS
        np.testing.assert_array_equal(file.tensors[name].array(), values.astype("f4"), strict=True)


def test_our_safetensors_in_their_reader(tmp_path):
    tensors = {"odd": np.ones(3, np.float16), "w": VALUES.T, "flags": np.array([True, False])}
    read = load_file(write_safetensors(tmp_path / "m", tensors))
    for name, values in tensors.items():
        np.testing.assert_array_equal(read[name], values, strict=True)


def test_unaligned_tensors(tmp_path):
    text = json.dumps({"w": headers.entry((6, 256), offsets=(0, VALUES.nbytes))}).encode()
    (tmp_path / "m").write_bytes(headers.safetensors(text.ljust(129), VALUES.tobytes()))
    tensor = open_tensors(tmp_path / "m").tensors["w"]
    assert tensor.offset % 2
    np.testing.assert_array_equal(tensor.array(), VALUES)


def test_the_content_decides_and_not_the_suffix(tmp_path):
    write_gguf(tmp_path / "a.safetensors", {"w": VALUES})
    write_safetensors(tmp_path / "b.ckpt", {"w": VALUES})
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(open_tensors(path).tensors["w"].array(), VALUES)


def test_gguf_type_numbers_are_the_packages():
    assert TYPE_NAMES.items() <= {t.value: t.name for t in gguf.GGMLQuantizationType}.items()


def test_gguf_with_an_original_shape_and_its_own_alignment(tmp_path):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(VALUES, kind)

    def fill(writer):
        writer.add_custom_alignment(128)
        writer.add_array("comfy.gguf.orig_shape.w", [24, 64])
        writer.add_tensor("b", VALUES[0, :3])
        writer.add_tensor("w", blocks, raw_dtype=kind)

    file = theirs(tmp_path / "m.gguf", fill)
    assert file.metadata == {"general.architecture": "sdxl", "general.alignment": 128}
    expected = gguf.dequantize(blocks, kind).reshape(24, 64)
    np.testing.assert_array_equal(file.tensors["w"].array(), expected, strict=True)


def test_a_vocabulary_is_skipped(tmp_path):
    tokens = b"".join(headers.string(b"token%d" % n) for n in range(150_000))
    entries = [
        headers.array(b"tokenizer.ggml.tokens", 8, 150_000, tokens),
        headers.array(b"tokenizer.ggml.token_type", 5, 150_000, bytes(600_000)),
        headers.array(b"sections", 0, 2, bytes([3, 4])),
    ]
    (tmp_path / "m").write_bytes(headers.gguf([headers.row()], entries, np.float32(3).tobytes()))
    file = open_tensors(tmp_path / "m")
    assert file.metadata == {"sections": [3, 4]}
    assert file.tensors["w"].array().tolist() == [3]


def test_our_gguf_in_their_reader(tmp_path):
    metadata = {"name": "猫", "count": 3, "base": 0.5, "on": True, "shape": [2, 3]}
    path = write_gguf(tmp_path / "m", {"b": VALUES[0, :3], "w": recoded(VALUES, "Q4_0")}, metadata)
    reader = gguf.GGUFReader(path)
    assert {key: reader.fields[key].contents() for key in metadata} == metadata
    assert reader.fields["shape"].types[1] == gguf.GGUFValueType.INT32
    np.testing.assert_array_equal(
        reader.tensors[1].data, gguf.quantize(VALUES, gguf.GGMLQuantizationType.Q4_0)
    )


DESCRIBED = np.frombuffer(b'{"format": "float8_e4m3fn"}', np.uint8)
TABLE = {"_quantization_metadata": '{"layers": {"a": {"format": "float8_e4m3fn"}}}'}
SCALE = np.float32(1e-3)


@pytest.mark.parametrize(
    ("extras", "metadata", "factor"),
    [
        ({}, None, 1),
        (
            {"a.scale_weight": SCALE, "a.scale_input": SCALE, "x.scaled_fp8": FP8[0, :0]},
            None,
            SCALE,
        ),
        ({"a.scale_weight": SCALE[None], "scaled_fp8": FP8[0, :2]}, None, SCALE),
        ({"a.weight_scale": SCALE, "a.input_scale": SCALE}, TABLE, SCALE),
        ({"a.weight_scale": SCALE, "a.comfy_quant": DESCRIBED}, None, SCALE),
    ],
)
def test_fp8_in_every_form(tmp_path, extras, metadata, factor):
    saved = {"a.weight": FP8, "a.bias": FP8[0], **extras}
    tensors = open_tensors(write_safetensors(tmp_path / "m", saved, metadata)).tensors
    assert tensors.keys() == {"a.weight", "a.bias"}
    assert tensors["a.weight"].nbytes == FP8.size
    np.testing.assert_array_equal(tensors["a.weight"].array(), FP8.astype(np.float32) * factor)
    np.testing.assert_array_equal(tensors["a.bias"].array(), FP8[0].astype(np.float32))


@pytest.mark.parametrize(
    ("tensors", "metadata", "name"),
    [
        ({}, {"_quantization_metadata": '{"layers": {"a": "awq_w4a16"}}'}, "awq_w4a16"),
        ({"a.weight.quant_state.bitsandbytes__nf4": DESCRIBED}, None, "nf4"),
        ({"a.qweight": np.ones((2, 2), np.int8)}, None, "int4"),
    ],
)
def test_other_quantisations_are_refused_by_name(tmp_path, tensors, metadata, name):
    with pytest.raises(InputError, match=f"m.safetensors uses .*{name}"):
        open_tensors(write_safetensors(tmp_path / "m.safetensors", tensors, metadata))


@pytest.mark.parametrize("given", ["", "model.safetensors.index.json", "model-00002-of-00002.sft"])
def test_shards_open_as_one(tmp_path, given):
    names = {"a.weight": "model-00001-of-00002.sft", "a.weight_scale": "model-00002-of-00002.sft"}
    for (tensor, name), values in zip(names.items(), (FP8, SCALE), strict=True):
        write_safetensors(tmp_path / name, {tensor: values})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    assert open_tensors(tmp_path / given).tensors["a.weight"].factor() == SCALE

    (tmp_path / names["a.weight"]).unlink()
    with pytest.raises(InputError, match=r"00001-of-00002\.sft does not exist.*several shards"):
        open_tensors(tmp_path / given)


@pytest.mark.parametrize("write", [write_safetensors, write_gguf])
def test_a_file_is_open_only_during_a_read(tmp_path, write):
    path = write(tmp_path / "m", {"w": VALUES})
    values = open_tensors(path).tensors["w"].array()
    assert not is_open(path)
    with path.open("rb"):
        assert is_open(path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize("in_file", [True, False])
def test_a_span_is_sliced_and_copied_like_an_array(tmp_path, in_file):
    path = write_safetensors(tmp_path / "m", {"w": VALUES})
    span = (open_tensors(path).tensors["w"] if in_file else stored(VALUES)).span()[5:][:90][7:200]
    target = np.zeros(100, np.uint8)
    span.copy_to(target)
    assert len(span) == 83
    assert target.tobytes() == VALUES.tobytes()[12:95].ljust(100, b"\0")


def test_identity_follows_the_file_and_not_its_name(tmp_path):
    path = write_safetensors(tmp_path / "m", {"w": VALUES})
    before = open_tensors(path).tensors["w"]
    if CAN_LINK:
        (link := tmp_path / "link").symlink_to(path)
        assert before.source.identity == open_tensors(link).tensors["w"].source.identity
    os.utime(path, (1, 1))
    assert before.source.identity != open_tensors(path).tensors["w"].source.identity
    with pytest.raises(InputError, match="changed while it was in use"):
        before.array()
    path.unlink()
    with pytest.raises(InputError, match="can no longer be read"):
        before.array()
