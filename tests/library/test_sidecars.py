import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calotype import demo, library
from calotype.library import Sidecar, read_sidecar, sidecars
from tests.cli.running import result, run

LORA = demo.lora_paths()[0]
A1111 = {
    "description": "café",
    "sd version": "SDXL",
    "activation text": "ink, (wet, dark:1.2),",
    "preferred weight": 0.8,
    "negative text": "colour",
    "notes": "<b>mine</b>",
}
CIVITAI = {
    "id": 22,
    "name": "v2",
    "trainedWords": ["ink, paper", "brush"],
    "description": "<p>One &amp; <img src='file:///x'>two</p><p>Three</p>",
    "model": {"name": "Ink wash"},
    "images": [{"url": "../../secret.png"}],
}
MATRIX = {
    "ModelName": "Ink wash",
    "VersionName": "v2",
    "VersionId": 22,
    "TrainedWords": ["ink", "paper", "brush"],
    "ModelDescription": CIVITAI["description"],
    "UserTitle": None,
    "ThumbnailImageUrl": "../../secret.png",
}


@pytest.fixture
def model(put):
    return put("Ink v1.5.safetensors", LORA)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a1111s_and_forges(model, put, encoding):
    put("Ink v1.5.json", json.dumps(A1111, ensure_ascii=False).encode(encoding))
    put("Ink v1.5.txt", "Déjà vu, at\r\nlow strength\r\n".encode(encoding))
    assert read_sidecar(model) == Sidecar(
        preview=None,
        trigger_words=("ink", "(wet, dark:1.2)"),
        negative="colour",
        strength=0.8,
        base_model="SDXL",
        notes="café\n\n<b>mine</b>\n\nDéjà vu, at\nlow strength",
    )


@pytest.mark.parametrize(("ending", "table"), [("civitai.info", CIVITAI), ("cm-info.json", MATRIX)])
def test_civitai_helpers_and_stability_matrixs(model, put, ending, table):
    put(f"Ink v1.5.{ending}", json.dumps(table).encode())
    assert read_sidecar(model) == Sidecar(
        title="Ink wash",
        version="v2",
        version_id="22",
        trigger_words=("ink", "paper", "brush"),
        notes="One & two\nThree",
    )
    assert library.resolve("ink wash v2", "lora") == model


def test_the_scan_and_inspect_follow_a_sidecar(model, put):
    assert library.scan().entries[0].trigger_words == ("sepia",)
    preview = put("ink V1.5.preview.JPEG", b"")
    notes = put("Ink v1.5.json", json.dumps(A1111).encode())
    (entry,) = library.scan().entries
    assert (entry.preview, entry.strength, entry.trigger_words[0]) == (preview, 0.8, "ink")
    assert library.scan().entries == (entry,)
    assert result("inspect", model)["sidecar"]["preview"] == str(preview)
    assert "<b>mine</b>" in run("inspect", model).out
    notes.write_text('{"preferred weight": 0}')
    assert library.scan().entries[0].strength is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"notes": "a",}', "line 1"),
        (b'{"notes": "caf\xe9"}', "UTF-8"),
        (b"[]", "not a JSON object"),
        (b'{"preferred weight": "0,8"}', "such as 0.8"),
        (b" " * (sidecars.MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_sidecar_that_cannot_be_read_says_why_and_costs_only_itself(model, put, text, cause):
    put("Ink v1.5.json", text)
    put("Ink v1.5.civitai.info", json.dumps(CIVITAI).encode())
    sidecar = read_sidecar(model)
    assert cause in sidecar.problems[0]
    assert sidecar.title == library.scan().entries[0].title == "Ink wash"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_not_waited_for(model):
    os.mkfifo(model.with_suffix(".json"))
    assert "ordinary file" in read_sidecar(model).problems[0]


VALUES = st.recursive(
    st.none() | st.floats() | st.sampled_from(["", "<![x", "<a", "\ud800", "(,"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("name"), inner),
    max_leaves=2,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.dictionaries(st.sampled_from([*A1111, *CIVITAI, *MATRIX]), VALUES))
def test_values_of_any_type_give_printable_text(model, table):
    for ending in ("json", "civitai.info", "cm-info.json"):
        model.with_suffix(f".{ending}").write_text(json.dumps(table))
    assert read_sidecar(model).notes.encode().isascii()


def test_lora_managers(model, put):
    table = {"model_name": "Ink wash", "base_model": "Pony", "notes": "mine", "civitai": CIVITAI}
    put("Ink v1.5.metadata.json", json.dumps(table | {"usage_tips": '{"strength": 0.7}'}).encode())
    sidecar = read_sidecar(model)
    assert sidecar == Sidecar(
        title="Ink wash",
        version="v2",
        version_id="22",
        trigger_words=("ink", "paper", "brush"),
        strength=0.7,
        base_model="Pony",
        notes="mine\n\nOne & two\nThree",
    )
    entry = library.Entry(model, "ink", "lora", 0, "sdxl", summary="SDXL LoRA, rank 4")
    assert entry.with_sidecar(sidecar).made_for == "Pony"
    assert entry.with_sidecar(sidecar).summary == "Pony LoRA, rank 4"
    assert library.examine(model).with_sidecar(sidecar).made_for != "Pony"  # its header is SD1's
