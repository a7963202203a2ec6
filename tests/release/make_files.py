"""How the files in files/ were made. They stand for what users have, so never make them again.

It ran inside a checkout of commit 264dd61, whose internals it uses:

    PYTHONPATH=engine:app:. python path/to/make_files.py

No record may hold a folder of the computer that made it, so files are known by relative paths,
and the window's records name folders that do not exist.
"""

import json
import os
import re
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import commands
from calotype.pipeline import known_files
from calotype_app.state.store import Store
from PIL import Image, ImageDraw

from calotype import Engine, ImageEvent, Lora, Request, demo
from calotype.library.folders import _store as store_folders
from calotype.system.files import config_folder, data_folder
from calotype_app.core.settings import Preferences
from calotype_app.queue.jobs import Queue, QueuedJob
from tests.support import models

FILES = Path(__file__).resolve().with_name("files")
MODIFIED = 1_700_000_000  # of the start picture and the mask, whose keys depend on it
_NEEDS_A_GPU = ".devices[].index: number"
PLAIN = Request(prompt="snowy mountains at sunset", size=(64, 64), steps=3, seed=1, device="cpu")
PICTURES = {
    "plain": {},
    "lora": {
        "prompt": "hills at dusk, neon <lora:sepia:0.3>",
        "loras": [Lora("neon", 0.8)],
        "sampler": "euler-a",
        "schedule": "exponential",
        "rng": "cuda",
    },
    "start-image": {"prompt": "desert at noon", "image": "start.png", "strength": 0.7},
    "mask": {"prompt": "night, full moon", "image": "start.png", "mask": "white.png", "steps": 4},
    "hires": {"size": (32, 32), "hires": 2, "hires_steps": 4, "sampler": "dpmpp-2m-sde"},
    "long-prompt": {"prompt": "green hills at noon, sun, " * 14, "negative": "night", "cfg": 7},
    # All of these but the weight and BREAK were ordinary text in that release.
    "syntax": {"prompt": "[sea:forest:0.5] “(dawn:1.3)” [fog|lake] # night BREAK autumn AND sun"},
}
EVERY_FIELD = Request(
    prompt="Café, 猫 (red:1.2)",
    negative="blur",
    model="/models/dream.safetensors",
    parts=["/models/vae.safetensors"],
    loras=[Lora("/models/ink.safetensors", -0.5), Lora("neon")],
    size=(768, 512),
    steps=12,
    cfg=4.5,
    guidance=2.5,
    sampler="dpmpp-sde",
    schedule="sgm-uniform",
    seed=2**64 - 2,
    rng="cuda",
    count=3,
    clip_skip=2,
    prediction="v",
    zero_terminal_snr=True,
    image="/pictures/day.jpg",
    strength=0.6,
    references=["/pictures/cat.png"],
    hires=1.5,
    hires_strength=0.4,
    hires_steps=9,
    fast_decode=True,
    vae_tiling="on",
    memory=4 << 30,
    max_buffer=1 << 28,
    device=1,
    kernels="portable",
    text_on_cpu=True,
    vae_on_cpu=True,
    previews=True,
)
MASKED = Request(prompt="a full moon", image="/pictures/day.jpg", mask="/pictures/sky.png", seed=5)


def write_json(name, value):
    (FILES / name).write_text(json.dumps(value, indent=1) + "\n")


def make_pictures():
    def save(name, request):
        (image,) = (event for event in engine.generate(request) if isinstance(event, ImageEvent))
        image.save(FILES / f"{name}.png")

    def remember(path):
        relative = Path(path.name)
        with mock.patch.object(Path, "absolute", lambda path: path):
            return original(relative) if path.suffix == ".png" else "0" * 24

    white = Image.new("L", (64, 64))
    ImageDraw.Draw(white).rectangle((8, 0, 55, 31), 255)
    white.save("white.png")
    Image.merge("RGB", [Image.linear_gradient("L").resize((64, 64)), white, white]).save(
        "start.png"
    )
    for name in ("start.png", "white.png"):
        os.utime(name, (MODIFIED, MODIFIED))
        shutil.copy(name, FILES / "inputs" / name)
    converted = FILES / "tiny-sd1-Q4_0.gguf"
    options = f"--type Q4_0 --fold --denoiser-only --force -o {converted}"
    assert commands.run(f"convert {models.checkpoint('sd1')} {options}")[0] == 0
    parts = [models.part("sd1", slot) for slot in ("text_encoder", "vae")]
    original = known_files.remember
    with Engine() as engine, mock.patch.object(known_files, "remember", remember):
        for name, fields in PICTURES.items():
            save(name, replace(PLAIN, **fields))
        save("converted", replace(PLAIN, model=converted, parts=parts))
    shutil.copytree(data_folder() / "known-files-v1", FILES / "known-files-v1")


def make_records():
    write_json("request.json", EVERY_FIELD.to_dict())
    preferences = Preferences(True, "dark", "/pictures/made", "/pictures/sent", True)
    window = {"preferences": asdict(preferences), "request": EVERY_FIELD.to_dict()}
    Store(Path("window.json")).save(window | {"muted_loras": ["neon"]})
    jobs = (
        QueuedJob(replace(PLAIN, count=2), made=1),
        QueuedJob(EVERY_FIELD, failure="It failed."),
        QueuedJob(MASKED),
    )
    Store(Path("queue.json")).save(Queue.record(jobs))
    store_folders((Path("/models"), Path("/Modèles/猫")), Path("/models/downloads"))
    for path in ("window.json", "queue.json", config_folder() / "library.json"):
        shutil.move(path, FILES)


def record_json_keys():
    commands.prepare(Path())
    keys = {}
    for command, expected in (commands.COMMANDS | {commands.BENCH: 0}).items():
        status, out, err = commands.run(command)
        assert status == expected, (command, err)
        if status == 0 and "--json" in command:
            keys[command] = sorted(commands.keys_of(json.loads(out)) - {_NEEDS_A_GPU})
    write_json("json-keys.json", keys)
    for name in ("generate", "inspect", "devices", "models", "download", "convert", "bench"):
        used = " ".join(each for each in commands.COMMANDS if each.startswith(name)).split()
        flags = set(re.findall(r"(?<!\S)--[a-z-]+", commands.run(f"{name} -h")[1]))
        assert flags - {"--help"} <= set(used), flags - set(used)


if __name__ == "__main__":
    (FILES / "inputs").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["CALOTYPE_HOME"] = str(Path(scratch, "home"))
        assert demo.model_path().is_file()
        make_pictures()
        make_records()
        record_json_keys()
