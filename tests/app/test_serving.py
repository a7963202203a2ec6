"""Other programs' jobs in the window's queue."""

import base64
import http.client
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np

from calotype.system.files import models_folder
from calotype_app.queue.jobs import queue_store
from calotype_app.server.dialog import ServerDialog
from tests.app.driver import photo, pixels, wait_until
from tests.support.language_models import saying


def ask(app, route="txt2img", **body):
    connection = http.client.HTTPConnection(urlsplit(app.session.serving.url.value).netloc)
    job = json.dumps({"steps": 1, "width": 32, "height": 32, **body})
    connection.request("POST", f"/sdapi/v1/{route}", job, {"Content-Type": "application/json"})
    return connection


def reply_to(connection):
    with closing(connection), ThreadPoolExecutor(1) as pool:
        reply = pool.submit(lambda: json.load(connection.getresponse()))
        wait_until(reply.done)
        return reply.result()


def test_a_clients_jobs_join_the_queue_and_leave_with_it(app):
    assert app.session.serving.url.value == ""
    app.window.commands.serve.trigger()
    dialog = app.window.findChild(ServerDialog)
    dialog.port.setValue(0)
    app.click(dialog.switch)
    app.settle()
    assert "http://127.0.0.1:" in dialog.status.text()
    dialog.close()

    images = reply_to(ask(app, prompt="served", seed=4, n_iter=2))["images"]
    app.settle()
    assert app.prompts() == ["served", "served"]
    for image, saved in zip(images, app.pictures(), strict=True):
        assert np.array_equal(pixels(io.BytesIO(base64.b64decode(image))), pixels(saved))

    app.press("Ctrl+P")
    impatient = ask(app, prompt="hangs up")
    wait_until(lambda: app.queued() == ["hangs up"])
    app.settle()
    assert queue_store().load() == {}
    impatient.close()
    wait_until(lambda: app.queued() == [])

    unwanted = ask(app, prompt="removed")
    wait_until(app.queued)
    app.click(app.window.queue.clear)
    assert not reply_to(unwanted).get("images")

    app.session.serving.options.update(on=False)
    app.settle()
    assert app.session.serving.url.value == "" and len(app.pictures()) == 2


def test_a_client_has_a_picture_described(app, tmp_path):
    app.session.serving.options.update(on=True, port=0)
    app.settle()
    image = base64.b64encode(photo(tmp_path / "photo.jpg").read_bytes()).decode()
    assert "Describing a picture needs" in reply_to(ask(app, "interrogate", image=image))["detail"]
    models_folder().mkdir(parents=True, exist_ok=True)
    shutil.copy(saying("Snowy peaks glow at dawn", sees=True), models_folder())
    assert reply_to(ask(app, "interrogate", image=image))["caption"] == "Snowy peaks glow at dawn"
    assert (app.request.prompt, app.queued(), app.error) == ("a cat", [], "")
