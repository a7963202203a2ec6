"""What clients really send: their own defaults, empty slots and A1111's names."""

import base64
import json
import shutil
from dataclasses import replace

import numpy as np
import openai
import pytest
import requests
import webuiapi
from PIL import Image

from calotype import InputError
from calotype.images import load_image
from calotype.request.picture_data import PictureData
from calotype.server.a1111_bodies import Img2Img, Options, Txt2Img
from calotype.server.a1111_requests import generation
from calotype.server.service import Remarks, Service
from tests.server.test_clients import decoded, left_half, png
from tests.support import flow_models
from tests.support.flow_cases import picture as waves
from tests.support.language_models import saying
from tests.tools import cases


def sent(pixels):
    return base64.b64encode(PictureData.of(pixels).data).decode()


def read(usual, kind=Txt2Img, **fields):
    remarks = Remarks()
    request = generation(kind(**fields), Options(), Service(None, lambda: usual), remarks)
    return request, remarks.to_data()


def with_units(usual, *units, **fields):
    return read(usual, alwayson_scripts={"ControlNet": {"args": list(units)}}, **fields)


UNIT = {"model": "demo-edges", "image": sent(waves(32, 32))}


def test_what_would_spoil_a_distilled_model_gives_way(usual):
    klein = replace(usual, model=flow_models.checkpoint("flux2-klein"), steps=None)
    request, said = read(klein, cfg_scale=7, steps=20)
    assert (request.cfg, request.steps) == (None, None)
    assert said["notices"] == [
        "`cfg_scale` is 1, as this model was distilled for, not 7.",
        "`steps` is 4, as this model was distilled for, not 20.",
    ]
    for kept, cfg, steps in [(klein, 1.5, 8), (usual, 7, 50), (replace(klein, cfg=4), 7, 20)]:
        request, said = read(kept, cfg_scale=cfg, steps=steps)
        assert (request.cfg, request.steps, said["notices"]) == (cfg, steps, [])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *[("Unknown", None), ("Hard Edge", "canny"), ("Soft Edge", "scribble")],
        *[("Normal Map", "normal"), ("Segmentation", "segments"), ("OpenPose", "pose")],
    ],
)
def test_the_extensions_names_for_types(usual, theirs, ours):
    assert with_units(usual, UNIT | {"union_control_type": theirs})[0].controls[0].type == ours


def test_empty_units_and_other_spellings_of_a_unit(usual):
    plain = with_units(usual, UNIT)[0].controls
    nested = UNIT | {"image": {"image": UNIT["image"], "mask": None}}
    request, said = with_units(usual, {}, None, {"model": "None", "module": "None"}, nested)
    assert (request.controls, said) == (plain, {"ignored": [], "notices": []})
    assert "unit 1 has no `model`" in with_units(usual, UNIT | {"model": "None"})[1]["notices"][0]
    (control,) = with_units(usual, UNIT | {"module": "invert (from white bg)"})[0].controls
    assert np.array_equal(load_image(control.picture).pixels, 255 - waves(32, 32))
    with pytest.raises(InputError, match="unit 2: weight"):
        with_units(usual, UNIT, UNIT | {"weight": "heavy"})


@pytest.mark.parametrize(("mode", "size"), [(0, (32, 32)), (1, (64, 32))])
def test_just_resize_stretches(usual, mode, size):
    wide = sent(waves(32, 32).repeat(2, axis=1))
    mask = sent(left_half().repeat(2, axis=1))
    fields = {"init_images": [wide], "mask": mask, "inpaint_full_res": False, "resize_mode": mode}
    request, _ = read(usual, Img2Img, **fields)
    (control,) = with_units(usual, UNIT | {"image": wide, "resize_mode": mode})[0].controls
    assert {load_image(each).size for each in (request.image, request.mask, control.picture)} == {
        size
    }


def test_sizes_that_are_asked_for_outright(serve):
    client = webuiapi.WebUIApi(port=serve().port)
    job = {"steps": 1, "width": 32, "height": 32, "seed": 3, "subseed": 9, "subseed_strength": 0.1}
    made = client.txt2img(**job, enable_hr=True, hr_resize_x=64, hr_resize_y=48)
    assert made.image.size == (64, 48)
    facts = [made.info[key] for key in ("width", "height", "sampler_name", "subseed")]
    assert facts == [32, 32, "Euler a", 9]
    assert client.txt2img(**job, enable_hr=True, hr_resize_y=48).image.size == (48, 48)

    size = {"resize_mode": 1, "upscaling_resize_w": 96, "upscaling_resize_h": 96}
    several = client.extra_batch_images([made.image, Image.fromarray(waves(32, 32))], **size)
    assert [each.size for each in several.images] == [(96, 96)] * 2
    assert client.extra_single_image(made.image, **size, upscaling_crop=False).image.size == (
        128,
        96,
    )
    assert "Seed: 3" in client.png_info(made.image).info


def test_a1111s_names_and_lists(serve, usual, library):
    api = f"{serve().url}/sdapi/v1"
    assert requests.get(f"{api}/realesrgan-models").json() == []
    file = shutil.copy(
        cases.file("compact", "tools"), library / "RealESRGAN_x4plus_anime_6B.safetensors"
    )
    requests.post(f"{api}/refresh-checkpoints")
    (listed,) = requests.get(f"{api}/realesrgan-models").json()
    assert read(usual, enable_hr=True, hr_upscaler=listed["name"])[0].upscaler == str(file)
    assert listed["name"] == "R-ESRGAN 4x+ Anime6B"
    requests.post(f"{api}/options", json={"send_seed": False})
    assert requests.get(f"{api}/options").json()["send_seed"] is False
    controls = requests.get(api.replace("sdapi/v1", "controlnet/model_list")).json()
    assert controls == {"model_list": ["demo-edges"]}
    refusal = requests.get(f"{api}/cmd-flags", headers={"Host": "host.docker.internal:7860"})
    assert refusal.status_code == 403 and "--host 0.0.0.0 --key" in refusal.text


def test_openais_streams_and_edits_as_json(serve):
    url = f"{serve().url}/v1"
    client, seeded = openai.OpenAI(base_url=url, api_key="x"), {"extra_body": {"seed": 5}}
    plain = client.images.generate(prompt="a", n=2, **seeded).data
    events = list(client.images.generate(prompt="a", n=2, stream=True, **seeded))
    assert [event.b64_json for event in events] == [each.b64_json for each in plain]
    assert {event.type for event in events} == {"image_generation.completed"}

    start, mask = waves(32, 32), np.dstack([waves(32, 32), left_half()])
    (edit,) = client.images.edit(
        prompt="a", image=png(start), mask=png(mask), stream=True, **seeded
    )
    links = [{"image_url": f"data:image/png;base64,{sent(each)}"} for each in (start, mask)]
    body = {"prompt": "a", "seed": 5, "images": links[:1], "mask": links[1]}
    (same,) = requests.post(f"{url}/images/edits", json=body).json()["data"]
    assert np.array_equal(decoded(same["b64_json"]), decoded(edit.b64_json))
    refusal = requests.post(f"{url}/images/edits", json=body | {"images": [{"file_id": "f"}]})
    assert "image_url" in json.loads(refusal.text)["error"]["message"]


def test_what_the_engine_has_gained_is_offered_under_a1111s_names(serve, usual):
    api = f"{serve().url}/sdapi/v1"
    style = requests.get(f"{api}/prompt-styles").json()[0]
    latent = requests.get(f"{api}/latent-upscale-modes").json()[2]["name"]
    second = {"enable_hr": True, "hr_upscaler": latent, "hr_sampler_name": "Euler", "hr_cfg": 3}
    second |= {"hr_scheduler": "Karras", "hr_second_pass_steps": 4, "denoising_strength": 0.5}
    settings = {"eta_noise_seed_delta": 31337, "randn_source": "CPU", "emphasis": "No norm"}
    fields = {"styles": [style["name"], "None"], "override_settings": settings, **second}
    unit = UNIT | {"module": "canny", "threshold_a": 30, "threshold_b": 90}
    request, said = with_units(usual, unit, like="a1111", **fields)
    wanted = {"hires_latent": True, "hires_filter": "bicubic", "hires_sampler": "euler"}
    wanted |= {"hires_schedule": "karras", "hires_cfg": 3, "hires_steps": 4, "like": "a1111"}
    wanted |= {"seed_delta": 31337, "rng": "cpu", "weight_norm": False}
    assert {name: getattr(request, name) for name in wanted} == wanted
    assert [each.prompt for each in request.styles] == [style["prompt"]]
    assert (request.controls[0].low, request.controls[0].high, said["ignored"]) == (30, 90, [])
    assert read(usual, **fields)[0].hires_steps == 8
    assert read(usual, like="comfyui", **fields)[0].hires_steps == 4
    assert requests.post(f"{api}/txt2img", json=fields).ok


def test_interrogate_describes_a_picture(serve, library):
    client, photo = webuiapi.WebUIApi(port=serve().port), Image.new("RGB", (64, 48), "teal")
    with pytest.raises(RuntimeError, match="Describing a picture needs"):
        client.interrogate(photo)
    shutil.copy(saying("Snowy peaks glow at dawn", sees=True), library)
    reply = client.interrogate(photo, "deepdanbooru")
    assert (reply.info, reply.json["ignored"]) == ("Snowy peaks glow at dawn", ["model"])


def test_a_second_pass_is_spared_the_cfg_too(usual):
    klein = replace(usual, model=flow_models.model("flux2-klein"), steps=None)
    body, remarks = Txt2Img(enable_hr=True, hr_cfg=7), Remarks()
    assert generation(body, Options(), Service(None, lambda: klein), remarks).hires_cfg is None
    assert "`hr_cfg` is 1," in remarks.to_data()["notices"][0]
