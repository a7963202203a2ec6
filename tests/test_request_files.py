from pathlib import Path

from calotype import Request
from calotype.request.picture_data import PictureData


def request_in(folder):
    return Request(
        model=f"{folder}/model",
        parts=[f"{folder}/vae"],
        loras=[(f"{folder}/ink", 0.5)],
        image=f"{folder}/start",
        mask=f"{folder}/mask",
        references=[f"{folder}/cat"],
        controls=[(f"{folder}/net", f"{folder}/edges"), ("reference", f"{folder}/pose")],
    )


def test_every_file_is_listed_and_can_be_replaced():
    request = request_in("old")
    names = [Path(each.file).name for each in request.files()]
    assert names == ["model", "vae", "ink", "start", "mask", "cat", "net", "edges", "pose"]
    pictures = [path.name for path in request.picture_paths()]
    assert pictures == ["start", "mask", "cat", "edges", "pose"]
    assert request.with_files(lambda each: each.file.replace("old", "new")) == request_in("new")


def test_built_in_names_and_carried_pictures_have_no_path():
    carried = PictureData(b"pixels")
    request = Request(image=carried, upscale=True, upscaler="lanczos")
    assert list(request.files()) == [("image", "picture", carried)]
    assert request.picture_paths() == []
    assert request.with_files(lambda _: "a.png").upscaler == "lanczos"
