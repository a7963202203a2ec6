"""Uses a bundle in every way that needs something of its own frozen in.

    python try_out.py BUNDLE_FOLDER NEW_FOLDER

Run it with a Python that has the same Calotype installed.
"""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from importlib.resources import files
from pathlib import Path

from calotype import Request, images
from calotype.images.blend import Box
from calotype.runtime.paths import gpus, paths
from calotype.system import log
from calotype.system.files import asset, output_folder
from calotype_app.canvas import openraster
from calotype_app.canvas.document import Layer, Snapshot, Space, State
from calotype_app.canvas.saving import Journal
from calotype_app.core.settings import settings_store
from calotype_app.queue.jobs import queue_store

PATIENCE_SECONDS = 1200
SMALL = ("--steps", "1", "--size", "64x64")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=PATIENCE_SECONDS)
    return done.stdout.decode(errors="replace")


def check_log() -> None:
    """The window outlives most errors, such as a journal that it cannot write."""
    if " ERROR " in log.last_lines():
        sys.exit(f"The bundle met an error.\n{log.last_lines()}")


@contextmanager
def running(*command: str | Path) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yields a function that waits for a condition."""
    process = subprocess.Popen(command)

    def wait_for(condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{command} ended or hangs.\n{log.last_lines()}")
            check_log()
            time.sleep(0.5)
        check_log()

    try:
        yield wait_for
    finally:
        process.kill()
        process.wait()


def check_files(bundle: Path) -> None:
    """Vocabularies, icons and the like, most of which no quick trial would miss."""
    packages = [Path(str(files(name))) for name in ("calotype", "calotype_app", "calotype_assets")]
    wanted = [
        file.relative_to(package.parent)
        for package in packages
        for file in package.rglob("*")
        if file.is_file() and file.suffix not in (".py", ".pyc")
    ]
    if missing := [str(file) for file in wanted if not (bundle / "_internal" / file).exists()]:
        sys.exit(f"The bundle lacks {missing}.")


def try_commands(calotype: Path, work: Path) -> None:
    picture = work / "hills.png"
    output_of(calotype, "generate", "“hills” at noon", *SMALL, "--device", "cpu", "-o", picture)
    with_opencv = ("--image", picture, "--extend", "32,0,0,0", "--steps", "1", "--device", "cpu")
    output_of(calotype, "generate", "hills", *with_opencv, "-o", work / "wider.png")
    # Each codec of imagecodecs is imported by its name, which PyInstaller cannot follow.
    heic, enlarge = Path(__file__).parents[2] / "tests/images/deep.heic", ("--upscaler", "lanczos")
    output_of(calotype, "upscale", heic, *enlarge, "-o", work / "deep.tif")
    output_of(calotype, "upscale", work / "deep.tif", *enlarge, "-o", work / "deep.png")
    demo = asset("demo", "calotype-demo.safetensors")
    output_of(calotype, "convert", demo, "--type", "Q8_0", "-o", work / "demo.gguf")
    output_of(calotype, "inspect", work / "demo.gguf")


def try_server(calotype: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def answers() -> bool:
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request("GET", "/v1/models")
            return connection.getresponse().status == 200
        except OSError:
            return False

    with running(calotype, "serve", "--port", str(port), "--device", "cpu") as wait_for:
        wait_for(answers)


def try_gpus(calotype: Path) -> None:
    """Calotype does without a GPU library that fails to load, so a broken one would be missed."""
    report = output_of(calotype, "devices")
    passed = set(re.findall(r"(\w+ kernels on \w+)[\w ]*: passed", report))
    if missing := {str(path) for gpu in gpus() for path in paths(gpu)} - passed:
        sys.exit(f"In the bundle, no GPU passes with {missing}.\n{report}")
    if "No throwaway process" in log.last_lines():
        sys.exit(f"The bundle cannot start its throwaway process.\n{log.last_lines()}")
    print("Passed:", ", ".join(sorted(passed)) or "there is no GPU to try")


def leave_job(device: str, **notes: object) -> None:
    """The window takes up by itself a job that it seems to have died in."""
    request = Request(prompt="hills at noon", steps=2, size=(64, 64), seed=1, device=device)
    settings_store().save({"preferences": {"welcomed": True}, "deaths": 1})
    job = {"request": request.to_dict(), "position": 0, "made": 0, "failure": "", "notes": notes}
    queue_store().save({"0": job})


def leave_edit(file: Path) -> Path:
    """Writes a document, and the journal of a second layer, which the window must recover."""
    photo = images.load_photo(asset("samples", "neon.jpg"))
    space = Space.of(photo)
    state = State(space, Box(0, 0, *photo.size)).with_layer(Layer("Hills", space.raster_of(photo)))
    saved = Snapshot(state)
    with file.open("wb") as opened:
        openraster.write(saved, opened)
    journal = Journal(saved)
    edited = state.with_layer(Layer("Edit", space.raster_of(photo, 32, 32)))
    journal.note(Snapshot(edited, id=saved.id), file)
    return journal.path


def try_window(program: Path, document: Path) -> None:
    journal = leave_edit(document)
    leave_job("gpu" if gpus() else "cpu")
    with running(program) as wait_for:
        wait_for(lambda: any(output_folder().rglob("*.png")) and not journal.exists())
    used = re.findall(r"Using the (\w+ kernels on \w+)", log.last_lines())
    if gpus() and not used:
        sys.exit(f"The window did not use the GPU.\n{log.last_lines()}")
    print("The window made a picture:", *used or ["on the CPU"], flush=True)


def try_document(program: Path, file: Path) -> None:
    """The window opens it, generates into it and saves it."""
    before = file.stat().st_mtime_ns
    notes = {"document": openraster.fact_of(file, "id"), "document_file": str(file)}
    leave_job("cpu", **notes, box=[0, 0, 64, 64])
    with running(program, file) as wait_for:
        wait_for(lambda: file.stat().st_mtime_ns != before)
    found = openraster.read(file)[0]
    if [each.name for each in found.state.layers] != ["Hills", "Edit"] or not found.candidates:
        sys.exit(f"The document lacks an edit.\n{log.last_lines()}")
    print("The window opened a document, and saved its edits.", flush=True)


def main(bundle: Path, work: Path) -> None:
    work.mkdir()
    os.environ["CALOTYPE_HOME"] = str(work / "home")
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    calotype = bundle / "calotype"
    window = calotype if sys.platform == "linux" else bundle / "calotype-window"
    check_files(bundle)
    try_window(window, work / "hills.ora")
    try_document(window, work / "hills.ora")
    try_commands(calotype, work)
    try_server(calotype)
    try_gpus(calotype)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
