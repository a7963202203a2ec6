"""Other programs' jobs in the window's queue."""

import base64
import http.client
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np

from calotype_app.queue.jobs import queue_store
from calotype_app.server.dialog import ServerDialog
from tests.app.driver import pixels, wait_until


def ask(app, **body):
    connection = http.client.HTTPConnection(urlsplit(app.session.serving.url.value).netloc)
    job = json.dumps({"steps": 1, "width": 32, "height": 32, **body})
    connection.request("POST", "/sdapi/v1/txt2img", job, {"Content-Type": "application/json"})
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
