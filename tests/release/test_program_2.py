"""A program of what the second release's manual adds: Python, exploring, commands and HTTP.

It uses nothing else, so it also passes on commit 06991d8. Add to it; never change what it asks.
"""

import base64
import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import calotype
from calotype import explore
from tests.release import commands
from tests.release.test_program import QUICK, lacks

FILES = Path(__file__).with_name("files-2")
SMALL = {"size": (32, 32), "steps": 2, "seed": 1, "device": "cpu"}
NAMES = (
    "Control Description LoraReport Message Notice generate list_models read_settings restore "
    "upscale"
)
KINDS = "model lora part embedding upscaler control image-encoder detector depth"
FIELDS = {
    "precision": "fast",
    "sigmas": (14.0, 3.0),
    "cfg_norm": True,
    "cfg_rescale": 0.7,
    "step_cache": 0.2,
    "variation": (7, 0.1),
    "image": "day.jpg",
    "mask": "sky.png",
    "only_masked": True,
    "mask_blur": 4,
    "extend": (8, 0, 8, 0),
    "fix_faces": True,
    "face_strength": 0.3,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    commands.prepare(tmp_path)


def made(events):
    return [event for event in events if isinstance(event, calotype.ImageEvent)]


@pytest.mark.filterwarnings("ignore::calotype.Notice")
def test_the_functions():
    assert set(NAMES.split()) <= set(calotype.__all__) and not lacks(calotype, NAMES)
    with pytest.warns(calotype.Notice, match="demo"):
        picture = calotype.generate(prompt="hills", **SMALL)
    assert isinstance(picture, Image.Image) and picture.size == (32, 32)
    pixels, sky = np.asarray(picture), np.repeat([[1.0]] * 8 + [[0.0]] * 24, 32, axis=1)
    for start in (picture, pixels, pixels / 255):
        night = np.asarray(calotype.generate("night", image=start, mask=sky, **SMALL))
        assert (night[8:] == pixels[8:]).all() and (night[:8] != pixels[:8]).any()
    assert calotype.upscale(image=picture, scale=2, device="cpu").size == (64, 64)

    assert commands.run("models --add models")[0] == 0
    listed = {kind: calotype.list_models(kind=kind) for kind in KINDS.split()}
    (style,) = (each for each in listed["lora"] if each.name == "style")
    assert not lacks(style, "path kind family summary")
    assert calotype.list_models() == listed["model"]


def test_requests():
    request = calotype.Request(**FIELDS)
    assert {name: getattr(request, name) for name in FIELDS} == FIELDS
    control = calotype.Control("net", "photo.jpg")
    plain = calotype.Control(
        file="net", picture="photo.jpg", map="none", type=None, strength=1, start=0, end=1
    )
    assert (plain.map, control.type, control.strength, control.start) == ("none", None, 1, 0)
    types = "pose depth scribble canny normal segments tile repaint"
    controls = [replace(control, type=each) for each in types.split()]
    controls[:2] = replace(control, type="style"), calotype.Control("reference", "a.png", "depth")
    upscale = calotype.Request(image="a.png", upscale=True, upscaler=Path("u"), scale=4, redraw=0.3)
    for each in (request, upscale, calotype.Request(controls=controls)):
        assert calotype.Request.from_dict(json.loads(json.dumps(each.to_dict()))) == each
    for sampler in ("dpmpp-3m-sde", "res-multistep", "er-sde"):
        assert calotype.Request(sampler=sampler).sampler == sampler
    with pytest.raises(calotype.InputError) as refusal:
        calotype.Request(steps=0)
    message = refusal.value.message
    assert isinstance(message, calotype.Message) and isinstance(message, str)
    assert message.option == "steps" and not lacks(message, "file remedy")


def test_the_engine():
    with calotype.Engine() as engine:
        events = list(engine.generate(replace(QUICK, previews=True)))
        assert next(e for e in events if isinstance(e, calotype.PreviewEvent)).size == (32, 32)
        (image,) = made(events)
        assert image.image.size == (32, 32)
        for name in ("a.png", "a.jpg", "a.webp"):
            settings = calotype.read_settings(image.save(name))
            assert (settings.prompt, settings.seed, settings.steps) == ("hills", 1, 2)
            assert not lacks(settings, "negative model loras")
            restored = calotype.restore(name)
            assert (restored.request.seed, list(restored.notices)) == (1, [])
        assert calotype.read_settings("mask.png") is None

        steered = replace(QUICK, controls=[calotype.Control("demo-edges", "a.png", map="canny")])
        (edges,) = made(engine.control_map(request=steered, index=0))
        assert set(np.unique(edges.pixels)) <= {0, 255}
        stages = {e.name for e in engine.generate(steered) if isinstance(e, calotype.StageEvent)}
        assert {"control", "denoise"} <= stages

        assert engine.describe(QUICK).request.cfg is not None
        upscale = calotype.Request(image="a.png", upscale=True, device="cpu")
        described = engine.describe(upscale)
        assert (described.family, described.size) == ("upscaler", (64, 64))
        with pytest.raises(calotype.Cancelled):
            engine.forecast(replace(QUICK, size=(48, 48)), cancelled=lambda: True)
        assert "cpu" in [device.kind for device in engine.devices()]
        engine.try_gpus_again()
        assert not engine.gpu_troubles()


def test_exploring():
    prompts = explore.read_prompts(file=Path("ideas.txt"))
    listed = explore.from_prompts(request=QUICK, prompts=prompts)
    first, second = explore.with_wildcards(requests=listed, folders=[Path("wildcards")])
    assert first.prompt in ("hills in autumn", "a lake in autumn") and second.prompt == "desert"
    varied = explore.variations(QUICK, "subtle", count=3)
    assert (varied.count, varied.variation[1]) == (3, 0.08)
    assert explore.variations(request=QUICK, how="strong").variation[1] == 0.3
    assert [each.seed for each in explore.one_by_one(requests=[replace(QUICK, count=2)])] == [1, 2]

    grid = explore.grid([QUICK], [explore.Axis("cfg", [3, 5]), explore.Axis.parse("steps=4,8")])
    assert [(each.cfg, each.steps) for each in grid.requests] == [(3, 4), (5, 4), (3, 8), (5, 8)]
    assert (len(grid.columns), len(grid.rows)) == (2, 2)
    sheet = explore.Sheet(grid)
    sheet.add(index=3, pixels=np.full((32, 32, 3), (255, 0, 0), np.uint8))
    assert (sheet.pixels() == (255, 0, 0)).all(axis=2).sum() == 32 * 32


def test_the_command_line():
    recorded = json.loads((FILES / "json-keys.json").read_bytes())
    for command in commands.COMMANDS_2:
        status, out, err = commands.run(command)
        assert status == 0, (command, err)
        if command in recorded:
            lost = set(recorded[command]) - commands.keys_of(json.loads(out))
            assert {key for key in lost if "old_prompt_rules" not in key} == set(), command
    assert [len(list(Path(each).iterdir())) for each in ("night", "large")] == [2, 2]
    assert Path("varied-2.png").exists() and Path("sheet.png").exists()
    with Image.open("wide.png") as wide:
        assert wide.size == (48, 32)
    status, _, err = commands.run("generate hills --fix-faces --device cpu --dry-run")
    assert status == 2 and " -h`" not in err  # it is understood, and lacks its detector


@pytest.fixture
def call():
    """Calls a route of `calotype serve`."""
    options = "serve --host 127.0.0.1 --port 0 --model demo --size 32x32 --steps 1 --device cpu"
    command = [sys.executable, "-m", "calotype", *options.split()]
    environment = os.environ | {"CALOTYPE_KEY": "secret"}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server,
        requests.Session() as client,
    ):

        def call(route, status=200, key="secret", **sent):
            headers = {"Authorization": f"Bearer {key}"}
            reply = client.request("POST" if sent else "GET", url + route, headers=headers, **sent)
            assert reply.status_code == status, (route, reply.text)
            return reply.json()

        try:
            client.trust_env, url = False, server.stdout.readline().strip()
            yield call
        finally:
            server.kill()


def test_the_server(call):
    def size(text):
        return Image.open(io.BytesIO(base64.b64decode(text))).size

    call("/sdapi/v1/samplers", 401, key="wrong")
    lists = "sd-models loras embeddings sd-vae upscalers samplers schedulers options progress"
    for name in lists.split():
        call(f"/sdapi/v1/{name}")
    assert "model_list" in call("/controlnet/model_list")
    call("/sdapi/v1/options", json={"CLIP_stop_at_last_layers": 1})
    call("/sdapi/v1/interrupt", json={})

    sent = {"prompt": "hills <lora:neon:0.5>", "seed": 1, "subseed": 2, "subseed_strength": 0.1}
    reply = call("/sdapi/v1/txt2img", json=sent | {"tiling": True, "s_churn": 0.5})
    (picture,) = reply["images"]
    assert reply["ignored"] == json.loads(reply["info"])["ignored"] == ["s_churn"]
    assert reply["notices"] and size(picture) == (32, 32)
    unit = {"model": "demo-edges", "module": "canny", "image": picture}
    sent = {"prompt": "hills", "alwayson_scripts": {"controlnet": {"args": [unit]}}}
    reply = call("/sdapi/v1/txt2img", json=sent | {"enable_hr": True, "hr_scale": 1.5})
    assert size(reply["images"][0]) == (48, 48)
    mask = base64.b64encode(Path("mask.png").read_bytes()).decode()
    sent = {"prompt": "night", "init_images": [picture], "mask": mask, "denoising_strength": 1}
    assert size(call("/sdapi/v1/img2img", json=sent)["images"][0]) == (32, 32)
    reply = call("/sdapi/v1/extra-single-image", json={"image": picture, "upscaling_resize": 2})
    assert size(reply["image"]) == (64, 64)

    assert call("/v1/models")["data"]
    sent = {"prompt": "hills", "model": "dall-e-3", "seed": 1}
    assert size(call("/v1/images/generations", json=sent)["data"][0]["b64_json"]) == (32, 32)
    files = {"image": ("a.png", base64.b64decode(picture), "image/png")}
    reply = call("/v1/images/edits", data={"prompt": "night"}, files=files)
    assert size(reply["data"][0]["b64_json"]) == (32, 32) and "ignored" in reply
