import base64
import gc
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openai
import psutil
import pytest
import requests
import webuiapi
from PIL import Image

from calotype import Engine
from calotype.images import read_mask
from calotype.request.picture_data import PictureData
from calotype.server.a1111_bodies import Img2Img, Options, Txt2Img
from calotype.server.a1111_requests import _start, generation
from calotype.server.service import Remarks, Service
from tests.cli.running import result
from tests.support import flow_models, models
from tests.support.flow_cases import picture as waves
from tests.support.pictures import images


@pytest.fixture
def expected(usual):
    with Engine() as engine:
        yield lambda **fields: images(engine, replace(usual, **fields))[0].pixels


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return "picture.png", file.getvalue(), "image/png"


def left_half():
    return np.repeat([[255] * 16 + [0] * 16], 32, axis=0).astype(np.uint8)


def test_webuiapi(serve, expected):
    client = webuiapi.WebUIApi(port=serve(key="secret").port, username="me", password="secret")
    sent = {"prompt": "a cat", "seed": 5, "steps": 2, "width": 32, "height": 32, "cfg_scale": 3}
    same = {"prompt": "a cat", "seed": 5, "steps": 2, "cfg": 3, "sampler": "euler-a"}
    made = client.txt2img(**sent, batch_size=2)
    assert (made.info["all_seeds"], made.info["ignored"]) == ([5, 6], [])
    assert np.array_equal(made.image, expected(**same))
    assert "Seed: 5" in made.image.info["parameters"]

    made = client.txt2img(**sent, enable_hr=True, hr_scale=1.5, s_churn=0.5)
    assert (made.image.size, made.info["ignored"]) == (
        (48, 48),
        ["s_churn"],
    )

    start, mask = waves(32, 32), Image.fromarray(left_half())
    made = client.img2img(
        [Image.fromarray(start)], mask_image=mask, inpainting_mask_invert=1, mask_blur=0, **sent
    )
    assert np.array_equal(np.asarray(made.image)[:, :16], start[:, :16])
    assert not np.array_equal(made.image, start)
    assert client.extra_single_image(made.image, upscaling_resize=3).image.size == (96, 96)

    client.util_set_model("other")
    assert client.util_get_current_model() == "other"
    assert np.array_equal(client.txt2img(**sent).image, expected(**same, model="other"))


def test_on_a1111s_route_a_masks_alpha_is_the_mask():
    def sent(pixels):
        return base64.b64encode(PictureData.of(pixels).data).decode()

    black_strokes = np.dstack([np.zeros((32, 32, 3), np.uint8), left_half()])
    body = Img2Img(init_images=[sent(waves(32, 32))], mask=sent(black_strokes))
    values = _start(body, None, Remarks())
    assert np.array_equal(read_mask(values["mask"], values["image"]).amounts, left_half())


def test_openai(serve, expected, library):
    client = openai.OpenAI(base_url=f"{serve(key='secret').url}/v1", api_key="secret")
    assert [model.id for model in client.models.list()] == ["tiny-sd1", "other", "demo"]
    seeded = {"prompt": "a cat", "extra_body": {"seed": 5}}
    made = client.images.generate(model="dall-e-3", size="48x32", n=2, quality="hd", **seeded)
    assert np.array_equal(
        decoded(made.data[1].b64_json), expected(prompt="a cat", seed=6, size=(48, 32))
    )
    assert made.ignored == ["model", "quality"]
    made = client.images.generate(model="other", output_format="webp", **seeded)
    assert (decoded(made.data[0].b64_json).format, made.ignored) == ("WEBP", [])

    start = waves(32, 32)
    made = client.images.edit(image=png(start), mask=png(np.dstack([start, left_half()])), **seeded)
    assert np.array_equal(
        decoded(made.data[0].b64_json),
        expected(prompt="a cat", seed=5, image=start, mask=255 - left_half()),
    )

    klein = flow_models.checkpoint("flux2-klein")
    shutil.copy(klein, library / "klein.safetensors")
    made = client.images.edit(model="klein", image=[png(start), png(start[::-1])], **seeded)
    edited = expected(prompt="a cat", seed=5, model=klein, references=[start, start[::-1]])
    assert np.array_equal(decoded(made.data[0].b64_json), edited)
    with pytest.raises(openai.BadRequestError, match="`size`"):
        client.images.generate(prompt="a", size="9x9")


def test_requests_shaped_as_sillytaverns(serve, expected):
    url = serve().url
    api = f"{url}/sdapi/v1"
    for name in ("samplers", "schedulers", "upscalers", "latent-upscale-modes"):
        assert all("name" in item for item in requests.get(f"{api}/{name}").json())
    assert requests.get(f"{api}/upscalers").json()[0]["name"] == "None"
    assert requests.get(f"{api}/sd-vae").json() == []
    assert requests.post(
        f"{api}/options", json={"sd_model_checkpoint": "other.safetensors [0123456789]"}
    ).ok
    progress = requests.get(f"{api}/progress").json()
    assert (progress["progress"], progress["state"]["job_count"]) == (0, 0)
    body = {
        **{"prompt": "a cat", "negative_prompt": "a dog", "sampler_name": "DPM++ 2M Karras"},
        **{"scheduler": None, "steps": 2, "cfg_scale": 7, "width": 32, "height": 32, "seed": 4},
        **{"restore_faces": False, "enable_hr": False, "hr_upscaler": "Latent", "hr_scale": 1.0},
        **{"hr_second_pass_steps": 0, "denoising_strength": 0.7, "clip_skip": 2},
        **{"save_images": True, "override_settings_restore_afterwards": True},
        "override_settings": {"CLIP_stop_at_last_layers": 2, "sd_vae": "Automatic"},
    }
    reply = requests.post(f"{api}/txt2img", json=body).json()
    same = {"negative": "a dog", "sampler": "dpmpp-2m", "schedule": "karras", "clip_skip": 2}
    assert np.array_equal(
        decoded(reply["images"][0]),
        expected(prompt="a cat", model="other", steps=2, seed=4, **same),
    )
    assert reply["ignored"] == ["save_images"]
    assert requests.options(f"{url}/v1/images/generations").ok


def test_requests_shaped_as_open_webuis(serve):
    url = serve().url
    api = f"{url}/sdapi/v1"
    options = requests.get(f"{api}/options").json()
    titles = [model["title"] for model in requests.get(f"{api}/sd-models").json()]
    assert options["sd_model_checkpoint"] == titles[0]
    assert requests.post(f"{api}/options", json=options).json()["ignored"] == []
    body = {"prompt": "a", "negative_prompt": "", "width": 32, "height": 24, "batch_size": 1}
    reply = requests.post(f"{api}/txt2img", json=body).json()
    assert decoded(reply["images"][0]).size == (32, 24)
    assert json.loads(reply["info"])["seed"] >= 0
    assert "/v1/images/edits" in requests.get(f"{url}/openapi.json").json()["paths"]
    assert requests.get(url).url == f"{url}/docs" and requests.get(f"{url}/docs").ok


def test_twenty_clients_each_get_the_command_lines_picture(usual, tmp_path):
    flags = ["--model", usual.model, "--device", "cpu", "--size", "32x32", "--steps", "1"]
    command = [sys.executable, "-m", "calotype", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()

            def ask(seed):
                return requests.post(f"{url}/sdapi/v1/txt2img", json={"prompt": "a", "seed": seed})

            with ThreadPoolExecutor(20) as pool:
                replies = list(pool.map(ask, range(20)))
        finally:
            server.terminate()
    files = result("generate", "a", *flags, "--seed", 0, "--count", 20, "-o", tmp_path)["files"]
    for reply, file in zip(replies, files, strict=True):
        assert np.array_equal(decoded(reply.json()["images"][0]), Image.open(file))


def test_memory_is_level_over_500_requests(serve):
    """Most are upscales, which are quick and carry the largest pictures."""
    api, session = f"{serve().url}/sdapi/v1", requests.Session()
    picture = base64.b64encode(
        png(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))[1]
    ).decode()

    def after(count):
        for number in range(count):
            route, body = "extra-single-image", {"image": picture, "upscaling_resize": 1}
            if number % 50 == 0:
                route, body = "txt2img", {"prompt": f"a {number}"}
            assert session.post(f"{api}/{route}", json=body).ok
        garbage = gc.collect()
        return garbage, np.array([len(gc.get_objects()), psutil.Process().memory_info().rss])

    _, before = after(100)
    garbage, now = after(400)
    objects, memory = now - before
    assert objects < 400 and memory < 16 << 20  # a kept ticket is a dozen objects and 56 KB
    assert garbage < 10_000  # each request leaves 60, which the collector must get to by itself


def test_a_clients_settings_replace_the_usual_ones(usual, library):
    old, new = (shutil.copy(models.vae(), library / f"{name}.safetensors") for name in "ab")
    usual = replace(usual, parts=[old], clip_skip=2, schedule="beta")
    sent = {"sampler_name": "Euler Karras", "clip_skip": 1, "width": 48}
    body, remarks = Txt2Img(**sent, override_settings={"sd_vae": "b"}), Remarks()
    request = generation(body, Options(), Service(None, lambda: usual), remarks)
    assert (request.parts, request.clip_skip, request.schedule) == ((str(new),), None, "karras")
    assert remarks.notices == ["Only one side is given, so the size is 48x32."]


def test_without_a_face_detector_a_client_gets_its_picture_and_is_told(serve):
    body = {"prompt": "a cat", "restore_faces": True}
    reply = requests.post(f"{serve().url}/sdapi/v1/txt2img", json=body).json()
    assert len(reply["images"]) == 1 and reply["ignored"] == ["restore_faces"]
    assert "needs yunet" in reply["notices"][0]


def test_the_loras_near_the_model_are_listed_since_tags_find_them(serve):
    api = f"{serve().url}/sdapi/v1"
    assert requests.get(f"{api}/loras").json() == []
    requests.post(f"{api}/options", json={"sd_model_checkpoint": "demo"})
    assert {each["name"] for each in requests.get(f"{api}/loras").json()} == {"neon", "sepia"}
