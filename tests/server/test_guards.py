import http.client
import json
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from calotype import Cancelled, InputError
from calotype.errors import Message, Remedy
from calotype.server import EngineQueue, Server, guards
from calotype.server.terms import in_client_terms
from tests.cli.running import refusal
from tests.support import models


class HeldJobs:
    """A queue that runs nothing."""

    def __init__(self):
        self.tickets = queue.Queue()

    def submit(self, ticket):
        self.tickets.put(ticket)


def sent(server, body=b'{"prompt": "a"}', **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    headers = {"Content-Type": "application/json", **headers}
    connection.request("POST", "/sdapi/v1/txt2img", body, headers)
    return connection


def test_the_framework_is_loaded_only_when_serving():
    script = (
        "import sys, calotype.server; sys.exit(bool({'fastapi', 'uvicorn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_listens_on_the_loopback_address_and_another_needs_a_key(serve, usual):
    server = serve(HeldJobs())
    assert server.url.startswith("http://127.0.0.1:")
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InputError, match="needs a key"):
            Server(HeldJobs(), lambda: usual, host=host, port=0)
    assert "Cannot listen" in refusal("serve", "--model", usual.model, "--port", server.port)


def test_the_key_is_required_once_there_is_one(serve):
    url = f"{serve(HeldJobs(), key='secret').url}/v1/models"
    for wrong in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Basic !"}):
        assert requests.get(url, headers=wrong).status_code == 401
    assert requests.get(url, headers={"Authorization": "Bearer secret"}).ok
    assert requests.get(url, auth=("anyone", "secret")).ok


def test_a_web_page_cannot_use_it(serve):
    server = serve(HeldJobs())

    def status(**headers):
        return requests.get(f"{server.url}/v1/models", headers=headers).status_code

    assert status(Host=f"localhost:{server.port}") == status(Origin=server.url) == 200
    for host in ("pages.example", "localhost.pages.example", "127.0.0.1.pages.example", "["):
        assert status(Host=host) == status(Host=host, Origin=f"http://{host}") == 403
    for origin in ("https://pages.example", "null", "http://127.0.0.1:1"):
        assert status(Origin=origin) == 403
    assert status(**{"Sec-Fetch-Site": "cross-site"}) == 403


def test_on_another_address_its_own_names_pass_and_no_others():
    guards.check_host({"host": "192.0.2.7:7860"}, "0.0.0.0")
    with pytest.raises(guards.Refusal):
        guards.check_host({"host": "pages.example:7860"}, "0.0.0.0")


def test_requests_name_no_paths_and_no_urls(serve, library):
    server, outside = serve(), models.checkpoint("sd2")
    api = f"{server.url}/sdapi/v1"
    for name in (outside, outside.name, library / "other.safetensors", "../other", f"{api}/other"):
        chosen = {"sd_model_checkpoint": str(name)}
        assert requests.post(f"{api}/options", json=chosen).status_code == 400
        assert (
            requests.post(f"{api}/txt2img", json={"override_settings": chosen}).status_code == 400
        )
    for picture in (f"{api}/picture.png", str(library / "picture.png")):
        reply = requests.post(f"{api}/img2img", json={"init_images": [picture]})
        assert (reply.status_code, "base64" in reply.text) == (400, True)


@pytest.mark.parametrize("route", ["sdapi/v1/txt2img", "v1/images/generations"])
def test_an_error_names_a_file_without_its_folders(serve, usual, tmp_path, route):
    model = tmp_path / "Ann B. Smith" / "my model.safetensors"
    model.parent.mkdir()
    model.write_bytes(Path(usual.model).read_bytes()[:-100])
    with (
        closing(EngineQueue()) as jobs,
        Server(jobs, lambda: replace(usual, model=model), port=0) as server,
    ):
        reply = requests.post(f"{server.url}/{route}", json={"prompt": "a"})
    assert reply.status_code == 400 and '"my model.safetensors ' in reply.text
    assert "Smith" not in reply.text and tmp_path.name not in reply.text


@pytest.mark.parametrize(
    "folder",
    ["/home/ann/My models (v1.5)/", "C:\\Users\\Ann O'Neil\\", "\\\\nas\\a, b\\", "~/a/", "a/b c/"],
)
@pytest.mark.parametrize(
    "sentence",
    [
        "{0}a.safetensors and {0}b c.gguf are both a VAE. Give only one.",
        "'a' could mean several files: {0}a.pt, {0}a.sft. Give its path.",
        "It met a fault of its own: KeyError(Path('{0}a.ckpt')).",
        "The LoRA 'a' is taken to be {0}a.safetensors, which has 1/2 of the layers.",
    ],
)
def test_folders_are_left_out_and_nothing_else(folder, sentence):
    assert in_client_terms(sentence.format(folder)) == sentence.format("")


def test_links_and_routes_stay():
    text = "Accept its terms at https://huggingface.co/a/b and use fp16/bf16."
    assert in_client_terms(Message(text, Remedy.GIVE_LORA)) == (
        f"{text} Choose one that /sdapi/v1/loras lists."
    )


def test_a_large_body_is_refused_before_it_is_read(serve, monkeypatch):
    server = serve(HeldJobs())
    too_long = {"Content-Length": str(guards.MAX_BODY_BYTES + 1)}
    assert sent(server, b"", **too_long).getresponse().status == 413
    monkeypatch.setattr(guards, "MAX_BODY_BYTES", 100)
    assert sent(server, iter([b" " * 200])).getresponse().status == 413


def test_too_many_waiting_jobs_are_refused_at_once(serve):
    server = serve(held := HeldJobs())
    waiting = [sent(server) for _ in range(guards.MAX_WAITING_JOBS)]
    tickets = [held.tickets.get(timeout=60) for _ in waiting]
    assert sent(server).getresponse().status == 429
    assert sent(server, b'{"batch_size": 65}').getresponse().status == 400
    assert not any(ticket.outcome.done() for ticket in tickets)


def test_a_client_that_hangs_up_cancels_its_job(serve):
    class Watched(EngineQueue):
        def submit(self, ticket):
            held.submit(ticket)
            super().submit(ticket)

    held, jobs = HeldJobs(), Watched()
    server = serve(jobs)
    long_job = sent(server, b'{"steps": 1000, "batch_size": 64}')
    ticket = held.tickets.get(timeout=60)
    long_job.close()
    assert isinstance(ticket.outcome.result(60), Cancelled)
    assert sent(server).getresponse().status == 200
    jobs.close()


def test_progress_and_interrupt(serve):
    api = f"{serve().url}/sdapi/v1"
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(requests.post, f"{api}/txt2img", json={"steps": 1000, "n_iter": 64})
        while not (progress := requests.get(f"{api}/progress").json())["progress"]:
            assert not reply.done()
        assert (progress["state"]["job_count"], progress["state"]["sampling_steps"]) == (1, 1000)
        requests.post(f"{api}/interrupt")
        assert "The job was stopped." in json.loads(reply.result().json()["info"])["notices"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 422, "JSON"),
        (b'{"steps": "many"}', 422, "steps"),
        (b'{"cfg_scale": 500}', 400, "`cfg_scale` must be"),
        (b'{"sampler_name": "PLMS"}', 400, "`sampler_name` must be"),
        (b'{"prompt": "\\udcff"}', 4, ""),
    ],
)
def test_bad_requests_get_a_reason(serve, body, status, words):
    reply = sent(serve(HeldJobs()), body).getresponse()
    assert str(reply.status).startswith(str(status)) and words in reply.read().decode()
