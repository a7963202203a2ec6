"""What must hold for any input to our parsers: a result or an InputError, and nothing else."""

import io
import json
import re
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from calotype import demo, library, prompts, provenance
from calotype.adapters.lora import open_lora
from calotype.errors import InputError
from calotype.formats import TensorFile, limits, open_tensors
from calotype.formats.quantise import recoded
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.models import identify
from calotype.provenance import restore
from tests.support import flow_models, models, packed, torch_files

_FIELDS = (b"parameters", b"prompt", b"calotype")


def model_file(data, scratch, most_values=None):
    path = scratch / "model"
    path.write_bytes(data)
    try:
        tensors = open_tensors(path).tensors
    except InputError as error:
        assert str(error).startswith(str(path))
        return
    assert sum(tensor.size for tensor in tensors.values()) <= (most_values or 4 * len(data))
    try:
        with np.errstate(all="ignore"):
            for tensor in tensors.values():
                assert tensor.array().shape == tensor.shape
    except InputError as error:
        assert "cannot be unpacked" in str(error)
    with suppress(InputError):
        library.examine(path)


@cache
def model_seeds():
    values = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 32)
    fp8 = {
        "a.weight": values.astype(ml_dtypes.float8_e4m3fn),
        "a.weight_scale": np.float32(2),
        "a.comfy_quant": np.frombuffer(b'{"format":"float8_e4m3fn"}', np.uint8),
        "position_ids": np.arange(2),
    }
    layer = "lora_unet_mid_block_attentions_0_proj_in"
    lora = {
        f"{layer}.lora_down.weight": values[:, :2],
        f"{layer}.lora_up.weight": values.T[:2],
        f"{layer}.alpha": np.float32(1),
    }
    notes = {"ss_tag_frequency": '{"a":{"cat":3}}', "lora_adapter_metadata": '{"r":1}'}
    quantised = {"w": recoded(values, "Q4_0"), "emb_params": values[:, :3]}
    rotated = packed.int8(values, 16).named("a") | packed.w4a8(values, 16).named("b")
    entries = {"general.architecture": "sd1", "comfy.gguf.orig_shape.w": [4, 8], "t": ["a"] * 17}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seed")
        return (
            write_safetensors(path, fp8, {"_quantization_metadata": '{"layers":{}}'}).read_bytes(),
            write_safetensors(path, lora, notes).read_bytes(),
            write_gguf(path, quantised, entries).read_bytes(),
            write_safetensors(path, rotated).read_bytes(),
            write_safetensors(path, packed.nvfp4(values).named("a")).read_bytes(),
        )


def torch_file(data, scratch):
    model_file(data, scratch, limits.EXPANSION * len(data) + (1 << 20))


def torch_seeds():
    values = np.linspace(-1, 1, 6, dtype=np.float32)
    parameter = torch_files.Called("torch._utils._rebuild_parameter", (values, True, {}))
    module = torch_files.Called("torch.nn.ParameterDict", (), {"_parameters": {"*": parameter}})
    pairs = [["t", torch_files.View(values, 1, (2, 2), (1, 2))]]
    root = {"string_to_param": module, "a": torch_files.Called("x.OrderedDict", (pairs,)), "n": 1}
    return [save(root) for save in (torch_files.zipped, torch_files.deflated, torch_files.legacy)]


def torch_pickle(data, scratch):
    """The archive around it is right, so the pickle is reached."""
    members = {"data.pkl": data, "data/0": bytes(24), "data/1": bytes(24)}
    torch_file(torch_files.archive(members), scratch)


def pickle_seeds():
    return [zipfile.ZipFile(io.BytesIO(torch_seeds()[0])).read("any/data.pkl")]


_ODD_SHAPES = (
    None,
    (),
    (0,),
    (1,),
    (3,),
    (0, 0),
    (1, 1),
    (3, 5),
    (768, 0),
    (2, 2, 2),
    (1, 1, 1, 1),
)


def network(data, scratch):
    """A whole model in which each three bytes drop or reshape a tensor, as a scan would meet it."""
    files = _networks()
    file = files[sum(data[:1]) % len(files)]
    names, tensors = list(file.tensors), dict(file.tensors)
    for number, change in struct.iter_unpack("<HB", data[1 : 1 + (len(data) - 1) // 3 * 3]):
        name, shape = names[number % len(names)], _ODD_SHAPES[change % len(_ODD_SHAPES)]
        tensors.pop(name, None)
        if shape is not None:
            tensors[name] = replace(file.tensors[name], shape=shape)
    changed = TensorFile(file.path, tensors, file.metadata)
    with suppress(InputError):
        identity = identify(changed)
        identity.needs()
        if identity.kind == "lora":
            open_lora(changed).report()


@cache
def _networks():
    paths = [*map(models.checkpoint, models.FAMILIES), models.tiny_vae(), demo.lora_paths()[0]]
    paths += [path for name in flow_models.FAMILIES for path in flow_models.files(name).values()]
    return [open_tensors(path) for path in paths]


def network_seeds():
    return [bytes([number, 0, 0, 0]) for number in range(len(_networks()))]


def prompt(data, scratch):
    text = data.decode(errors="surrogateescape")
    with suppress(InputError):
        assert all(
            tag.name and np.isfinite(tag.strength) for tag in prompts.read_prompt(text).loras
        )
        prompts.prompt_at_steps(text, 3)
    try:
        prompts.check_prompt(text)
    except InputError:
        return
    prompts.plain_text(text).encode()
    for chunk in prompts.clip_chunks(text, _tokens):
        assert len(chunk.ids(0, 1, 1)) == prompts.CHUNK_LENGTH
        assert np.isfinite(prompts.emphasise(np.ones((77, 2), np.float32), chunk.weights())).all()


def _tokens(text):
    return [2 + zlib.crc32(word.encode()) % 1000 for word in re.findall(r"\w+|\S", text)]


def prompt_seeds():
    return (
        rb"a (red:1.3) [[fox]], \(cub\) BREAK ((snow:-.5), 16:9) <lora:ink:te=0.5:unet=1e-1>",
        ("猫, " * 80).encode(),
    )


def png_file(data, scratch):
    path = scratch / "picture.png"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + data)
    with suppress(InputError):
        provenance.read_settings(path)
        json.dumps(restore(path).request.to_dict(), allow_nan=False)


def png_text(data, scratch):
    """The first byte picks the field. The chunk around it is right, so the text is reached."""
    png_file(_chunks(data), scratch)


_ODD_VALUES = (
    None,
    True,
    -1,
    0,
    10**30,
    1e308,
    float("nan"),
    "",
    "\0\ud800",
    [],
    {},
    [[]],
    ["3", 0],
)


def png_json(data, scratch):
    """Valid JSON in which each two bytes put an odd value in one place."""
    seed = text_seeds()[1 + sum(data[:1]) % 2]
    document = json.loads(seed[1:])
    places = list(_places(document))
    for place, value in zip(data[1::2], data[2::2], strict=False):
        container, key = places[place % len(places)]
        container[key] = _ODD_VALUES[value % len(_ODD_VALUES)]
    png_text(seed[:1] + json.dumps(document).encode(), scratch)


def _places(node):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key
            yield from _places(child)


def _chunks(data):
    body = _FIELDS[sum(data[:1]) % len(_FIELDS)] + bytes(5) + data[1:]
    return _chunk(b"iTXt", body) + _chunk(b"IEND", b"")


def _chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def text_seeds():
    a1111 = (
        "a fox <lora:ink:0.5>\nNegative prompt: blur\nSteps: 20, Sampler: DPM++ 2M Karras, "
        "CFG scale: 7, Seed: 1, Size: 512x768, Model hash: 0123456789, Model: dream, Clip skip: 2, "
        'Denoising strength: 0.5, Hires upscale: 2, Lora hashes: "ink: 0123456789ab", RNG: CPU'
    )
    sampler = {"seed": 1, "steps": 4, "cfg": 1.5, "sampler_name": "euler", "scheduler": "simple"}
    links = {
        "model": ["2", 0],
        "positive": ["4", 0],
        "negative": ["4", 0],
        "latent_image": ["5", 0],
    }
    nodes = {
        "1": ("CheckpointLoaderSimple", {"ckpt_name": "dream.safetensors"}),
        "2": ("LoraLoader", {"model": ["1", 0], "lora_name": "ink", "strength_model": 1}),
        "3": ("KSampler", sampler | links),
        "4": ("CLIPTextEncode", {"text": "a fox", "clip": ["2", 1]}),
        "5": ("EmptyLatentImage", {"width": 64, "height": 64}),
    }
    comfyui = {key: {"class_type": kind, "inputs": inputs} for key, (kind, inputs) in nodes.items()}
    files = {"model": {"name": "dream"}, "loras": [{"name": "ink", "strength": 0.5}]}
    request = {"version": 1, "prompt": "a fox", "size": [64, 64], "seed": 1, "files": files}
    own = {"version": 1, "prompt": "a fox", "model": {"name": "dream"}, "request": request}
    texts = (a1111, json.dumps(comfyui), json.dumps(own))
    return tuple(bytes([number]) + text.encode() for number, text in enumerate(texts))


def png_seeds():
    compressed = _chunk(b"zTXt", b"parameters\0\0" + zlib.compress(text_seeds()[0][1:]))
    return (*map(_chunks, text_seeds()), compressed + _chunk(b"IDAT", b""))


TARGETS = {
    "models": (model_file, model_seeds),
    "torch": (torch_file, torch_seeds),
    "torch-pickle": (torch_pickle, pickle_seeds),
    "networks": (network, network_seeds),
    "prompts": (prompt, prompt_seeds),
    "png": (png_file, png_seeds),
    "png-text": (png_text, text_seeds),
    "png-json": (png_json, lambda: (b"\0\5\0", b"\1\5\0")),
}
