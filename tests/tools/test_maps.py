"""Edges, depth and faces."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from calotype.errors import InputError
from calotype.formats.writers import write_safetensors
from calotype.models import identify
from calotype.models.tools.faces import find_faces
from calotype.models.tools.maps import edge_map, open_depth
from calotype.runtime import Runtime
from tests.support import manifests
from tests.support.pictures import YUNET, drawn_face, psnr
from tests.tools import cases


def test_edges_are_white_lines_on_black():
    pixels = np.full((20, 30, 3), 90, np.uint8)
    pixels[:, 8:, 2] = 250  # an edge in one colour alone
    pixels[:, 20:] -= 10  # and one that is too faint
    edges = edge_map(pixels)
    assert edges.shape == pixels.shape
    assert (edges[:, 7] == 255).all()
    assert not np.delete(edges, 7, axis=1).any()


def test_opencv_is_loaded_only_when_needed():
    modules = "import calotype.models.tools.faces, calotype.models.tools.maps, sys"
    subprocess.run(
        [sys.executable, "-c", f"{modules}; assert 'cv2' not in sys.modules"], check=True
    )


def test_depth_matches_transformers(runtime, record_property):
    stage = open_depth(cases.file("depth", "tools")).stage(*cases.DEPTH_SIZE)
    expected = cases.stored("tools")["depth"][..., None].repeat(3, axis=2)
    ratio = psnr(stage.apply(runtime.run, cases.picture(*cases.DEPTH_SIZE)), expected)
    record_property("psnr", float(ratio))
    assert ratio >= 45
    assert psnr(stage.apply(runtime.run, cases.picture(*cases.DEPTH_SIZE, 1)), expected) < 30


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (33, 20)])
def test_a_depth_map_has_the_size_of_any_picture(size):
    stage = open_depth(cases.file("depth", "tools")).stage(*size)
    assert stage.apply(Runtime(device="cpu").run, cases.picture(*size)).shape == (*size[::-1], 3)


def test_the_real_depth_header_loads_in_full():
    model = open_depth(manifests.manifest("control/depth-anything-v2-small"))
    assert model.stage(1024, 768).graphs[-1].outputs["x"].shape == (1, 518, 686, 1)


def test_a_damaged_depth_model_is_named(tmp_path):
    tensors = cases.tensors("depth", "tools")
    del tensors["head.conv2.weight"]
    with pytest.raises(InputError, match=r"hurt.*lacks the tensor head\.conv2\.weight"):
        open_depth(write_safetensors(tmp_path / "hurt.safetensors", tensors)).stage(64, 64)


@pytest.mark.parametrize(
    ("size", "faces"),
    [
        ((1024, 1024), [(-400, -400, 1800)]),  # a portrait that fills the picture
        ((256, 256), [(20, 30, 120)]),
        ((2048, 1500), [(100, 200, 700), (1000, 700, 200), (1500, 640, 70), (1900, 1400, 60)]),
        ((700, 300), []),
    ],
)
def test_each_face_is_found_once_and_the_largest_first(size, faces):
    picture = Image.new("RGB", size, (110, 130, 150))
    for left, top, side in faces:
        picture.paste(drawn_face(side), (left, top))
    boxes = find_faces(cases.trained(YUNET), np.asarray(picture))
    assert len(boxes) == len(faces)
    for box, (left, top, side) in zip(boxes, faces, strict=True):
        expected = np.add([left, top] * 2, np.multiply([0.3, 0.25, 0.7, 0.77], side))
        assert np.abs(box - expected).max() < 0.1 * side


def test_the_detector_is_known_and_a_damaged_one_is_named(tmp_path):
    whole = cases.trained(YUNET)
    assert identify(whole).kind == "detector"
    pixels = cases.picture(64, 64)
    for content in (whole.read_bytes()[:100_000], whole.read_bytes()[1000:]):
        (path := tmp_path / "hurt.onnx").write_bytes(content)
        with pytest.raises(InputError, match=r"hurt\.onnx"):
            find_faces(path, pixels)
