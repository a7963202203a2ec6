import hashlib
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from calotype import demo, library
from calotype.adapters.lora import open_lora
from calotype.errors import InputError
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.library import hashes
from calotype.library.lookup import Found
from tests.jobs import files
from tests.support import models
from tests.support.system import needs_symlinks

SEPIA, NEON = demo.lora_paths()


@pytest.mark.parametrize(
    "name", ["Dream v1.5", "dream V1.5.safetensors", "sd/Dream v1.5", "sd\\Dream v1.5.safetensors"]
)
def test_a_name_as_people_type_it(put, name):
    library.scan()  # the file arrives after this
    path = put("sd/Dream v1.5.safetensors", models.checkpoint("sd1"))
    put("sd/loras/Dream v1.5.safetensors", SEPIA)
    assert library.resolve(name, "model") == path


def test_a_downloads_name_leads_to_its_file_unless_one_of_yours_has_it(put):
    with pytest.raises(InputError, match="sd15 has not been downloaded"):
        library.resolve("sd15", "model")
    fetched = put(library.offer_named("sd15").files[0].saved_as, models.checkpoint("sd1"))
    assert library.resolve("SD15", "model") == fetched
    with pytest.raises(InputError, match="no upscaler"):
        library.resolve("sd15", "upscaler")
    own = put("sd15.safetensors", models.checkpoint("sd1"))
    assert library.resolve("sd15", "model") == own


def test_a_file_in_the_working_folder_comes_before_a_name(put, tmp_path, monkeypatch):
    put("sepia.safetensors", SEPIA)
    shutil.copy(NEON, tmp_path / "sepia.safetensors")
    monkeypatch.chdir(tmp_path)
    assert library.resolve("sepia.safetensors").read_bytes() == NEON.read_bytes()


@pytest.mark.parametrize(
    ("name", "wanted", "message"),
    [
        ("twin", "lora", "could mean several files"),
        ("sepai", "lora", "Did you mean 'sepia'"),
        ("sepia", "model", "LoRA.*Choose a model instead"),
        ("half", "lora", "is cut off"),
        ("", "model", "your model folders"),
        ("x" * 5000, "model", "your model folders"),
    ],
    ids=lambda value: value[:20],
)
def test_a_name_that_does_not_lead_to_one_file(put, name, wanted, message):
    for file in ("a/twin", "b/twin", "sepia"):
        put(f"{file}.safetensors", SEPIA)
    put("half.safetensors", SEPIA.read_bytes()[:500_000])
    with pytest.raises(InputError, match=message):
        library.resolve(name, wanted)


def test_a_strangers_name_reaches_only_the_library(put, tmp_path, monkeypatch):
    inside = put("sepia.safetensors", SEPIA)
    outside = shutil.copy(NEON, tmp_path / "far.safetensors")
    monkeypatch.chdir(tmp_path)
    for name in (str(outside), "far.safetensors", "../far.safetensors", "\0", ""):
        assert library.find(name, "lora") is None
    assert library.find("D:\\their\\loras\\sepia.safetensors", "lora").path == inside


def test_a_hash_picks_among_namesakes_and_finds_a_renamed_file(put):
    put("a/style.safetensors", SEPIA)
    neon = put("b/style.safetensors", NEON)
    digest = library.lora_hash(NEON)[:12]
    assert library.find("style", "lora", digest.upper()).path == neon
    assert library.find("their name for it", "lora", digest).path == neon


def test_a_hash_is_computed_once_until_the_file_changes(put, monkeypatch):
    path, reads, compute = put("m.safetensors", SEPIA), [], hashes._compute
    monkeypatch.setattr(hashes, "_compute", lambda *args: reads.append(1) or compute(*args))
    with ThreadPoolExecutor(4) as pool:
        digests = set(pool.map(library.sha256, [path] * 4))
    assert digests == {hashlib.sha256(SEPIA.read_bytes()).hexdigest()}
    assert len(reads) == 1
    put("m.safetensors", NEON)
    os.utime(path, (1, 1))
    assert library.sha256(path) == hashlib.sha256(NEON.read_bytes()).hexdigest()


def test_a1111s_lora_hash(root):
    tensors = open_tensors(SEPIA).tensors
    data = b"".join(tensor.raw().tobytes() for tensor in tensors.values())
    for number, (metadata, expected) in enumerate(
        [
            ({"note": "edited"}, hashlib.sha256(data).hexdigest()),
            ({"sshs_model_hash": "ab" * 32}, "ab" * 32),
            ({"sshs_model_hash": 'x", Steps: 1'}, hashlib.sha256(data).hexdigest()),
        ]
    ):
        path = write_safetensors(root / f"{number}.safetensors", tensors, metadata)
        assert library.lora_hash(path) == expected


@needs_symlinks
def test_a_lora_in_the_hubs_cache_has_one_name_everywhere(put, root):
    blob = put("models--someone--ink/blobs/0123", SEPIA)
    link = root / "models--someone--ink/snapshots/4567/adapter_model.safetensors"
    link.parent.mkdir(parents=True)
    link.symlink_to(blob)
    assert open_lora(link).report().name == library.examine(link).name == "ink"


def test_the_folder_above_goes_by_its_name(tmp_path):
    assert library.display_name(tmp_path / "dream" / "unet" / "..") == "dream"


def test_a_hash_can_be_asked_for_without_waiting(put, monkeypatch):
    path, finish, compute = put("m.safetensors", SEPIA), threading.Event(), hashes._compute
    monkeypatch.setattr(hashes, "_compute", lambda *args: finish.wait(20) and compute(*args))
    assert library.hash_if_ready(path) == library.hash_if_ready(path, lora=True) == ""
    finish.set()
    assert library.sha256(path) == library.hash_if_ready(path) != ""
    assert library.lora_hash(path) == library.hash_if_ready(path, lora=True) != ""


def test_a_file_that_changes_while_it_is_read_has_no_hash(put, monkeypatch):
    path = put("m.safetensors", SEPIA)
    monkeypatch.setattr(hashes, "_compute", lambda *_: os.utime(path, (1, 1)) or "0" * 64)
    with pytest.raises(InputError, match="changed while"):
        library.sha256(path)


def test_the_file_that_fits_the_model_is_preferred_and_equals_are_named(root):
    old = files.write_embedding(root / "a/word.safetensors", width=768)
    newer = files.write_embedding(root / "b/word.safetensors", width=1024)
    assert library.resolve("word", "embedding", family="sd2") == newer
    assert library.find("word", "embedding", family="sd1") == Found(old)
    assert library.find("theirs/b/word.pt", "embedding") == Found(newer)
    assert str(newer) in library.find("word", "embedding", family="sdxl").doubt


def test_a_name_that_is_only_alike_is_a_guess_that_says_so(put):
    path = put("dreamshaper_8.safetensors", SEPIA)
    assert str(path) in library.find("Dream Shaper 8", "lora").doubt
    with pytest.raises(InputError, match="Did you mean"):
        library.resolve("Dream Shaper 8", "lora")


def test_a_renamed_lora_is_found_by_its_trainers_hash_or_civitais_number(root, put):
    notes = {"sshs_model_hash": "ab" * 32}
    path = write_safetensors(root / "mine.safetensors", open_tensors(SEPIA).tensors, notes)
    put("mine.civitai.info", b'{"id": 22}')
    assert library.find("theirs", "lora", "AB" * 6) == Found(path)
    assert library.find("theirs", "lora", version_id="22") == Found(path)
    assert library.find("urn:air:sd1:lora:civitai:5@22", "lora") == Found(path)


def test_what_is_installed_near_a_model_counts_too(put, tmp_path):
    listed = put("sepia.safetensors", SEPIA)
    near = files.copy(NEON, tmp_path / "Data/Models/LyCORIS/deep/near.safetensors")
    files.copy(models.vae(), near.with_name("misfiled.safetensors"))
    model = tmp_path / "Data/Models/StableDiffusion/m.safetensors"
    assert library.installed("lora", near=model) == [listed, near]
    assert library.resolve("deep/near", "lora", near=model) == near


def test_accents_match_however_they_are_stored(put):
    path = put("cafe\u0301.safetensors", SEPIA)
    assert library.resolve("CAF\u00c9", "lora") == path
