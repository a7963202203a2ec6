import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from calotype import demo, library
from calotype.cli import main
from calotype.errors import Cancelled, InputError
from calotype.events import DeviceInfo
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.library import lora_tables, scanner
from calotype.library.lora_tables import LoraTables
from calotype.models import open_model
from calotype.system.files import Stamp
from tests.cli.running import result
from tests.support import flow_models, manifests, models
from tests.support.system import needs_symlinks

LORA = demo.lora_paths()[0]


def listed():
    return {entry.name: (entry.kind, entry.family) for entry in library.scan().entries}


@pytest.fixture
def examined(monkeypatch):
    """The names of the files whose headers are read."""
    names, examine = [], LoraTables.examine
    monkeypatch.setattr(
        LoraTables, "examine", lambda self, path: names.append(path.name) or examine(self, path)
    )
    return names


@pytest.mark.parametrize(
    ("launcher", "checkpoints", "loras", "embeddings"),
    [
        ("main.py", "models/checkpoints/xl", "models/loras", "models/embeddings"),
        ("webui.py", "models/Stable-diffusion", "models/Lora", "embeddings"),
    ],
)
def test_an_installation_of_another_program(put, launcher, checkpoints, loras, embeddings):
    put(launcher, b"")
    put(f"{checkpoints}/Größe 猫.SAFETENSORS", models.checkpoint("sdxl"))
    put(f"{checkpoints}/misfiled.safetensors", LORA)
    put(f"{checkpoints}/._misfiled.safetensors", b"\0\5\26\7")
    put(f"{loras}/really-a-vae.safetensors", models.vae())
    put("extensions/code/own.safetensors", LORA)
    vectors = {"emb_params": np.ones((2, 768), np.float32)}
    write_safetensors(put(f"{embeddings}/style.safetensors", b""), vectors)
    assert listed() == {
        "Größe 猫": ("checkpoint", "sdxl"),
        "misfiled": ("lora", "sd1"),
        "really-a-vae": ("vae", None),
        "style": ("embedding", "sd1"),
    }
    assert library.known().problems == {}
    assert library.known().of("lora")[0].trigger_words == ("sepia",)


@needs_symlinks
def test_links_are_followed_once_and_loops_end(root, put, tmp_path):
    elsewhere = tmp_path / "other drive"
    elsewhere.mkdir()
    shutil.copy(LORA, elsewhere / "far.safetensors")
    near = put("a/near.safetensors", LORA)
    for name, target in {
        "out": elsewhere,
        "again": elsewhere,
        "a/up": root,
        "self": "self",
    }.items():
        (root / name).symlink_to(target)
    (root / "a/twin.safetensors").symlink_to(near)
    (root / "broken.safetensors").symlink_to("gone")
    (root / "knot.safetensors").symlink_to("knot.safetensors")
    library.add_folder(root / "a")
    contents = library.scan()
    assert [entry.name for entry in contents.entries] == ["far", "near"]
    assert {path.stem for path in contents.problems} == {"broken", "knot"}


def test_diffusers_folders_and_shards_are_one_entry_each(root):
    shutil.copytree(models.folder("sd1"), root / "models--someone--dream/snapshots/0123abc")
    tensors = list(open_tensors(flow_models.model("z-image")).tensors.items())
    shards = [root / f"turbo-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for number, shard in enumerate(shards):
        write_safetensors(shard, dict(tensors[number::2]))
    assert listed() == {"dream": ("checkpoint", "sd1"), "turbo": ("denoiser", "z-image")}
    assert library.known().entries[1].size == sum(shard.stat().st_size for shard in shards)
    shards[1].unlink()
    assert "00002-of-00002.safetensors does not exist" in library.scan().problems[shards[0]]


def test_what_is_left_out_says_why(root, put, tmp_path):
    half = put("half.safetensors", LORA.read_bytes()[:500_000])
    old = put("old.ckpt", b"PK\3\4")
    put("good.safetensors", LORA)
    (tmp_path / "usb").mkdir()
    library.add_folder(tmp_path / "usb")
    (tmp_path / "usb").rmdir()
    contents = library.scan()
    assert [entry.name for entry in contents.entries] == ["good"]
    assert "cut off" in contents.problems[half]
    assert "pickle" in contents.problems[old]
    assert "Connect its drive" in contents.problems[tmp_path / "usb"]


def test_real_headers(root):
    manifests.sparse_file("checkpoints/flux2-klein-4b-fp8", root / "klein.safetensors")
    control = manifests.sparse_file("parts/controlnet-sd15", root / "control.safetensors")
    assert listed() == {"klein": ("denoiser", "flux2-klein"), "control": ("controlnet", "sd1")}
    assert library.installed("control") == [library.resolve("control", "control")] == [control]
    assert library.examine(control).summary == "Stable Diffusion 1 ControlNet"
    assert result("inspect", control)["parts"][0]["parameters"] == 361_279_120


def test_only_new_and_changed_files_are_read_again(put, examined):
    files = [put(f"{name}.safetensors", LORA) for name in "abc"]
    put("vae.safetensors", models.vae())
    put("half.safetensors", LORA.read_bytes()[:500_000])
    first = library.scan()
    examined.clear()
    assert library.scan() == first
    assert examined == []
    os.utime(files[1], (1, 1))
    files[2].unlink()
    assert list(listed()) == ["a", "b", "vae"]
    assert examined == ["b.safetensors"]


@pytest.mark.parametrize("damage", [b"", b"[1]", {"version": 0}, {"files": [["a", [], 3]]}])
def test_a_damaged_or_outdated_cache_is_made_again(home, put, examined, damage):
    put("a.safetensors", LORA)
    first, cache = library.scan(), home / "cache/library.json"
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(cache.read_text()) | damage).encode()
    cache.write_bytes(damage)
    assert library.scan() == first
    assert len(examined) == 2


def test_a_cancelled_scan_keeps_its_work(put, examined):
    for name in "abcd":
        put(f"{name}.safetensors", LORA)
    with pytest.raises(Cancelled):
        library.scan(cancelled=lambda: len(examined) == 2)
    assert len(library.scan().entries) == len(examined) == 4


def test_known_does_not_wait_for_a_running_scan(put):
    put("a.safetensors", LORA)
    started, finish = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=library.scan, args=(lambda: started.set() or not finish.wait(20),)
    )
    thread.start()
    started.wait(20)
    assert library.known().entries == ()
    finish.set()
    thread.join()
    assert len(library.known().entries) == 1


def test_parts_are_paired_across_folders(put, tmp_path):
    files = flow_models.files("flux2-klein")
    denoiser = put("klein.safetensors", files["denoiser"])
    (entry,) = library.scan().entries
    assert {need.role for need in library.missing_parts(entry)} == {"qwen3", "vae"}
    (tmp_path / "parts").mkdir()
    for role in ("qwen3", "vae"):
        shutil.copy(files[role], tmp_path / "parts")
    library.add_folder(tmp_path / "parts")
    assert library.missing_parts(entry) == ()
    model = open_model(denoiser, candidates=library.known().spare_parts())
    assert model.parts["vae"].path.parent == tmp_path / "parts"


def test_folders_are_stored_once_and_forgotten(root, tmp_path):
    library.add_folder(root / ".." / root.name)
    assert library.folders() == (root,)
    for typo in (tmp_path / "typo", Path("~typo"), Path("x" * 300)):
        with pytest.raises(InputError, match="is not a folder"):
            library.add_folder(typo)
    library.remove_folder(root)
    assert library.folders() == ()
    assert root.is_dir()
    with pytest.raises(InputError, match="not a model folder"):
        library.remove_folder(root)


def test_moving_downloads_keeps_the_earlier_ones(tmp_path):
    earlier = library.download_folder()
    earlier.mkdir(parents=True)
    shutil.copy(LORA, earlier)
    (tmp_path / "big").mkdir()
    library.set_download_folder(tmp_path / "big")
    assert library.download_folder() == tmp_path / "big"
    assert list(listed()) == ["sepia"]


@pytest.mark.parametrize("text", ['{"version": 1, "fol', '{"version": 2, "folders": []}'])
def test_unreadable_settings_are_reported_and_set_aside(home, root, text):
    file = home / "config/library.json"
    file.write_text(text)
    assert "damaged or from a newer" in library.scan().problems[file]
    library.add_folder(root)
    assert library.folders() == (root,)
    file.write_text("damaged again")
    library.add_folder(root)
    aside = [file.with_suffix(ending).read_text() for ending in (".unreadable", ".2.unreadable")]
    assert aside == [text, "damaged again"]


def test_the_models_command_says_what_is_missing_and_how_to_get_it(tmp_path, capsys):
    folder = tmp_path / "mine"
    folder.mkdir()
    manifests.sparse_file("checkpoints/flux2-klein-4b-fp8", folder / "klein.safetensors")
    assert main(["models", "--add", str(folder)]) == 0
    assert "calotype download qwen3-4b flux2-vae" in capsys.readouterr().out
    assert main(["models", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["folders"] == [str(folder)]
    assert report["files"][0]["family"] == "flux2-klein"


@pytest.mark.parametrize(
    ("kind", "gib", "name"),
    [("discrete", 8, "flux2-klein"), ("discrete", 2, "sd15"), ("cpu", 64, "sd15")],
)
def test_the_recommended_model_fits_the_device(kind, gib, name, monkeypatch, capsys):
    device = DeviceInfo(0, "", kind, "", "", gib << 30, gib << 30)
    monkeypatch.setattr("calotype.cli.models.list_devices", lambda: [device])
    assert main(["models", "--json"]) == 0
    sets = json.loads(capsys.readouterr().out)["sets"]
    assert [each["name"] for each in sets if each["recommended"]] == [name]


def test_a_file_that_other_code_refused_is_looked_at_again(put, examined, monkeypatch):
    put("half.safetensors", LORA.read_bytes()[:500_000])
    library.scan()
    changed = Stamp(1, 2, 3, 4)
    monkeypatch.setattr(scanner, "stamp_of", lambda source: changed)
    monkeypatch.setattr(scanner, "_cache_version", scanner._cache_version.__wrapped__)
    library.scan()
    assert len(examined) == 2


def test_the_latest_scan_follows_files_that_come(root, put, examined):
    os.utime(root, (1, 1))
    assert library.known() is library.known()
    put("deep/down/new.safetensors", LORA)
    assert [entry.name for entry in library.known().entries] == ["new"]


def test_loras_with_one_table_are_examined_once_and_keep_their_own_notes(root, monkeypatch):
    tensors = open_tensors(LORA).tensors
    for name in ("a", "b", 'c \\"}'):
        notes = {"ss_output_name": name, "trigger_words": f"{name}, ink"}
        write_safetensors(root / f"{name[0]}.safetensors", tensors, notes)
    (root / "cut.safetensors").write_bytes((root / "a.safetensors").read_bytes()[:-1])
    read = []
    monkeypatch.setattr(lora_tables, "examine", lambda p: read.append(p.stem) or library.examine(p))
    contents = library.scan()
    assert read == ["a", "cut"]
    assert contents.entries == tuple(library.examine(root / f"{n}.safetensors") for n in "abc")
    assert "cut off" in contents.problems[root / "cut.safetensors"]


def test_a_refusal_that_is_reused_names_its_own_file(root):
    for name in "ab":
        write_safetensors(root / f"{name}.safetensors", {"x.oft_blocks": np.ones(2, np.float32)})
    problems = library.scan().problems
    assert [text.partition(" is an OFT")[0] for text in problems.values()] == [*map(str, problems)]
    assert len(problems) == 2


def test_entries_know_how_the_user_filed_them(put):
    for name in ("models/loras/Pony/styles/a", "models/Lora/b", "mine/c", "d"):
        put(f"{name}.safetensors", LORA)
    assert [entry.folder for entry in library.scan().entries] == ["Pony/styles", "", "mine", ""]


def test_stability_matrix_is_scanned_without_its_pictures_and_tools(put):
    put("Data/Models/Lora/shared.safetensors", LORA)
    put("Data/Packages/ComfyUI/main.py", b"")
    put("Data/Packages/ComfyUI/models/loras/own.safetensors", LORA)
    put("Data/Assets/tool.safetensors", LORA)
    assert list(listed()) == ["own", "shared"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("added", ["", "models"])
def test_comfyuis_list_of_other_folders(tmp_path, encoding, added):
    for folder in ("Comfy/models", "thé rest/a", "thé rest/b/c", "thé rest/nodes", "Comfy/more"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(LORA, tmp_path / folder / f"{Path(folder).name}.safetensors")
    text = (
        "a111:\r\n  base_path: ../thé rest/\r\n  is_default: true\r\n  custom_nodes: nodes\r\n"
        "  loras: |\r\n    a\r\n    b\\c\r\n    absent\r\nempty:\r\nown:\r\n  loras: [more]\r\n"
    )
    (tmp_path / "Comfy/main.py").touch()
    (tmp_path / "Comfy/extra_model_paths.yaml").write_bytes(text.encode(encoding))
    library.add_folder(tmp_path / "Comfy" / added)
    assert list(listed()) == ["a", "c", "models", "more"]
    assert library.known().problems == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a:\n\tloras: x", "line 2"),
        (b"a:\n  loras: caf\xe9", "UTF-8"),
        (b"base_path: /x\nloras: y", "named sections"),
        (b"a:\n  base_path: gone\n  loras: x", "x, which is not a folder"),
        (b"a:\n  base_path:\n  loras: x", "x, which is not a folder"),
        (b"a:\n  loras: {b: c}", "must name folders"),
        (b"[" * 3000, "200 brackets"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_list_of_folders_that_cannot_be_followed_says_why(put, text, cause):
    path = put("extra_model_paths.yaml", text)
    assert cause in library.scan().problems[path]
