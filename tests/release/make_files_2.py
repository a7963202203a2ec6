"""How files-2/ was made. It stands for what users of the second release have, so never remake it.

It ran inside a checkout of commit 06991d8, whose internals it uses:

    QT_QPA_PLATFORM=offscreen PYTHONPATH=engine:app:. python path/to/make_files_2.py

Its paths are relative to that folder, so that none is a folder of the computer that made it.
"""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import commands
from PIL import Image, ImageDraw
from PySide6.QtWidgets import QApplication

import calotype
from calotype import Control, Engine, ImageEvent, Lora, Request
from calotype.provenance import known_files
from calotype_app.editor.batches import Batch
from calotype_app.gallery.export import ExportOptions
from calotype_app.session import Session
from tests.app.driver import wait_until
from tests.app.homes import prepare_home

FILES = Path(__file__).resolve().with_name("files-2")
MODIFIED = 1_700_000_000  # of every picture, since the keys of known files depend on it
PLAIN = Request(prompt="snowy mountains at sunset", size=(64, 64), steps=3, seed=1, device="cpu")
START = {"prompt": "night, full moon", "image": "pictures/plain.png", "steps": 4, "size": None}
MASKED = START | {"mask": "inputs/mask.png"}
PICTURES = {
    "plain": {},
    "varied": {"loras": [Lora("neon", 0.8)], "variation": (7, 0.3), "seamless": True},
    "img2img": START | {"strength": 0.7},
    "masked": MASKED,
    "masked-large": START | {"image": "inputs/large.png", "mask": "inputs/large-mask.png"},
    "only-masked": MASKED | {"only_masked": True, "size": (64, 64)},
    "extended": START | {"extend": (16, 0, 16, 0), "size": (64, 64)},
    "controlled": {"controls": [Control("demo-edges", "inputs/large.png", map="canny", end=0.7)]},
    "upscaled": {"prompt": "", "size": None, "steps": None, "seed": None}
    | {"image": "pictures/masked.png", "upscale": True, "scale": 1.5},
    "redrawn": START | {"upscale": True, "scale": 1.5, "redraw": 0.3},
}


def settled(path):
    os.utime(path, (MODIFIED, MODIFIED))


def make_inputs():
    def mask(size, box):
        white = Image.new("L", size)
        ImageDraw.Draw(white).rectangle(box, 255)
        return white

    large = Image.new("RGB", (800, 600), (120, 170, 230))
    ridge = [(0, 400), (250, 150), (450, 380), (600, 260), (800, 420), (800, 600), (0, 600)]
    ImageDraw.Draw(large).polygon(ridge, (40, 90, 50))
    made = {"large": large, "mask": mask((64, 64), (8, 0, 55, 31))}
    Path("inputs").mkdir()
    for name, picture in (made | {"large-mask": mask((800, 600), (500, 40, 760, 220))}).items():
        picture.save(path := f"inputs/{name}.png")
        settled(path)


def make_pictures():
    def remember(path, original=known_files.remember):
        if path.suffix != ".png":
            return "0" * 24
        relative = path.absolute().relative_to(Path.cwd())
        with mock.patch.object(Path, "absolute", lambda path: path):
            return original(relative)

    with Engine() as engine, mock.patch.object(known_files, "remember", remember):
        for name, fields in PICTURES.items():
            events = engine.generate(replace(PLAIN, **fields))
            (image,) = (event for event in events if isinstance(event, ImageEvent))
            folder = "pictures/Best" if name == "redrawn" else "pictures"
            settled(image.save(f"{folder}/{name}.png"))


def use_the_window():
    def settle():
        wait_until(lambda: QApplication.processEvents() or not session.busy)

    draft = replace(PLAIN, **PICTURES["controlled"] | MASKED, loras=[Lora("neon", 0.8)])
    prepare_home(draft, theme="dark", output_folder="pictures", export_folder="sent")
    session = Session()
    session.start()
    settle()
    editor, queue = session.editor, session.queue
    queue.paused.set(True)
    pictures = session.gallery.found.value.pictures
    session.gallery.star([p for p in pictures if p.name.endswith(("plain.png", "wn.png"))], on=True)
    editor.presets.save("Café 猫")
    editor.history.note("an earlier prompt")
    editor.advanced_open.set(True)
    session.draft.muted.set(frozenset({"neon"}))
    session.draft.muted_controls.set(frozenset({0}))
    session.draft.wildcards.set(False)
    session.serving.options.update(port=7861, key="the server's key")
    session.runner.timings.learn(PLAIN, PLAIN, 2.5)
    for name in ("masked", "masked-large", "controlled"):
        queue.add([replace(PLAIN, **PICTURES[name])], [{"title": name}])
    (failed,) = queue.add([replace(PLAIN, model="/models/dream.safetensors", count=2)])
    queue.change([failed.id], made=1, failure="It failed.", awaited_file=failed.request.model)
    session.exporter.options.set(options := ExportOptions(".jpg", 96, quality=80, dpi=300))
    session.exporter.export_as(Path("pictures/plain.png"), Path("sent/large.jpg"), options)
    settle()
    session.draft.request.set(PLAIN)
    editor.batches.batch.set(Batch("hills", (("cfg", "2,4"), ("", ""))))
    editor.batches.refresh()
    settle()
    editor.batches.start()
    session.draft.request.set(draft)
    settle()
    assert len(queue.jobs.value) == 7 and session.messages.error.value is None
    session.close()


def record_json_keys():
    commands.prepare(Path())
    keys = {}
    for command in commands.COMMANDS_2:
        status, out, err = commands.run(command)
        assert status == 0, (command, err)
        if "--json" in command:
            keys[command] = sorted(commands.keys_of(json.loads(out)))
    (FILES / "json-keys.json").write_text(json.dumps(keys, indent=1) + "\n")


if __name__ == "__main__":
    application = QApplication([])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["CALOTYPE_HOME"] = str(Path(scratch, "home"))
        make_inputs()
        make_pictures()
        use_the_window()
        shutil.copytree(".", FILES, ignore=shutil.ignore_patterns("*.reserve", "cache", "logs"))
        record_json_keys()
    folders = [os.fsencode(each) for each in (scratch, Path(calotype.__file__).parents[2])]
    for file in filter(Path.is_file, FILES.rglob("*")):
        assert not any(folder in file.read_bytes() for folder in folders), file
