import hashlib
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest

from calotype import library
from calotype.cli import main
from calotype.errors import Cancelled, InputError
from calotype.library import catalogue, downloads, hashes, network
from calotype.library.downloads import download
from calotype.library.lookup import spare_parts
from calotype.models import open_model
from tests.support import flow_models, models
from tests.support.hub import mock_hub

OFFER = catalogue.offer_named("sd15")
MODEL = OFFER.files[0]
CONTENTS = models.checkpoint("sd1").read_bytes()
RETRY_SECONDS = network.RETRY_SECONDS


@pytest.fixture
def hub(monkeypatch):
    """It has the checkpoint, but not the set's optional preview decoder."""
    with mock_hub(monkeypatch) as hub:
        hub.publish(MODEL, CONTENTS)
        yield hub


def interrupted(hub):
    hub.drops = [100_000, 0, 0, 0]
    with pytest.raises(InputError, match=r"connection failed.*resumes"):
        download(OFFER)
    assert OFFER.begun
    assert library.scan().entries == ()


def test_a_starter_set_arrives_ready_to_use(hub, capsys):
    files, offer = flow_models.files("flux2-klein"), catalogue.starter_sets()[0]
    for remote in offer.files:
        hub.publish(remote, (files.get(remote.role) or models.tiny_vae(32)).read_bytes())
    assert main(["download", offer.name]) == 0
    output = capsys.readouterr()
    assert "Apache-2.0" in output.err
    path = library.resolve(output.err.split()[-1], "model")
    model = open_model(path, candidates=spare_parts(path))
    assert {str(part.path) for part in model.parts.values()} == set(output.out.splitlines())
    assert len(model.parts) == 4


def test_progress_counts_every_byte_and_nothing_is_fetched_twice(hub):
    seen = []
    (path,) = download(OFFER, seen.append)
    assert path.read_bytes() == CONTENTS
    done = [progress.done for progress in seen]
    assert done == sorted(done)
    assert (done[0], done[-1], seen[0].total) == (0, len(CONTENTS), len(CONTENTS))
    assert hashes.remembered(path) == (hashlib.sha256(CONTENTS).hexdigest(),)
    assert OFFER.model(library.known()) == path
    assert download(OFFER) == (path,)
    assert hub.starts == [0]


def test_a_file_that_the_library_has_elsewhere_is_not_fetched(hub, put):
    mine = put(f"checkpoints/{MODEL.file}", CONTENTS)
    assert download(OFFER) == (mine,)
    assert hub.starts == []


@pytest.mark.parametrize(
    ("status", "message"), [(401, "refused access.*HF_TOKEN"), (404, "has no"), (503, "error 503")]
)
def test_a_refusal_is_one_plain_message(hub, capsys, status, message):
    hub.status = status
    with pytest.raises(InputError, match=message):
        download(OFFER)
    assert main(["download", "sd15"]) == 2
    # The title, perhaps why it waits, and the message.
    assert len(capsys.readouterr().err.splitlines()) == 2 + (status == 503)


def test_a_hub_that_cannot_be_reached(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="connection failed"):
        download(OFFER)


def test_a_dropped_connection_resumes_by_itself(hub):
    hub.drops = [10_000] * 5
    assert download(OFFER)[0].read_bytes() == CONTENTS
    assert hub.starts == list(range(0, 60_000, 10_000))


def test_a_failed_download_resumes_next_time(hub):
    interrupted(hub)
    assert download(OFFER)[0].read_bytes() == CONTENTS
    assert hub.starts[-1] == 100_000
    assert not OFFER.begun


def test_a_stalled_connection_times_out(hub, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(network, "RETRY_SECONDS", ())
    hub.pause = 5
    with pytest.raises(InputError, match="connection failed"):
        download(OFFER)


def test_cancelling_keeps_what_has_arrived(hub):
    seen = [0]
    with pytest.raises(Cancelled):
        download(OFFER, lambda progress: seen.append(progress.done), lambda: seen[-1] > 200_000)
    assert download(OFFER)[0].read_bytes() == CONTENTS
    assert 200_000 < hub.starts[1] < len(CONTENTS)


def test_a_server_that_ignores_ranges(hub):
    interrupted(hub)
    hub.ignores_ranges = True
    assert download(OFFER)[0].read_bytes() == CONTENTS


def test_a_file_that_changed_on_the_hub_starts_again(hub):
    interrupted(hub)
    newer = models.checkpoint("sd1", seed=1).read_bytes()
    hub.publish(MODEL, newer)
    assert download(OFFER)[0].read_bytes() == newer
    assert not OFFER.begun


def test_damaged_bytes_never_become_a_model(hub):
    hub.corrupts = True
    with pytest.raises(InputError, match="arrived damaged"):
        download(OFFER)
    assert list(MODEL.destination.parent.iterdir()) == []


def test_free_space_is_checked_first_and_counts_what_has_arrived(hub, monkeypatch):
    interrupted(hub)
    hub.starts.clear()
    disk = SimpleNamespace(free=len(CONTENTS) - 100_000 + downloads.SPARE_BYTES - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with pytest.raises(InputError, match="Free some space"):
        download(OFFER)
    assert hub.starts == []
    disk.free += 1
    assert download(OFFER) == (MODEL.destination,)


def test_a_folder_that_cannot_be_written(hub):
    library.download_folder().parent.mkdir(exist_ok=True)
    library.download_folder().touch()
    with pytest.raises(InputError, match="cannot be written"):
        download(OFFER)


def test_two_downloads_never_write_one_file(hub):
    refusals = []

    def compete(progress):
        if not refusals:
            with pytest.raises(InputError) as refusal:
                download(OFFER)
            refusals.append(refusal)

    assert download(OFFER, compete)[0].read_bytes() == CONTENTS
    assert refusals[0].match("another Calotype")


@pytest.mark.parametrize(
    "name",
    ["some/one/unet/m.safetensors", "https://huggingface.co/some/one/blob/main/unet/m.safetensors"],
)
def test_any_file_on_the_hub(hub, name):
    hub.files["some/one", "unet/m.safetensors"] = CONTENTS
    (path,) = download(catalogue.offer_named(name))
    assert path == library.download_folder() / "some/one/unet/m.safetensors"
    assert path.read_bytes() == CONTENTS


def test_a_link_to_another_site_is_told_where_its_file_belongs():
    with pytest.raises(InputError, match="with your browser") as refusal:
        catalogue.offer_named("https://models.example/4384")
    assert str(library.download_folder()) in str(refusal.value)


@pytest.mark.parametrize("name", ["flux9", "a/b/../../../m.gguf", "../b/m.gguf", "a/b/m.exe"])
def test_other_names_are_refused(name):
    with pytest.raises(InputError, match="no download called"):
        catalogue.offer_named(name)


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_busy_hub_is_given_the_time_that_it_asks_for(hub, method):
    hub.busy[method] = ["1", "Sat, 01 Jan 2000 00:00:00 GMT"]
    started = time.monotonic()
    assert download(OFFER)[0].read_bytes() == CONTENTS
    assert time.monotonic() - started > 1


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_long_wait_can_be_cancelled_and_a_longer_one_is_told(hub, method):
    hub.busy[method] = ["200", "3600"]
    with pytest.raises(Cancelled):
        download(OFFER, cancelled=lambda: len(hub.busy[method]) == 1)
    with pytest.raises(InputError, match=r"too many requests.*60 min"):
        download(OFFER)


def test_a_refusal_by_the_storage_is_not_blamed_on_gating(hub):
    hub.storage_status = 403
    with pytest.raises(InputError, match="which stores it, refused") as refusal:
        download(OFFER)
    assert "gated" not in str(refusal.value)


def test_a_plain_link_is_checked_by_its_hash_and_gets_no_token(hub, monkeypatch):
    monkeypatch.setattr(downloads, "build_hf_headers", lambda **_: {"Authorization": "Bearer x"})
    url = f"http://127.0.0.1:{hub.server_port}/{MODEL.repo}/resolve/main/{MODEL.file}"

    def linked(digest):
        return replace(OFFER, files=(replace(MODEL, repo="", file="", url=url, sha256=digest),))

    for digest, cause in {"": "no SHA-256", "0" * 64: "arrived damaged"}.items():
        with pytest.raises(InputError, match=cause):
            download(linked(digest))
    assert download(linked(hashlib.sha256(CONTENTS).hexdigest()))[0].read_bytes() == CONTENTS
    assert set(hub.tokens) == {None}


def test_the_hub_is_asked_for_nothing_but_the_file(hub, monkeypatch, tmp_path):
    """In a new process, since the hub's client reads its settings when it is imported."""
    for name in ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    subprocess.run([sys.executable, "-m", "calotype", "download", "owner/repo/a.safetensors"])
    assert set(hub.paths) == {"/owner/repo/resolve/main/a.safetensors"}


def test_a_set_arrives_through_every_passing_trouble(hub, monkeypatch, capsys):
    """The clock is the download's own, so that its real pauses take no time."""
    now = [0.0]
    clock = SimpleNamespace(
        monotonic=lambda: now[0], sleep=lambda seconds: now.__setitem__(0, now[0] + seconds)
    )
    monkeypatch.setattr(downloads, "time", clock)
    monkeypatch.setattr(network, "RETRY_SECONDS", RETRY_SECONDS)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_stale")
    files, offer = flow_models.files("flux2-klein"), catalogue.starter_sets()[0]
    contents = [(files.get(f.role) or models.tiny_vae(32)).read_bytes() for f in offer.files]
    for remote, each in zip(offer.files, contents, strict=True):
        hub.publish(remote, each)
    hub.refuses_tokens, hub.drops = True, [20_000]
    hub.busy["HEAD"] = [(503, {}), (429, {"RateLimit": '"resolvers";r=0;t=280'})]
    hub.is_down = lambda: hub.starts and now[0] < 281 + 65
    seen, told = [], []
    with pytest.raises(Cancelled):  # as if the program were closed
        download(offer, seen.append, lambda: len(hub.starts) > 1, told.append)
    assert 281 + 65 <= now[0] < 281 + 65 + 6
    assert len(told) == 1 and "access token is not valid" in told[0]
    reasons = list(dict.fromkeys(progress.waiting for progress in seen if progress.waiting))
    for words, reason in zip(("error 503", "281 s of rest", "lost"), reasons, strict=True):
        assert words in reason

    assert main(["download", offer.name]) == 0
    assert [file.destination.read_bytes() for file in offer.files] == contents
    assert hub.starts[2] >= 20_000 and set(hub.tokens) == {None}
    assert "access token is not valid" in capsys.readouterr().err


def test_a_file_that_is_not_the_catalogues_is_never_used(hub, monkeypatch):
    hub.files[MODEL.repo, MODEL.file] = CONTENTS[::-1]
    with pytest.raises(InputError, match="has changed on the hub"):
        download(OFFER)
    assert hub.starts == []

    facts = SimpleNamespace(size=len(CONTENTS), etag="a-mirrors-own-tag")
    monkeypatch.setattr(downloads, "get_hf_file_metadata", lambda *_, **__: facts)
    with pytest.raises(InputError, match="arrived damaged"):
        download(OFFER)
    assert not MODEL.destination.exists()


@pytest.fixture
def environment(hub, monkeypatch):
    """Sets what a new session reads."""
    for name in ("all", "http", "https", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    huggingface_hub.close_session()
    yield monkeypatch.setenv
    huggingface_hub.close_session()


@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks5h"])
def test_a_socks_proxy(hub, environment, scheme):
    class Relay(socketserver.BaseRequestHandler):
        """To the mock hub, whatever is asked for."""

        def handle(self):
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                asked.append(self.request.recv(300))
                self.request.sendall(reply)
            with socket.create_connection(hub.server_address) as far:
                ends = {self.request: far, far: self.request}
                while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                    ends[ready].sendall(data)

    asked = []
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        environment("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}/")
        try:
            assert download(OFFER)[0].read_bytes() == CONTENTS
        finally:
            proxy.shutdown()
    assert asked[1].endswith(hub.server_port.to_bytes(2))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ALL_PROXY", "socks4://me:secret@127.0.0.1:1", "proxy setting cannot be used"),
        ("HTTP_PROXY", "http://me:secret@127.0.0.1:port", "proxy setting cannot be used"),
        ("SSL_CERT_FILE", "gone.pem", "SSL_CERT_FILE"),
        ("SSL_CERT_FILE", __file__, "SSL_CERT_FILE"),
        ("HF_ENDPOINT", "127.0.0.1", "HF_ENDPOINT must begin"),
    ],
    ids=["socks4", "port", "no certificates", "other file", "endpoint"],
)
def test_a_wrong_setting_is_named(environment, name, value, message):
    environment(name, value)
    with pytest.raises(InputError, match=message) as refusal:
        download(OFFER)
    assert "secret" not in str(refusal.value)


def test_a_proxy_that_is_not_running_is_named(hub, environment):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        environment("ALL_PROXY", f"socks5://127.0.0.1:{deaf.getsockname()[1]}")
        seen = []
        with pytest.raises(InputError):
            download(OFFER, seen.append)
    assert "through the proxy" in seen[-1].waiting


def test_a_token_that_cannot_be_sent_is_left_out(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "“hf_pasted”")
    told = []
    assert download(OFFER, tell=told.append)[0].read_bytes() == CONTENTS
    assert len(told) == 1 and "not valid" in told[0]


def test_one_outage_is_one_line_in_a_log(hub, capsys):
    hub.drops = [100_000, 0]
    assert main(["download", "sd15"]) == 0
    assert capsys.readouterr().err.count("connection is lost") == 1


def test_a_shared_part_does_not_begin_another_set(hub):
    klein, other = map(catalogue.offer_named, ("flux2-klein", "z-image-turbo"))
    for remote in klein.files:
        hub.publish(remote, CONTENTS)
    hub.drops = [len(CONTENTS), 100_000, 0, 0, 0]
    with pytest.raises(InputError):
        download(klein)
    assert other.files[1].partials and klein.begun and not other.begun
