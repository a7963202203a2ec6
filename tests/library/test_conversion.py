import errno
import json
import os
import shutil
import tempfile
import tracemalloc
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from calotype import Engine, demo
from calotype.cli import main
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.library.conversion import GGUF_TYPES, plan_conversion
from calotype.models import identify, open_model
from tests.support import flow_models, manifests, models, packed
from tests.support.pictures import picture, psnr

LAYER = "double_blocks.0.img_attn.proj.weight"


def convert(source, output, *options):
    assert main(["convert", str(source), "-o", str(output), *options]) == 0
    return output


def paint(model, **fields):
    with Engine() as engine:
        fields = {"size": (64, 64), "steps": 2, "seed": 1, "device": "cpu"} | fields
        return picture(engine, prompt="snowy mountains at sunset", model=model, **fields)


def encodings(path):
    return {tensor.encoding.name for tensor in open_tensors(path).tensors.values()}


def altered(path, **changes):
    tensors = dict(open_tensors(flow_models.model("flux1", wide=True)).tensors)
    return write_safetensors(path, tensors | changes)


@pytest.mark.parametrize("options", [(), ("--fold",)])
def test_a_converted_checkpoint_paints_the_same_picture(tmp_path, options):
    output = convert("demo", tmp_path / "demo.gguf", *options)
    assert output.stat().st_size < 0.9 * demo.model_path().stat().st_size
    assert open_model(output).defaults == open_model(demo.model_path()).defaults
    assert psnr(paint(output), paint(demo.model_path())) > 40


@pytest.mark.parametrize("family", flow_models.FAMILIES)
def test_a_diffusers_folder_gets_the_makers_names(tmp_path, family):
    files = flow_models.files(family)
    output = convert(flow_models.folder(family), tmp_path / "model.gguf")
    assert open_tensors(output).tensors.keys() == open_tensors(files["denoiser"]).tensors.keys()
    parts = [path for role, path in files.items() if role != "denoiser"]
    assert psnr(paint(output, parts=parts), paint(flow_models.folder(family))) > 35


@pytest.mark.parametrize("family", ["flux1", "z-image"])
def test_an_all_in_one_file_stays_whole(tmp_path, family):
    source = flow_models.checkpoint(family)
    assert psnr(paint(convert(source, tmp_path / "turbo.gguf")), paint(source)) > 30


@pytest.mark.parametrize(
    ("family", "role", "architecture", "layer"),
    [
        ("flux1", "t5", "t5encoder", "enc.blk.0.ffn_up"),
        ("z-image", "qwen3", "qwen3", "blk.0.ffn_up"),
    ],
)
def test_text_encoders_get_llama_cpps_names(tmp_path, family, role, architecture, layer):
    files = flow_models.files(family)
    output = convert(files[role], tmp_path / "encoder.gguf")
    file = open_tensors(output)
    assert file.metadata["general.architecture"] == architecture
    assert file.tensors[f"{layer}.weight"].encoding.name == "Q8_0"
    assert psnr(paint(files["denoiser"], parts=[output]), paint(files["denoiser"])) > 35


@pytest.mark.parametrize("type_name", GGUF_TYPES)
def test_every_type_in_the_gguf_packages_reader(tmp_path, type_name):
    source = flow_models.model("flux1", wide=True)
    reader = gguf.GGUFReader(convert(source, tmp_path / "m.gguf", "--type", type_name.lower()))
    assert reader.fields["general.architecture"].contents() == "flux"
    assert reader.fields["calotype.conversion"].contents() == 1
    assert type_name in gguf.LlamaFileType(reader.fields["general.file_type"].contents()).name
    tensors, originals = {t.name: t for t in reader.tensors}, open_tensors(source).tensors
    assert tensors[LAYER].tensor_type.name == type_name
    assert tensors["time_in.in_layer.weight"].tensor_type.name in ("F16", "BF16")
    for name, tensor in tensors.items():
        values, original = gguf.dequantize(tensor.data, tensor.tensor_type), originals[name].array()
        bits = 8 * tensor.n_bytes / tensor.n_elements
        assert (values - original).std() <= 3 * 2 ** -min(bits, 9) * original.std(), name


def test_int8_is_written_in_comfyuis_form(tmp_path):
    source = flow_models.model("flux1", wide=True)
    convert(source, tmp_path, "--type", "int8")
    (output,) = tmp_path.glob("*-INT8.safetensors")
    written, layer = load_file(output), LAYER.removesuffix(".weight")
    expected = packed.int8(open_tensors(source).tensors[LAYER].array(), 256)
    assert json.loads(written[f"{layer}.comfy_quant"].tobytes()) == expected.scheme
    assert written[LAYER].dtype == np.int8
    assert np.mean(written[LAYER] != expected.tensors["weight"]) < 1e-3  # ties may round either way
    scales = written[f"{layer}.weight_scale"]
    np.testing.assert_allclose(scales, expected.tensors["weight_scale"], 1e-5, strict=True)
    assert written["time_in.in_layer.weight"].dtype == np.float16


@pytest.mark.parametrize(("family", "encoder"), [("flux1", "t5"), ("z-image", "qwen3")])
def test_an_int8_denoiser_and_encoder_paint_the_same_picture(tmp_path, family, encoder):
    files = flow_models.files(family)
    model, part = (
        convert(files[role], tmp_path / f"turbo-{role}.safetensors", "--type", "INT8")
        for role in ("denoiser", encoder)
    )
    assert all(encodings(path) & {"INT8_ROT16", "INT8_ROT64"} for path in (model, part))
    others = [path for role, path in files.items() if role not in ("denoiser", encoder)]
    assert psnr(paint(model, parts=[part, *others]), paint(files["denoiser"])) > 30


def test_the_demo_in_int8_takes_a_lora(tmp_path, path_options):
    output = convert("demo", tmp_path / "demo.safetensors", "--type", "INT8")
    job = {"loras": [demo.lora_paths()[1]], "precision": "exact"}
    found = paint(output, **job, **path_options)
    assert psnr(found, paint(demo.model_path(), **job)) > 40 > psnr(found, paint(output)) + 10


def test_a_read_only_disk_is_not_called_full(tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(InputError, match="Read-only file system"):
        plan_conversion(demo.model_path(), "Q8_0").write(tmp_path / "m.gguf")


def test_folding_matches_a_real_comfyui_gguf_file(tmp_path):
    source = manifests.sparse_file("checkpoints/sdxl-single-file", tmp_path / "xl.safetensors")
    planned = plan_conversion(source, "Q8_0", denoiser_only=True, fold=True)
    real = manifests.record("checkpoints/sdxl-unet-gguf-q8_0")["tensors"]
    assert {name: list(tensor.shape) for name, tensor in planned.tensors.items()} == {
        name: tensor["shape"] for name, tensor in real.items()
    }
    for name, tensor in real.items():
        assert planned.metadata.get(f"comfy.gguf.orig_shape.{name}") == tensor.get("logical_shape")


@pytest.mark.parametrize("options", [(), ("--denoiser-only",)])
def test_v_prediction_survives(tmp_path, options):
    source = models.checkpoint("sdxl", markers=("v_pred", "ztsnr"))
    config = identify(convert(source, tmp_path / "m.gguf", *options)).parts["denoiser"].config
    assert (config.prediction, config.zero_terminal_snr) == ("v", True)
    assert config.network.heads == (1, 2, 4)


def test_a_variant_known_only_by_name_is_kept_or_mentioned(tmp_path, capsys):
    klein = convert(flow_models.model("flux2-klein", base=True), tmp_path / "a.gguf")
    assert identify(klein).variant == "base"
    source = shutil.copy(flow_models.model("z-image"), tmp_path / "z_image_bf16.safetensors")
    convert(source, tmp_path)
    assert identify(tmp_path / "z_image-Q8_0.gguf").variant == "base"
    convert(source, tmp_path / "b.gguf")
    assert "this model is base" in capsys.readouterr().err


def test_an_fp8_scale_is_multiplied_in(tmp_path):
    weight = np.full((256, 256), 2, ml_dtypes.float8_e4m3fn)
    changes = {LAYER: weight, f"{LAYER}_scale": np.float32(1e-3)}
    output = convert(altered(tmp_path / "fp8", **changes), tmp_path / "m.gguf")
    np.testing.assert_allclose(open_tensors(output).tensors[LAYER].array(), 2e-3, rtol=0.01)


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    source = altered(tmp_path / "big", **{LAYER: np.ones((1 << 16, 256), np.float16)})
    conversion = plan_conversion(source, "Q8_0")
    tracemalloc.start()
    try:
        conversion.write(tmp_path / "m.gguf")
        assert tracemalloc.get_traced_memory()[1] < 40e6  # the tensor is 67 MB as F32
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "not finite"), (1e9, "`type` BF16")])
def test_a_failure_leaves_the_old_file(tmp_path, value, message):
    source = altered(tmp_path / "bad", **{LAYER: np.full((256, 256), value, np.float32)})
    (tmp_path / "m.gguf").write_text("old")
    with pytest.raises(InputError, match=f"{LAYER}.*{message}"):
        plan_conversion(source, "Q4_K").write(tmp_path / "m.gguf")
    assert (tmp_path / "m.gguf").read_text() == "old"
    assert not list(tmp_path.glob("*.part"))


def test_refusals(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert("demo", "m.gguf")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=path.stat() and 5))
    for arguments, message in {
        ("demo", "-o", "m.gguf"): "--force",
        ("m.gguf", "-o", "m.gguf", "--force"): "the file being converted",
        ("demo", "-o", "m.safetensors"): "End it in .gguf",
        ("demo", "--type", "int8", "-o", "a.gguf"): "End it in .safetensors",
        ("demo", "--type", "int8", "--fold"): "not for INT8",
        ("demo", "-o", "nowhere/m.gguf"): "cannot be written",
        # Windows objects to such a name only when the file is made.
        **({("demo", "-o", "x" * 300 + ".gguf"): "another place"} if os.name == "posix" else {}),
        ("demo", "--type", "Q7"): "Q8_0",
        ("demo",): "Free some space",
        (str(models.vae()),): "use the file as it is",
        (str(flow_models.model("flux1")), "--fold"): "--fold is for",
    }.items():
        assert main(["convert", *arguments]) == 2
        assert message in capsys.readouterr().err
