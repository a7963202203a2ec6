"""`calotype select` and `calotype.select`."""

import shutil

import numpy as np
import pytest
from PIL import Image

import calotype
from calotype import library
from calotype.runtime import Runtime
from tests.cli.running import refusal, result, run
from tests.selection import cases


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    Image.fromarray(cases.photo()).save("photo.png", dpi=(300, 300))
    shutil.copy(cases.sam_file(), "sam.safetensors")
    shutil.copy(cases.birefnet_file(), "subject.safetensors")


def selected(*arguments):
    (file,) = result("select", *arguments, "--device", "cpu", "-o", "out.png")["files"]
    with Image.open(file) as image:
        return image.copy()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--at 40,60", {"at": (40, 60)}),
        (
            "--at 40,60 --at 70,3 --not-at 149,89 --box 10,5,120,80",
            {"at": np.array([(40, 60), (70, 3)]), "not_at": [(149, 89)], "box": (10, 5, 120, 80)},
        ),
    ],
)
def test_the_command_and_the_function_agree(tmp_path, flags, options):
    library.add_folder(tmp_path)
    mask, cut = (selected("photo.png", *flags.split(), *more) for more in ([], ["--cut-out"]))
    assert (mask.mode, mask.size, cut.mode) == ("L", cases.SIZE, "RGBA")
    assert np.ptp(np.array(mask)) > 50
    assert cut.getchannel("A").tobytes() == mask.tobytes()
    assert round(cut.info["dpi"][0]) == 300
    assert calotype.select(cases.photo(), **options, device="cpu").tobytes() == mask.tobytes()
    own = calotype.select("photo.png", **options, cut_out=True, device="cpu")
    assert own.tobytes() == cut.tobytes()


def test_points_count_in_the_upright_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(cases.photo())).save("turned.png", exif=exif)
    arguments = "--at", "140,10", "--part", "sam.safetensors"
    assert (
        selected("turned.png", *arguments).tobytes() == selected("photo.png", *arguments).tobytes()
    )


def test_a_dry_run_forecasts_the_peak_and_writes_nothing(tmp_path):
    arguments = "select", "photo.png", "--at", "9,9", "--part", "sam.safetensors", "--device", "cpu"
    forecast = result(*arguments, "--dry-run")
    assert "fits" in run(*arguments, "--dry-run").out
    assert (forecast["files"], len(list(tmp_path.glob("*.png")))) == ([], 1)
    assert result(*arguments)["peak_bytes"] == forecast["forecast_bytes"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("photo.png --at 150,20", "--at 150,20 lies outside photo.png, which is 150x90"),
        ("photo.png --at -5,20", "--at -5,20 lies outside"),
        ("photo.png --at 1,1 --not-at 3,90", "--not-at 3,90 lies outside"),
        ("photo.png --at nan,1", "The x of --at must be a number"),
        ("photo.png --at 5", "'5' is not X,Y"),
        ("photo.png --not-at 5,5", "--not-at needs --at or --box"),
        ("photo.png --box 0,0,151,90", "--box 0,0,151,90 reaches outside"),
        ("photo.png --box 50,5,20,40", "--box 50,5,20,40 is empty"),
        ("photo.png --box 1,1,5,5 --box 2,2,6,6", "--box is given more than once"),
        ("photo.png --at 5,5", "needs sam2-tiny, which was not found. Get it with"),
        ("photo.png", "needs birefnet-lite"),
        ("photo.png --part sam.safetensors", "Give --at or --box"),
        ("photo.png --at 5,5 --part subject.safetensors", "takes no --at or --box"),
        ("photo.png --at 5,5 --part cut.safetensors", "cut.safetensors"),
        ("cut.png --part subject.safetensors", "cut.png"),
        ("absent.png --part subject.safetensors", "absent.png"),
        ("photo.png --part subject.safetensors -o photo.png", "is the original"),
        ("photo.png --part subject.safetensors --cut-out -o a.jpg", "no transparency"),
        ("photo.png --part subject.safetensors --memory 20KiB", "available. Raise --memory"),
        ("photo.png --part sam.safetensors --at 1,1 --memory 2KiB", "available. Raise --memory"),
    ],
)
def test_faults_are_named_before_any_work(tmp_path, monkeypatch, arguments, words):
    for whole in map(tmp_path.joinpath, ("photo.png", "sam.safetensors")):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-200])
    monkeypatch.setattr(Runtime, "run", None)
    assert words in refusal("select", *arguments.split(), "--device", "cpu")
