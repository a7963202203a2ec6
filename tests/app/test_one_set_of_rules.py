"""The window, the command line and the server come to the same request."""

import base64
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
from PIL import Image

from calotype import Control, Engine, InputError, Lora, Request, demo, explore, restore
from calotype.request import rules
from calotype.server import EngineQueue, Server
from calotype.system.files import models_folder
from calotype_app.gallery import follow_ups
from tests.app.driver import photo
from tests.cli.running import refusal, result
from tests.support.pictures import images

TINY = {"prompt": "hills", "size": (32, 32), "steps": 2, "seed": 1, "device": "cpu"}
#: The settings, and one edit as the window's fields, as flags and as A1111's fields.
EDITS = {
    "model": (
        {"loras": [Lora("neon", 0.5)], "prediction": "v"},
        {"model": "OTHER"},
        ["--model", "other"],
        {"override_settings": {"sd_model_checkpoint": "other"}},
    ),
    "steps": ({"sigmas": (9, 3, 1, 0), "steps": None}, {"steps": 2}, ["--steps", 2], {"steps": 2}),
    "schedule": (
        {"sigmas": (9, 3, 0)},
        {"schedule": "beta"},
        ["--schedule", "beta"],
        {"scheduler": "beta"},
    ),
    "sampler": (
        {"schedule": "beta"},
        {"sampler": "DPM++ 2M Karras"},
        ["--sampler", "DPM++ 2M Karras"],
        {"sampler_name": "DPM++ 2M Karras"},
    ),
    "mask": (
        {"hires": 2, "upscaler": "lanczos"},
        {"image": "PHOTO", "mask": "MASK", "mask_blur": 0, "only_masked": False},
        ["--image", "PHOTO", "--mask", "MASK", "--mask-blur", 0, "--no-only-masked"],
        {"init_images": ["PHOTO"], "mask": "MASK", "mask_blur": 0, "inpaint_full_res": False},
    ),
}


def made(request, path):
    with Engine() as engine:
        return images(engine, request)[0].save(path)


def square(path, side=32):
    mask = Image.new("L", (side, side))
    mask.paste(255, (8, 8, 24, 24))
    mask.save(path)
    return path


def filled(value, files):
    if isinstance(value, dict):
        return {key: filled(each, files) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, files) for each in value]
    return files.get(value, value)


def told(picture):
    """What a picture records, with its files by their content."""
    request = restore(picture).request
    return request.with_files(lambda each: str(hash(Path(each.file).read_bytes())))


@pytest.mark.parametrize("name", EDITS)
def test_one_edit_gives_equal_requests(app, tmp_path, name):
    settings, fields, flags, body = EDITS[name]
    models_folder().mkdir(parents=True, exist_ok=True)
    files = {
        "OTHER": shutil.copy(demo.model_path(), models_folder() / "other.safetensors"),
        "PHOTO": photo(tmp_path / "photo.png", (32, 32)),
        "MASK": square(tmp_path / "mask.png"),
    }
    source = made(Request(**TINY | settings), tmp_path / "source.png")
    usual = restore(source, Request(device="cpu")).request

    app.session.draft.restore(usual)
    app.session.draft.edit(**filled(fields, files))
    app.settle()
    by_window = told(app.generate())

    options = ("--from", source, "--device", "cpu", "-o", tmp_path / "flags.png")
    by_flags = told(result("generate", *options, *filled(flags, files))["files"][0])

    sent = {key: base64.b64encode(files[key].read_bytes()).decode() for key in ("PHOTO", "MASK")}
    with closing(EngineQueue()) as queue, Server(queue, lambda: usual, port=0) as server:
        route = f"{server.url}/sdapi/v1/{'img2img' if 'mask' in body else 'txt2img'}"
        body = {"prompt": "hills", **filled(body, sent)}
        reply = httpx2.post(route, json=body, trust_env=False, timeout=60).json()
    (tmp_path / "served.png").write_bytes(base64.b64decode(reply["images"][0]))

    assert by_window == by_flags == told(tmp_path / "served.png") != told(source)
    assert len(by_window.loras) == len(usual.loras) and by_window.prediction is None


def test_a_redraw_inherits_the_same_settings_and_the_whole_pictures_prompt(home, tmp_path):
    whole = made(Request(**TINY, rng="cuda", step_cache=0.2), tmp_path / "whole.png")
    patch = TINY | {"prompt": "lake", "image": whole, "mask": square(tmp_path / "mask.png")}
    patched = made(Request(**patch), tmp_path / "patched.png")
    options = ("--redraw", 0.5, "--device", "cpu", "-o", tmp_path / "large.png")
    by_flags = restore(result("upscale", patched, *options)["files"][0]).request
    by_window = follow_ups.upscale_with_detail(patched, Request(prompt="lake")).request
    for request in (by_flags, by_window, follow_ups.fix_faces(patched, Request()).request):
        assert (request.prompt, request.rng, request.step_cache) == ("hills", "cuda", 0.2)


def test_a_patch_on_a_photograph_lends_it_no_prompt(home, tmp_path):
    start, mask = photo(tmp_path / "photo.png", (32, 32)), square(tmp_path / "mask.png")
    patched = made(Request(**TINY, image=start, mask=mask), tmp_path / "patched.png")
    job = follow_ups.upscale_with_detail(patched, Request(prompt="hills"))
    assert job.request.prompt == "" and "only the part that was repainted" in job.notices[-1]


def test_a_restored_precision_is_no_preference(app, launch):
    picture = app.generate()
    for leave in (
        lambda draft: draft.choose_model(None, same_kind=False),
        lambda d: d.reset("seed"),
    ):
        app.session.draft.restore(restore(picture).request)
        assert app.request.precision == "exact"
        leave(app.session.draft)
        assert app.request.precision == "auto"
    app.session.draft.restore(restore(picture).request)
    assert launch().request.precision == "auto"


def test_what_has_no_effect_gets_a_notice(home, tmp_path):
    start = photo(tmp_path / "photo.png", (32, 32))
    brief = Control("demo-edges", start, "canny", end=0.2)
    cases = {
        "steers no step": {"controls": [brief], "steps": 4},
        "`face_strength` has no effect without": {"face_strength": 0.9},
        "`loras` has no effect at a `strength` of 0": {
            "image": start,
            "strength": 0,
            "loras": ["neon"],
        },
    }
    with Engine() as engine:
        for notice, fields in cases.items():
            assert notice in " ".join(engine.describe(Request(**TINY | fields)).notices)
        usual = Request(**TINY | {"controls": [replace(brief, end=0.25)], "steps": 4})
        assert not any("no step" in each for each in engine.describe(usual).notices)


@pytest.mark.parametrize(
    ("axis", "fields"),
    [
        ("face-strength=0.2,0.6", {}),
        ("hires-strength=0.2,0.6", {}),
        ("schedule=beta,karras", {"sigmas": (3, 0)}),
        ("lora:neon=0.5,1", {"image": "a.png", "strength": 0}),
        ("cfg=3,3", {}),
    ],
)
def test_a_grid_of_equal_cells_is_refused(axis, fields):
    with pytest.raises(InputError, match="cells would be equal"):
        explore.grid([Request(**fields)], [explore.Axis.parse(axis)])


def test_two_flags_at_odds_are_refused_and_an_inherited_one_gives_way(home):
    assert "cannot be combined" in refusal("generate", "a", "--image=a", "--mask=b", "--hires=2")
    notices = []
    request = rules.edited(Request(hires=2), {"image": "a", "mask": "b"}, tell=notices.append)
    assert request.hires is None and notices[0].option == "hires"


TOY = """
from calotype.request.options import Nested

@dataclass(frozen=True)
class Sticker:
    picture: object
    angle: float = 0.0

_STICKER = Nested(Sticker, "a sticker", picture=PICTURE, angle=Number(0, 360))

@dataclass(frozen=True, kw_only=True)
class Request:
    stickers: tuple = option((), Several(_STICKER, 4), "start", "stickers")
"""
WITH_THE_TOY = """
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

def get_code(self, name, usual=SourceFileLoader.get_code):
    if name != "calotype.request.request":
        return usual(self, name)
    opening = "@dataclass(frozen=True, kw_only=True)\\nclass Request:\\n"
    source = self.get_source(name).replace(opening, sys.argv[1])
    return compile(source, self.path, "exec")

SourceFileLoader.get_code = get_code
from calotype import Request, restore
from calotype.request.request import Sticker
from tests.app.driver import Driver, QApplication, photo, wait_until

qt, app = QApplication(), Driver()
sticker = photo(Path(sys.argv[2], "sticker.png"))
away = sticker.read_bytes()
request = Request(prompt="a", size=(16, 16), steps=1, device="cpu", stickers=[(sticker, 30)])
assert Request.from_dict(request.to_dict()) == request

sticker.unlink()
app.session.queue.add([request])
wait_until(lambda: str(sticker) in [job.awaited_file for job in app.session.queue.jobs.value])
sticker.write_bytes(away)
wait_until(lambda: not app.session.queue.jobs.value and app.pictures())

(picture,) = app.pictures()
assert b"sticker.png" not in picture.read_bytes()
moved = sticker.rename(sticker.with_name("moved.png"))
assert restore(picture).request.stickers == (Sticker(str(moved), 30),)
app.close()
"""


def test_a_new_option_with_a_nested_picture_is_waited_for_recorded_and_restored(home, tmp_path):
    """Its declaration is spliced into the source, and nothing else knows of it."""
    command = [sys.executable, "-c", WITH_THE_TOY, TOY, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
