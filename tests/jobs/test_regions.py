from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calotype import Engine, InputError, Region, Request, images, provenance
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder
from calotype.images.blend import Box
from calotype.jobs.regions import RegionMasks
from calotype.runtime import Runtime, Stage
from tests.cli.running import result
from tests.support import flow_models, models, qwen_models, tiny_families
from tests.support.flow_cases import SEED
from tests.support.flow_cases import picture as waves
from tests.support.pictures import picture, psnr

OUTPUTS = Path(__file__).parents[1] / "models" / "data" / "regions.npz"
KLEIN, KLEIN_SIZE = ("a meadow", "grey heron, " * 12, "a red fox reads by lamplight"), (96, 64)
FOX, BIRDS = "a red fox", "two grey birds"
MODELS = {
    **{name: lambda name=name: models.checkpoint(name) for name in ("sd1", "sdxl")},
    **{name: lambda name=name: flow_models.model(name, keen=True) for name in flow_models.FAMILIES},
    **{name: lambda name=name: tiny_families.model(name) for name in tiny_families.FAMILIES},
    **{
        name: lambda name=name: qwen_models.files(name)["denoiser"]
        for name in (qwen_models.NEW, qwen_models.OLD)
    },
}


@pytest.fixture(scope="module")
def engine():
    with Engine() as engine:
        yield engine


def columns(start, stop, size=(64, 64)):
    mask = np.zeros(size[::-1], np.uint8)
    mask[:, start:stop] = 255
    return mask


def klein_owners():
    """Of each token. The plain prompt keeps a corner."""
    return np.array([[1, 1, 2, 2, 0, 0]] * 2 + [[1, 1, 2, 2, 2, 2]] * 2)


def test_klein_matches_diffusers_with_the_same_mask(path_options):
    masks = [np.kron(klein_owners() == n, np.ones((16, 16), bool)) for n in (1, 2)]
    job = {"model": flow_models.model("flux2-klein", keen=True), "prompt": KLEIN[0], **path_options}
    job |= {"size": KLEIN_SIZE, "steps": 3, "seed": SEED}
    with np.load(OUTPUTS) as stored, Engine() as engine:
        made = picture(engine, regions=list(map(Region, masks, KLEIN[1:])), **job)
        assert psnr(made, stored["klein"]) > 40
        if path_options["device"] == "cpu":
            swapped = picture(engine, regions=list(map(Region, masks[::-1], KLEIN[1:])), **job)
            assert psnr(swapped, stored["klein"]) < 30


@pytest.mark.parametrize("family", MODELS)
def test_each_family_attends_to_its_regions_prompt_alone(engine, family):
    job = {"model": MODELS[family](), "prompt": FOX, "size": (64, 64), "steps": 2, "seed": 1}
    job |= {"device": "cpu", "cfg": 2, "negative": "blurry"}
    if family in ("flux2-klein", "flux3-klein"):
        job["references"] = [waves(32, 32)]
    plain, everything = picture(engine, **job), columns(0, 64)
    halves = [Region(columns(0, 32), FOX), Region(columns(32, 64), FOX)]
    assert np.array_equal(picture(engine, regions=halves, **job), plain)

    # These run with both prompts, and the second has no place in the picture.
    covered = [Region(everything, BIRDS), Region(everything, FOX)]
    cropped_away = [Region(columns(0, 8, (128, 64)), BIRDS)]
    cases = [{"regions": covered}, {"regions": cropped_away}]
    if family == qwen_models.NEW:  # whose picture lies behind the longest prompt
        cases = [{"regions": covered, "prompt": ""}]
    for case in cases:
        assert psnr(picture(engine, **job | case), plain) > 55
    assert psnr(picture(engine, regions=[Region(columns(0, 32), BIRDS)], **job), plain) < 45


def test_the_demo_paints_night_beside_noon_and_its_record_makes_it_again(tmp_path):
    for name, mask in (("left", columns(0, 32)), ("right", columns(32, 64))):
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
    regions = "--region", tmp_path / "left.png", "night", "--region", tmp_path / "right.png", "noon"
    quick = "--size", "256x256", "--steps", 10, "--seed", 1, "--device", "cpu"
    (file,) = result("generate", "hills", *regions, *quick, "-o", tmp_path / "a.png")["files"]
    sky = np.asarray(Image.open(file).convert("L"), float)[:96].mean(axis=0)
    assert sky[:64].mean() + 30 < sky[-64:].mean()
    assert np.abs(np.diff(sky)).max() < np.ptp(sky) / 8

    (tmp_path / "left.png").rename(tmp_path / "moved.png")
    again = result("generate", "--from", file, "--device", "cpu", "-o", tmp_path / "b.png")
    assert np.array_equal(Image.open(again["files"][0]), Image.open(file))


def test_a_regions_paths_stay_out_of_the_record(engine, tmp_path):
    typed = f"night # <embed:{tmp_path}/private/moon.pt>"
    job = {"model": MODELS["sd1"](), "size": (64, 64), "steps": 1, "device": "cpu"}
    *_, made = engine.generate(Request(regions=[Region(columns(0, 32), typed)], **job))
    assert "moon.pt" in made.metadata["calotype"] and "private" not in str(made.metadata)
    (tmp_path / "a.png").write_bytes(b"".join(images.encoded(made.photo, ".png", made.metadata)))
    assert provenance.restore(tmp_path / "a.png").request.regions[0].prompt == typed


def test_shares_follow_crops_margins_and_layers():
    left = Region(columns(0, 32), "a")
    shares = RegionMasks(Request(regions=[left, Region(columns(16, 48), "b")])).shares
    assert shares(Box(0, 0, 640, 640), (640, 640), (8, 1)).argmax(axis=0).tolist() == [
        [1, 1, 2, 2, 2, 2, 0, 0]
    ]
    assert shares(Box(0, 0, 100, 100), (640, 640), (2, 2))[1].min() == 1

    extended = RegionMasks(Request(regions=[left], image=waves(64, 64), extend=(64, 0, 0, 0)))
    owners = extended.shares(Box(0, 0, 128, 64), (128, 64), (4, 1)).argmax(axis=0)
    assert owners.tolist() == [[1, 1, 1, 0]]

    for colour in (0, 255):  # a layer painted in any colour
        layer = np.dstack([np.full((64, 64, 3), colour, np.uint8), columns(0, 32)])
        shares = RegionMasks(Request(regions=[Region(layer, "a")])).shares
        assert shares(Box(0, 0, 8, 8), (8, 8), (2, 1)).argmax(axis=0).tolist() == [[1, 0]]


def test_a_mask_is_read_once_until_it_changes(tmp_path, monkeypatch):
    def share():
        return RegionMasks(request).shares(Box(0, 0, 64, 64), (64, 64), (8, 8))[1].mean()

    Image.fromarray(columns(0, 32)).save(tmp_path / "mask.png")
    request = Request(regions=[Region(tmp_path / "mask.png", FOX), Region(columns(60, 64), BIRDS)])
    with monkeypatch.context() as patch:
        first = share()
        patch.setattr("calotype.jobs.regions.read_mask", None)
        assert share() == first == pytest.approx(0.5)
    Image.fromarray(columns(0, 32, (128, 128))).save(tmp_path / "mask.png")
    assert share() == pytest.approx(0.25)


def test_what_is_wrong_with_a_region_is_said_before_any_work(engine, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    wrong = {
        "all black": Region(columns(0, 0), "night"),
        "bad.png": Region(tmp_path / "bad.png", "night"),
        "whole picture": Region(columns(0, 8), "night <lora:sepia:1>"),
    }
    for words, region in wrong.items():
        with pytest.raises(InputError, match=words):
            engine.forecast(Request(regions=[region], device="cpu"))
    with pytest.raises(InputError, match="needs a prompt"):
        Region(columns(0, 8), " ")
    hidden = Request(regions=[Region(columns(0, 8), "night"), Region(columns(0, 64), "noon")])
    assert any("'night' is hidden" in notice for notice in engine.describe(hidden).notices)


@pytest.mark.parametrize("max_buffer", [None, 16 << 10])
def test_each_query_takes_its_row_of_the_bias(path_options, max_buffer):
    random = np.random.default_rng(0)
    queries, keys, width = 150, 333, 32
    given = {name: random.standard_normal((1, keys, 2 * width), "f4") for name in "kv"}
    given["q"] = random.standard_normal((1, queries, 2 * width), "f4")
    given["table"] = np.where(np.arange(keys) // 111 == np.arange(3)[:, None], 0, np.float32(-1e30))
    given["rows"] = random.integers(0, 3, (queries, 1)).astype("f4")
    q, k, v, table, rows = (placeholder(n, given[n].shape) for n in (*"qkv", "table", "rows"))
    graph = Graph("test", {"out": ops.attention(q, k, v, 2, key_bias=table, bias_rows=rows)})
    runtime = Runtime(**path_options, max_buffer=max_buffer)
    try:
        runtime.begin(runtime.plan([Stage("test", [graph])]))
        got = runtime.run(graph, given)["out"][0]
    finally:
        runtime.close()
    for head in (slice(width), slice(width, None)):
        scores = given["q"][0, :, head] @ given["k"][0, :, head].T / width**0.5
        weights = np.exp(scores + given["table"][given["rows"][:, 0].astype(int)])
        wanted = weights / weights.sum(1, keepdims=True) @ given["v"][0, :, head]
        np.testing.assert_allclose(got[:, head], wanted, atol=5e-3)
