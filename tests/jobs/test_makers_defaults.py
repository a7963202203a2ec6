"""Defaults that follow a model's makers, and pictures from before they did."""

import json

import numpy as np
import pytest

from calotype import Control, Engine, Request
from calotype.jobs.workflows import workflow_for
from calotype.library.model_cache import ModelCache
from calotype.provenance.migration import migrated, migrated_picture
from tests.support import flow_models, qwen_models, tiny_families
from tests.tools import cases


def planned(**fields):
    return workflow_for(Request(**fields), ModelCache())


def blank(width, height):
    return np.zeros((height, width, 3), np.uint8)


def test_flux3_keeps_four_megapixels_of_an_only_reference():
    def sizes(model, *references):
        workflow = planned(model=model, references=[blank(*size) for size in references])
        return workflow.size, [each.size for each in workflow.setup.references.pictures]

    flux3 = tiny_families.model("flux3-klein")
    assert sizes(flux3, (2048, 1536)) == ((2048, 1536), [(2048, 1536)])
    assert sizes(flux3, (2560, 2560)) == ((2048, 2048), [(2048, 2048)])
    assert sizes(flux3, (2048, 2048), (64, 64)) == ((1024, 1024), [(1024, 1024), (64, 64)])
    assert sizes(flow_models.model("flux2-klein"), (2048, 2048)) == ((1024, 1024), [(1024, 1024)])


def test_flux3_is_told_of_a_map_by_its_own_name_for_it():
    control, flux3 = (
        Control("reference", blank(64, 64), "canny"),
        tiny_families.model("flux3-klein"),
    )
    setup = planned(model=flux3, references=[blank(64, 64)], controls=[control]).setup
    (prompts,) = setup.text.texts
    assert prompts.positive == "Match the edge map in <ref_image_1>. "


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"references": [blank(1024, 1024)]}, None),
        ({"references": [blank(1200, 1024)]}, "four megapixels"),
        ({"controls": [Control("reference", blank(64, 64))]}, "<ref_image_0>"),
    ],
)
def test_an_old_flux3_picture_says_what_differs(fields, said):
    record = {"version": 2, "family": "flux3-klein", "size": [64, 64]}
    _, notices = migrated_picture(Request(**fields), record, (64, 64))
    assert [said in notice for notice in notices] == [True] * bool(said)


def test_qwen_image_has_its_own_size_and_a_space_for_no_negative():
    model = qwen_models.files(qwen_models.OLD)["denoiser"]
    assert planned(model=model).size == (1328, 1328)

    def negative_tokens(request):
        with Engine() as engine:
            return engine.describe(request).negative_tokens

    old = {"version": 2, "family": "qwen-image", "model": str(model), "size": [64, 64], "cfg": 4}
    request, notices = migrated(old | {"negative": ""})
    assert (negative_tokens(request), notices) == (0, [])
    assert negative_tokens(Request(model=model)) == 1
    assert "1328x1328" in migrated(old | {"fix_faces": True})[1][0]
    assert "may differ" in migrated({"version": 2, "model": str(model)})[1][0]
    assert not migrated({"version": 2, "model": "qwen/qwen_image_2.1.gguf"})[1]


def test_z_images_controlnet_has_three_quarters_of_its_strength():
    def strength(family, file, **given):
        control = Control(cases.file(file, "controls"), blank(64, 64), **given)
        stored = json.dumps(
            Request(model=flow_models.model(family), controls=[control]).to_dict(), default=str
        )
        workflow = workflow_for(Request.from_dict(json.loads(stored)), ModelCache())
        assert workflow.request.controls[0].strength == workflow.setup.controls[0].control.strength
        return workflow.request.controls[0].strength

    assert strength("z-image", "z-image") == 0.75
    assert strength("z-image", "z-image", strength=1) == 1
    assert strength("flux1", "flux1-pro-2") == 1
