"""From what a prompt names to the files that a job uses, and to its one notice."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest

from calotype import InputError, Request, library
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.library.model_cache import ModelCache
from tests.jobs import files
from tests.support import flow_models, models


@pytest.fixture
def folder(tmp_path):
    """ComfyUI's models, which are not in the library."""
    files.copy(models.checkpoint("sd1"), tmp_path / "Comfy/models/checkpoints/m.safetensors")
    return tmp_path / "Comfy/models"


@pytest.fixture
def prepare(folder):
    cache = ModelCache()

    def prepare(prompt="", **options):
        options = {"model": folder / "checkpoints/m.safetensors"} | options
        return cache.prepare(Request(prompt=prompt, **options))

    return prepare


def lora_with(path, extra=(), **metadata):
    tensors = {k: v.array().copy() for k, v in open_tensors(files.write_lora(path)).tensors.items()}
    return write_safetensors(path, tensors | dict(extra), metadata)


def used(prepared):
    return [lora.file for lora in prepared.loras]


@pytest.mark.parametrize("name", ["chalk", "style/chalk", r"STYLE\Chalk.safetensors", "x/chalk"])
def test_a_tag_finds_a_lora_near_the_model(folder, prepare, name):
    path = files.write_lora(folder / "loras/style/chalk.safetensors")
    prepared = prepare(f"hills <lora:{name}:1:lbw=ALL>")
    assert (used(prepared), prepared.notices) == ([str(path)], ())
    assert prepared.prompts == ("hills", "", ())


def test_a_tag_and_an_option_know_the_trainers_alias(folder, prepare):
    path = lora_with(folder / "loras/Chalk_v2.safetensors", ss_output_name="chalk-000008")
    library.add_folder(folder)
    assert used(prepare("<lora:chalk-000008>", loras=["chalk-000008"])) == [str(path)] * 2


@pytest.mark.parametrize("in_library", [False, True])
def test_namesakes_are_never_chosen_between_in_silence(folder, prepare, in_library):
    new, old = (files.write_lora(folder / f"loras/{age}/chalk.safetensors") for age in ("a", "b"))
    if in_library:
        library.add_folder(folder)
    with pytest.raises(InputError, match="several files"):
        prepare(loras=["chalk"])
    (notice,) = prepare("<lora:chalk>").notices
    assert str(new) in notice and str(old) in notice
    assert prepare("<lora:b/chalk>").notices == ()


def test_a_lora_in_a_folder_that_comfyui_lists(folder, prepare, tmp_path):
    path = files.write_lora(tmp_path / "elsewhere/x/chalk.safetensors")
    (folder.parent / "extra_model_paths.yaml").write_text("a:\n  loras: ../elsewhere/x")
    assert used(prepare("<lora:chalk>")) == [str(path)]


def test_tags_count_towards_the_limit_of_loras(folder, prepare):
    files.write_lora(folder / "loras/a.safetensors")
    for tags, rows in ((65, 0), (64, 1)):
        with pytest.raises(InputError, match="65 LoRAs"):
            prepare("<lora:a>" * tags, loras=["a"] * rows)


@pytest.mark.parametrize(
    "form", ["embedding:mossy.safetensors", r"embedding:sub\mossy", "<embed:mossy>", "<mossy>"]
)
def test_every_way_to_name_an_embedding(folder, prepare, form):
    assert "mossy" in prepare(f"{form}, embedding:mossy").notices[0]
    path = files.write_embedding(folder / "embeddings/sub/mossy.safetensors")
    prepared = prepare(f"{form}, hills")
    assert (list(prepared.embeddings), prepared.notices) == ([path], ())
    assert prepared.prompts[0].removeprefix("embedding:") == "mossy, hills"


def test_an_embedding_with_spaces_in_its_name(folder, prepare):
    path = files.write_embedding(folder / "embeddings/bad hands.safetensors")
    assert list(prepare(negative="embedding:bad hands, fog").embeddings) == [path]


def test_one_notice_names_all_that_is_ignored(folder, prepare, root):
    (root / "embeddings").mkdir()
    with zipfile.ZipFile(root / "embeddings/broken.pt", "w") as archive:
        archive.writestr("broken/data.pkl", b"")
    bundled = {"bundle_emb.inner.string_to_param.*": np.ones((1, 8), np.float32)}
    lora_with(folder / "loras/chalk.safetensors", bundled)
    prompt = "inner AND b <hypernet:snow> embedding:gone <lora:chalk:1:1:dyn=2>\n# <lora:no>"
    prepared = prepare(prompt, negative="broken <lora:chalk>")
    assert prepared.prompts[0].split() == ["inner", "AND", "b"]
    for name in ("'inner'", "AND", "hypernet", "gone", "dyn=2", "broken.pt", "negative prompt"):
        assert name in prepared.notices[-1]


def test_a_language_model_is_told_of_edits(prepare):
    (notice,) = prepare("black AND [white|red]", model=flow_models.model("flux2-klein")).notices[
        -1:
    ]
    assert notice == "Read as plain words: '[white|red]'."


def test_stability_matrix_keeps_the_parts_in_folders_of_its_own(tmp_path, prepare):
    places = {"denoiser": "DiffusionModels", "text_encoder": "TextEncoders", "vae": "VAE"}
    paths = {
        role: files.copy(
            models.part("sd1", role), tmp_path / "Data/Models" / place / "a.safetensors"
        )
        for role, place in places.items()
    }
    parts = prepare(model=paths["denoiser"]).applied.model.parts
    assert {part.path for part in parts.values()} == set(paths.values())


def test_every_file_that_was_read_counts(folder, prepare, tmp_path):
    assert prepare().applied.model is prepare().applied.model
    (folder / "checkpoints/m.yaml").write_text('parameterization: "v"')
    assert prepare().applied.model.prediction == "v"

    pipeline = shutil.copytree(models.folder("sd1"), tmp_path / "pipeline")
    assert prepare(model=pipeline).applied.model.prediction == "epsilon"
    scheduler = pipeline / "scheduler/scheduler_config.json"
    config = json.loads(scheduler.read_text()) | {"prediction_type": "v_prediction"}
    scheduler.write_text(json.dumps(config))
    assert prepare(model=pipeline).applied.model.prediction == "v"

    tensors = list(open_tensors(models.checkpoint("sd1")).tensors.items())
    shards = [tmp_path / f"m-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for number, shard in enumerate(shards):
        write_safetensors(shard, dict(tensors[number::2]))
    before = prepare(model=shards[0]).applied.model
    os.utime(shards[1], (1, 1))
    assert prepare(model=shards[0]).applied.model is not before


def test_a_prompt_that_is_only_a_comment_gets_a_notice(prepare):
    assert prepare("# landscapes").notices == ("The prompt is only a comment, so it is empty.",)
