import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import calotype
from calotype import InputError, Lora, Request
from calotype.cli.terminal import in_command_terms
from calotype.images import load_photo

FIELDS = [field.name for field in dataclasses.fields(Request)]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


def test_importing_the_package_is_light():
    script = "import sys, calotype; sys.exit(bool({'numpy', 'wgpu', 'PIL'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(hasattr(calotype, name) for name in calotype.__all__)


def test_equal_meanings_make_equal_frozen_requests():
    loose = Request(
        prompt="a",
        model=Path("m.gguf"),
        size=[np.int64(64), 32],
        cfg=np.float32(2),
        sampler="DPM++ 2M",
        schedule="sgm_uniform",
        loras=["a", (Path("b"), -1)],
    )
    loras = (Lora("a"), Lora("b", -1.0))
    names = {"sampler": "dpmpp-2m", "schedule": "sgm-uniform"}
    exact = Request(prompt="a", model="m.gguf", size=(64, 32), cfg=2.0, loras=loras, **names)
    assert {loose} == {exact}
    assert Request.from_dict(json.loads(json.dumps(loose.to_dict()))) == exact
    with pytest.raises(dataclasses.FrozenInstanceError):
        loose.steps = 3


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("Euler a", "euler-a"), ("euler_ancestral", "euler-a"), ("dpm++2m_sde", "dpmpp-2m-sde")],
)
def test_samplers_as_other_programs_spell_them(spelling, name):
    assert Request(prompt="", sampler=spelling).sampler == name


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steps": 0}, "--steps must be a whole number from 1 to 1000, not 0"),
        ({"steps": 2.5}, "--steps"),
        ({"steps": np.arange(2)}, "--steps"),
        ({"seed": 10**5000}, "--seed"),
        ({"cfg": float("nan")}, "--cfg"),
        ({"size": (8, 512)}, "--size"),
        ({"size": (512, 100_000)}, "8192"),
        ({"sampler": "plms"}, "euler, euler-a"),
        ({"device": -1}, "--device"),
        ({"mask": "m.png"}, "--image"),
        ({"image": "a.png", "mask": "m.png", "hires": 2}, "two jobs"),
        ({"only_masked": True, "image": "a.png"}, "--only-masked needs --mask or --extend"),
        ({"upscaler": "x"}, "--upscaler needs --hires"),
        ({"image": "a.png", "extend": (0, 0, -1, 0)}, "The right of --extend"),
        ({"variation": (1, 2)}, "The amount of --variation"),
        ({"sigmas": [1, 1, 0]}, "falling"),
        ({"controls": [{"file": "a", "picture": "b", "end": 0}]}, "below its end"),
        ({"controls": [{"file": "a", "picture": "b", "map": "pose"}]}, "none, canny, depth"),
        ({"image": np.zeros((3, 8, 8), np.uint8)}, "(3, 8, 8)"),
        ({"image": np.full((8, 8, 3), 255.0)}, "between 0 and 1"),
        ({"image": Image.new("L", (8, 8), 128).convert("F")}, "between 0 and 1"),
        ({"parts": "vae.safetensors"}, "a list"),
        ({"loras": ["a"] * 65}, "64"),
        ({"loras": [("a", float("inf"))]}, "strength of the LoRA 'a'"),
        ({"model": "a\0b"}, "--model"),
        ({"prompt": "a" * 20_001}, "20,000"),
        ({"negative": "\udcff"}, "UTF-8"),
    ],
)
def test_refusals_name_the_option(fields, message):
    with pytest.raises(InputError) as caught:
        Request(**{"prompt": "a"} | fields)
    assert message in in_command_terms(caught.value.message)
    assert "--" not in str(caught.value)


def test_settings_of_the_first_format_keep_their_meaning():
    old = Request.from_dict({"version": 1, "prompt": "a"})
    assert old == Request(prompt="a", precision="exact")


def test_settings_of_the_second_format_keep_their_meaning():
    plain = {"version": 2, "prompt": "a"}
    assert Request.from_dict(plain) == Request(prompt="a")
    masked = Request.from_dict(plain | {"image": "a.png", "mask": "b.png"})
    assert masked.only_masked is False
    assert Request.from_dict(masked.to_dict()) == masked


def test_switching_off_needs_nothing_and_contradicts_nothing():
    assert Request(only_masked=False, seamless=True).only_masked is False


def test_pictures_in_memory_are_values_that_survive_json():
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    request = Request(image=pixels, controls=[("canny", pixels / 255)])
    assert request.image == request.controls[0].picture
    assert {Request.from_dict(json.loads(json.dumps(request.to_dict())))} == {request}


def test_settings_of_a_later_release_are_refused():
    with pytest.raises(InputError, match="newer"):
        Request.from_dict({"version": 99, "prompt": "a"})


@given(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2))
def test_any_json_is_a_request_or_a_plain_refusal(fields):
    try:
        request = Request.from_dict({"version": 1, **fields})
    except InputError:
        return
    assert {Request.from_dict(json.loads(json.dumps(request.to_dict())))} == {request}


@pytest.mark.parametrize(("value", "white"), [(128, 255), (32_896, 65_535)])
def test_a_pil_image_of_integers_keeps_its_grey(value, white):
    photo = load_photo(Request(image=Image.new("I", (8, 8), value)).image)
    assert (photo.values[0, 0, 0], photo.white) == (value, white)
