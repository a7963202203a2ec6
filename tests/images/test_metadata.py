import contextlib
import io
import json
import struct
import zlib
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from calotype.errors import InputError
from calotype.images.fields import MAX_TEXT_BYTES, as_exif
from calotype.images.png import MAX_CHUNKS
from calotype.provenance import Resource, Settings, a1111, comfyui, read_settings, text_fields
from tests.support.pictures import save_as

PIXELS = np.zeros((8, 8, 3), np.uint8)
FULL = Settings(
    prompt="a cat",
    negative="blurry",
    steps=20,
    sampler="DPM++ 2M",
    schedule="Karras",
    cfg=7.0,
    seed=2**64 - 1,
    rng="cpu",
    size=(512, 768),
    clip_skip=2,
    hires=1.5,
    hires_strength=0.4,
    hires_steps=10,
    model=Resource("dream, v8", "0123456789"),
    vae=Resource("ft-mse", "abcdef0123"),
    loras=(Resource("ink", "0123456789ab", 0.8), Resource("neon", "ba9876543210", -1.0)),
    others={"Version": "Calotype 0.1"},
    request={"version": 1},
)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "1", "2", "cpu", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("name"), inner),
    max_leaves=3,
)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("pictures") / "picture.png"


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_trailing(file, chunks):
    data = save_as(PIXELS, file, {}).read_bytes()
    file.write_bytes(data[:-12] + chunks + data[-12:])
    return file


def test_parameters_are_what_a1111_writes(file):
    assert Image.open(save_as(PIXELS, file, text_fields(FULL))).info["parameters"] == (
        "a cat <lora:ink:0.8> <lora:neon:-1>\nNegative prompt: blurry\n"
        "Steps: 20, Sampler: DPM++ 2M, Schedule type: Karras, CFG scale: 7, "
        'Seed: 18446744073709551615, Size: 512x768, Model hash: 0123456789, Model: "dream, v8", '
        "VAE hash: abcdef0123, VAE: ft-mse, Denoising strength: 0.4, Clip skip: 2, RNG: CPU, "
        'Hires upscale: 1.5, Hires steps: 10, Lora hashes: "ink: 0123456789ab, neon: ba9876543210"'
        ", Version: Calotype 0.1"
    )


@seeded
@given(st.text(), st.text())
@example("one\ntwo\n\nthree", "")
@example("桜の下の猫 🐈", "ぼやけた")
@example(" a\r\nNegative prompt: b\nSteps: 3, Seed: 4, Size: 1x1\0", "\nSteps: 5, a: b, c: d")
def test_any_prompt_comes_back_exactly_and_misleads_no_other_reader(file, prompt, negative):
    written = replace(FULL, prompt=prompt, negative=negative)
    assert read_settings(save_as(PIXELS, file, text_fields(written))) == written
    parameters = Image.open(file).info["parameters"]
    *lines, last = parameters.split("\n")
    assert last.startswith("Steps: 20,") and not any(line.startswith("Steps: ") for line in lines)
    assert parameters.count("Negative prompt:") == bool(negative)


def test_a_newer_chunk_leaves_the_parameters_text(file):
    fields = text_fields(FULL) | {"calotype": '{"version": 2}'}
    assert read_settings(save_as(PIXELS, file, fields)) == replace(
        FULL,
        source="a1111",
        prompt="a cat <lora:ink:0.8> <lora:neon:-1>",
        loras=tuple(replace(lora, strength=None) for lora in FULL.loras),
        options={"like": "calotype"},
        request=None,
    )


def test_old_a1111_text():
    found = a1111.read(
        "café,\r\nnight\r\nNegative prompt: ugly,\r\nblurry\r\nSteps: 30, Sampler: DPM++ 2M SDE "
        "Karras, CFG scale: 6.5, Seed: 7, Size: 640x512, Denoising strength: 0.6, ENSD: 31337, "
        'ADetailer prompt: "a, \\"b\\": c"\r\nTemplate: {a|b}'
    )
    assert (found.prompt, found.negative) == ("café,\nnight", "ugly,\nblurry")
    assert (found.sampler, found.schedule, found.rng) == ("DPM++ 2M SDE", "Karras", "cuda")
    assert (found.cfg, found.size, found.strength, found.hires) == (6.5, (640, 512), 0.6, None)
    assert found.others == {"ADetailer prompt": 'a, "b": c'}
    assert found.options == {"seed_delta": 31337, "like": "a1111"}


def test_forge_text():
    found = a1111.read(
        "Steps: 20, Sampler: Euler, Schedule type: Automatic, CFG scale: 1, Distilled CFG Scale: "
        "3.5, Seed: 1, Model: flux1-dev, Version: f2.0.1, Module 1: ae, Module 2: t5xxl_fp16"
    )
    assert (found.prompt, found.guidance, found.schedule) == ("", 3.5, None)
    assert found.parts == (Resource("ae"), Resource("t5xxl_fp16"))


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_exif_user_comment(file, kind):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9286] = b"UNICODE\0" + "猫\nSteps: 9, Seed: 3".encode("utf-16-be")
    Image.fromarray(PIXELS).save(file, kind, exif=exif)
    assert (read_settings(file).prompt, read_settings(file).steps) == ("猫", 9)


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def sampler(latent, **inputs):
    links = {"model": ["lora", 0], "positive": ["net", 0], "negative": ["net", 1]}
    return node("KSampler", latent_image=[latent, 0], **links, **inputs)


TWO_PASSES = {
    "second": sampler(
        "first", seed=2, steps=5, denoise=0.5, cfg=8, sampler_name="dpmpp_2m", scheduler="karras"
    ),
    "first": sampler(
        "empty", seed=["seed", 0], steps=25, cfg=8, sampler_name="dpmpp_2m", scheduler="karras"
    ),
    "seed": node("PrimitiveInt", value=42),
    "net": node("ControlNetApplyAdvanced", negative=["2", 0], positive=["1", 0]),
    "1": node("CLIPTextEncode", text="a fox", clip=["skip", 0]),
    "2": node("CLIPTextEncode", text="blurry", clip=["skip", 0]),
    "skip": node("CLIPSetLastLayer", stop_at_clip_layer=-2, clip=["lora", 1]),
    "lora": node(
        "LoraLoader", lora_name="ink.safetensors", strength_model=0.7, model=["m", 0], clip=["m", 1]
    ),
    "save": node("SaveImage", images=["second", 0]),
    "unused": node("LoraLoader", lora_name="other.safetensors"),
    "m": node("CheckpointLoaderSimple", ckpt_name="sd\\dream.safetensors"),
    "empty": node("EmptyLatentImage", width=512, height=768),
}


def test_a_comfyui_workflow_of_two_passes(file):
    assert read_settings(save_as(PIXELS, file, {"prompt": json.dumps(TWO_PASSES)})) == Settings(
        source="comfyui",
        prompt="a fox",
        negative="blurry",
        steps=25,
        sampler="dpmpp_2m",
        schedule="karras",
        cfg=8,
        seed=42,
        rng="cpu",
        size=(512, 768),
        clip_skip=2,
        model=Resource("sd\\dream.safetensors"),
        loras=(Resource("ink.safetensors", strength=0.7),),
        **{"hires": 1, "hires_strength": 0.5, "hires_steps": 5},
        options={"like": "comfyui", "hires_seed": 2, "hires_latent": True},
        lost=("the nodes ControlNetApplyAdvanced",),
    )


def test_a_comfyui_flux_workflow():
    links = {name: [name, 0] for name in ("noise", "guider", "sampler", "sigmas", "latent_image")}
    found = comfyui.read(
        {
            "1": node("SamplerCustomAdvanced", **links),
            "noise": node("RandomNoise", noise_seed=5),
            "guider": node("BasicGuider", model=["unet", 0], conditioning=["guidance", 0]),
            "guidance": node("FluxGuidance", guidance=3.5, conditioning=["text", 0]),
            "text": node("CLIPTextEncode", text="a fox", clip=["clip", 0]),
            "clip": node("DualCLIPLoader", clip_name1="t5", clip_name2="clip_l"),
            "sampler": node("KSamplerSelect", sampler_name="euler"),
            "sigmas": node("BasicScheduler", scheduler="simple", steps=20, denoise=1),
            "latent_image": node("EmptySD3LatentImage", width=1024, height=1024),
            "unet": node("UnetLoaderGGUF", unet_name="flux1-dev-Q4_0.gguf"),
            "vae": node("VAELoader", vae_name="ae"),
        }
    )
    assert (found.prompt, found.negative, found.guidance) == ("a fox", "", 3.5)
    assert (found.seed, found.steps, found.size) == (5, 20, (1024, 1024))
    names = [each.name for each in (found.model, found.vae, *found.parts)]
    assert names == ["flux1-dev-Q4_0.gguf", "ae", "t5", "clip_l"]


def test_a_zeroed_negative_is_empty():
    zeroed = TWO_PASSES | {"2": node("ConditioningZeroOut", conditioning=["1", 0])}
    assert (comfyui.read(zeroed).prompt, comfyui.read(zeroed).negative) == ("a fox", "")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (b"tEXt", "café\nSteps: 3".encode("latin-1")),
        (b"zTXt", b"\0" + zlib.compress("café\nSteps: 3".encode("latin-1"))),
        (b"iTXt", b"\1\0en\0\0" + zlib.compress("café\nSteps: 3".encode())),
    ],
)
def test_text_after_the_pixels(file, kind, body):
    assert read_settings(with_trailing(file, chunk(kind, b"parameters\0" + body))).prompt == "café"


def test_limits(file):
    long = b"a" * (MAX_TEXT_BYTES + 1)
    for kind, body in ((b"tEXt", long), (b"zTXt", b"\0" + zlib.compress(long))):
        with pytest.raises(InputError, match="more than 2 MiB of settings"):
            read_settings(with_trailing(file, chunk(kind, b"prompt\0" + body)))
    with pytest.raises(InputError, match="100,000 PNG chunks"):
        read_settings(with_trailing(file, chunk(b"abCd", b"") * MAX_CHUNKS))
    assert read_settings(save_as(PIXELS, file, {"prompt": "[" * 100_000})) is None


@pytest.mark.parametrize("unit", [" ", ",", ", a", 'a: "', ',a: "\\', "\n"])
def test_the_longest_parameters_text_is_read(unit):
    assert a1111.read("Steps: 1," + unit * (MAX_TEXT_BYTES // 8 // len(unit))).steps == 1


def assert_printable(found):
    json.dumps(asdict(replace(found, request=None)), ensure_ascii=False, allow_nan=False).encode()


@seeded
@given(st.fixed_dictionaries(dict.fromkeys(asdict(FULL), JSON)))
def test_our_chunk_with_values_of_any_type(file, values):
    fields = {"calotype": json.dumps({"version": 1, **values})}
    assert_printable(read_settings(save_as(PIXELS, file, fields)))


@settings(max_examples=25)
@given(st.data())
def test_a_workflow_with_any_values_and_cycles(data):
    value = JSON | st.tuples(st.sampled_from(list(TWO_PASSES)), st.just(0)).map(list)
    graph = {
        key: node(each["class_type"], **{name: data.draw(value) for name in each["inputs"]})
        for key, each in TWO_PASSES.items()
    }
    assert_printable(comfyui.read(graph))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_damaged_file_is_read_or_refused(file, kind):
    buffer = io.BytesIO(save_as(PIXELS, file, text_fields(FULL)).read_bytes())
    if kind != "PNG":
        buffer = io.BytesIO()
        Image.fromarray(PIXELS).save(buffer, kind, exif=as_exif(text_fields(FULL)))
    random, read = np.random.default_rng(0), 0
    for _ in range(200):
        data = np.frombuffer(buffer.getvalue(), np.uint8).copy()
        data[random.integers(0, random.choice([100, len(data)]), 2)] = random.integers(0, 256, 2)
        file.write_bytes(data[: random.choice([len(data), random.integers(len(data))])].tobytes())
        with contextlib.suppress(InputError):
            read += read_settings(file) is not None
    assert 0 < read < 200
