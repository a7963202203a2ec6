import hashlib
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from calotype import library
from calotype.cli import main
from calotype.errors import Cancelled, InputError
from calotype.library import catalogue, downloads, hashes
from calotype.library.downloads import download
from calotype.library.lookup import spare_parts
from calotype.models import open_model
from tests.support import flow_models, models
from tests.support.hub import mock_hub

OFFER = catalogue.offer_named("sd15")
MODEL = OFFER.files[0]
CONTENTS = models.checkpoint("sd1").read_bytes()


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
    assert len(capsys.readouterr().err.splitlines()) == 2  # the title, then the message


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
    monkeypatch.setattr(downloads, "RETRY_SECONDS", ())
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
