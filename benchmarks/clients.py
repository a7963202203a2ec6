"""The four ways to ask for a picture. Each takes a Request's fields and gives the saved files."""

import base64
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as Post

from calotype import Engine, ImageEvent, Request
from calotype.cli.terminal import flag
from calotype.request import OPTIONS

Fields = Mapping[str, Any]
#: None for a job that the client cannot ask for.
Client = Callable[[Fields], list[Path] | None]


@contextmanager
def python(output: Path, tell: Callable[[ImageEvent], None] = lambda _: None) -> Iterator[Client]:
    def make(fields: Fields) -> list[Path]:
        files = []
        for event in engine.generate(Request(**fields)):
            if isinstance(event, ImageEvent):
                files.append(event.save(output))
                tell(event)
        return files

    with Engine() as engine:
        yield make


def _words(name: str, value: Any) -> Iterator[object]:
    if name == "controls":
        for each in value:
            yield from ("--control", each.file, each.picture, f"end={each.end}")
    elif name == "regions":
        yield from (word for each in value for word in (flag(name), each.mask, each.prompt))
    elif name in ("parts", "loras", "references"):
        yield from (word for each in value for word in (flag(name), each))
    elif isinstance(value, bool):
        yield flag(name)
    else:
        joint = "x" if name == "size" else ","
        yield from (flag(name), joint.join(map(str, value)) if isinstance(value, tuple) else value)


@contextmanager
def command_line(output: Path) -> Iterator[Client]:
    """Each job is a process of its own, so it loads the model again."""

    def make(fields: Fields) -> list[Path]:
        own = {name: value for name, value in fields.items() if name not in ("prompt", "upscale")}
        words: list[object] = ["generate", fields["prompt"]]
        if fields.get("upscale"):
            words = ["upscale", own.pop("image"), "--prompt", fields["prompt"]]
            del own["size"]
        given = ((name, value) for name, value in own.items() if value not in (None, ()))
        words += [word for name, value in given for word in _words(name, value)]
        command = [sys.executable, "-m", "calotype", *map(str, words), "--json", "-o", f"{output}/"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return list(map(Path, json.loads(done.stdout)["files"]))

    yield make


def _base64(path: str | Path) -> str:
    return base64.b64encode(Path(path).read_bytes()).decode()


def _a1111_body(fields: Fields) -> dict[str, Any]:
    names = {"prompt": "prompt", "negative": "negative_prompt", "seed": "seed", "steps": "steps"}
    names |= {"count": "batch_size", "strength": "denoising_strength", "hires": "hr_scale"}
    names |= {"fix_faces": "restore_faces"}
    body = {theirs: fields[ours] for ours, theirs in names.items() if ours in fields}
    body["enable_hr"] = "hires" in fields
    if fields["size"]:
        body["width"], body["height"] = fields["size"]
    if "image" in fields:
        body["init_images"] = [_base64(fields["image"])]
    if "mask" in fields:
        body["mask"] = _base64(fields["mask"])
    body["controlnet_units"] = [
        {"model": Path(each.file).stem, "image": _base64(each.picture), "guidance_end": each.end}
        for each in fields.get("controls", ())
    ]
    return body


@contextmanager
def http(output: Path) -> Iterator[Client]:
    """A1111's routes, on a server of its own. The model and its LoRAs are the server's."""
    from calotype.server import EngineQueue, Server

    def make(fields: Fields) -> list[Path] | None:
        nonlocal usual
        if fields.keys() & {"extend", "references", "regions", "redraw"}:
            return None
        own = {name for name in fields if OPTIONS[name].group in ("model", "machine")}
        usual = Request(**{name: fields[name] for name in {*own, "cfg", "sampler", "schedule"}})
        route, body = "img2img" if "image" in fields else "txt2img", _a1111_body(fields)
        if fields.get("upscale"):
            route, body = "extra-single-image", {"image": body["init_images"][0]}
            body |= {"upscaler_1": fields["upscaler"].stem, "upscaling_resize": 4}
        sent, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        post = Post(f"{server.url}/sdapi/v1/{route}", sent, kind)
        try:
            with build_opener(ProxyHandler({})).open(post) as reply:
                answer = json.load(reply)
        except HTTPError as error:
            raise RuntimeError(error.read().decode()) from None
        pictures = answer.get("images") or [answer["image"]]
        files = [output / f"{number}.png" for number in range(len(pictures))]
        for file, picture in zip(files, pictures, strict=True):
            file.write_bytes(base64.b64decode(picture))
        return files

    usual = Request()
    with closing(EngineQueue()) as queue, Server(queue, lambda: usual, port=0) as server:
        yield make


@contextmanager
def window(output: Path) -> Iterator[Client]:
    """From the moment that the job joins the queue. It saves in its own output folder."""
    from PySide6.QtCore import QEventLoop
    from PySide6.QtWidgets import QApplication

    from calotype_app.application import create_application, open_window

    def make(fields: Fields) -> list[Path]:
        files.clear()
        session.queue.add([Request(**fields)])
        while session.runner.working.value:
            application.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        if failed := session.queue.remove([job.id for job in session.queue.jobs.value]):
            raise RuntimeError(failed[0].failure)
        return list(files)

    application = QApplication.instance() or create_application()
    main = open_window()
    session = main.session
    files: list[Path] = []
    session.runner.saved.connect(lambda _, path: files.append(path))
    try:
        yield make
    finally:
        main.close()


CLIENTS = {"python": python, "command": command_line, "http": http, "window": window}
