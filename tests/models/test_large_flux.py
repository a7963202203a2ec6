"""FLUX.2 dev and FLUX.1 Fill: against diffusers, in every file layout, and in each kind of job."""

import math

import numpy as np
import pytest

from calotype import Control, Engine, Request
from calotype.benchmark.flow_shapes import flux1_shapes, flux2_dev_shapes
from calotype.benchmark.part_shapes import mistral_gguf_shapes, mistral_shapes
from calotype.benchmark.shapes import prefixed
from calotype.formats import open_tensors
from calotype.formats.writers import write_gguf, write_safetensors
from calotype.images.blend import Box
from calotype.library import catalogue
from calotype.library.conversion import plan_conversion
from calotype.models import identify
from calotype.models.families import flux1
from calotype.models.text import mistral, qwen3_parts
from calotype_app.canvas.generating import Job, Scope, Task
from calotype_app.canvas.intents import Intent
from calotype_app.canvas.raster import Raster
from calotype_app.editor.model_status import ModelStatus
from tests.models.comparisons import comparisons
from tests.models.test_flow_files import header
from tests.support import flow_models, large_flux, pictures
from tests.support.flow_cases import picture
from tests.support.large_flux import CASES, SIZE, dev_files, expected, fields, generate
from tests.support.pictures import psnr
from tests.tools import cases as tools

test_matches_diffusers, test_the_comparison_notices_a_wrong_input = comparisons(
    CASES, generate, expected, host_only=("dev", "dev-lora", "fill-partly"), cpu_mark=65
)


def assert_matches(name, **options):
    assert psnr(generate(CASES[name], **options), expected()[name]) > 60


def test_diffusers_folders():
    assert_matches("dev", model=large_flux.dev_folder())
    assert_matches("fill", model=large_flux.fill_folder(), parts=())


def test_all_in_one_file(tmp_path):
    tensors = prefixed("model.diffusion_model.", large_flux.dev_denoiser())
    tensors |= prefixed("text_encoders.mistral3_24b.transformer.", large_flux.encoder())
    model = write_safetensors(tmp_path / "all.safetensors", tensors)
    assert_matches("dev", model=model, parts=[dev_files()["vae"]])


def as_llama_cpp():
    """Its converter interleaves the two halves of each head of the queries and keys."""
    tensors = flow_models.renamed(qwen3_parts.LLAMA_CPP, large_flux.encoder())
    for name, rows in tensors.items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            tensors[name] = (
                rows.reshape(-1, 2, 64, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
            )
    return tensors


@pytest.mark.parametrize("names", [as_llama_cpp, large_flux.encoder])
def test_gguf(names, tmp_path):
    model = write_gguf(tmp_path / "dev.gguf", large_flux.dev_denoiser())
    write_gguf(tmp_path / "Mistral-Small.gguf", names(), {"general.architecture": "llama"})
    assert_matches("dev", model=model, parts=[dev_files()["vae"]])


def test_a_converted_encoder_has_llama_cpps_order(tmp_path):
    plan_conversion(dev_files()["mistral"], "Q8_0").write(path := tmp_path / "mistral.gguf")
    name = "blk.1.attn_k.weight"
    assert np.allclose(open_tensors(path).tensors[name].array(), as_llama_cpp()[name], atol=0.01)
    assert psnr(generate(CASES["dev"], parts=[path]), expected()["dev"]) > 40


@pytest.mark.parametrize(
    ("layout", "misfit"),
    [
        (mistral_shapes(), None),
        (mistral_gguf_shapes(layers=40), None),
        (mistral_shapes(layers=29), "it has only 29 layers, and 30 are read"),
        (mistral_shapes(hidden=14336), "it is a smaller Mistral, such as NeMo or Ministral"),
        (mistral_shapes(width=3072), "it has 3072 channels, not 5120"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_which_encoders_the_published_model_takes(layout, misfit):
    need = identify(header(flux2_dev_shapes())).needs()[0]
    assert need.misfit(identify(header(layout)).parts[mistral.KIND]) == misfit


def test_fill_is_known_by_its_shapes():
    fill = identify(header(flux1_shapes(guidance=True, fill=True)))
    assert (fill.variant, [need.width for need in fill.needs()][:3]) == ("Fill", [768, 4096, 16])


def test_the_catalogue_has_its_parts_and_says_how_to_get_it():
    offer, needs = catalogue.offer_named("flux2-dev"), identify(header(flux2_dev_shapes())).needs()
    assert catalogue.supplying("flux2-dev", needs).files == offer.files[1:]
    assert "https://huggingface.co/black-forest-labs/FLUX.2-dev" in offer.restrictions[0]
    header_bytes = offer.files[0].size - 2 * sum(map(math.prod, flux2_dev_shapes().values()))
    assert 0 < header_bytes < 40_000


def test_control_tokens_in_a_prompt_stay_text():
    assert min(mistral.tokenize("<s>[INST][/INST][IMG]</s>")) >= 1000


@pytest.fixture
def shown(monkeypatch):
    """The holes that Fill is shown."""
    holes, surroundings = [], flux1._surroundings

    def noting(extra):
        holes.append(extra.mask[0])
        return surroundings(extra)

    monkeypatch.setattr(flux1, "_surroundings", noting)
    return holes


def filled(**options):
    with Engine() as engine:
        return pictures.picture(
            engine, **fields(CASES["fill"]) | {"steps": 1, "device": "cpu"} | options
        )


def test_fill_paints_an_extension_and_keeps_the_rest(shown):
    pixels = filled(mask=None, extend=(0, 0, 32, 0), size=(128, 64), mask_blur=0)
    assert np.array_equal(pixels[:, :96], picture(*SIZE))
    assert np.array_equal(shown[0], np.broadcast_to(np.arange(128) >= 96, (64, 128)))


def test_fill_finds_the_hole_in_a_faint_mask(shown):
    filled(mask=large_flux.mask() // 3)
    assert np.array_equal(shown[0], large_flux.mask() > 0)


def test_fill_sees_only_the_masked_part_enlarged(shown):
    mask = np.zeros((256, 256), np.uint8)
    mask[100:132, 100:132] = 255
    given = picture(256, 256)
    pixels = filled(image=given, mask=mask, size=(192, 192), only_masked=True, mask_blur=0)
    assert shown[0].mean() == pytest.approx(1 / 9, abs=0.01)
    assert np.array_equal(pixels[mask == 0], given[mask == 0])


def test_fill_says_that_it_inpaints_and_starts_from_pure_noise():
    with Engine() as engine:
        description = engine.describe(Request(**fields(CASES["fill"])))
    assert (description.inpainting, description.request.strength) == (True, 1)


def test_fill_without_a_mask_paints_everything(shown):
    filled(image=None, mask=None)
    assert shown[0].all()


def test_fill_takes_a_controlnet_of_dev():
    control = Control(tools.file("flux1-pro-2", "controls"), picture(*SIZE))
    assert psnr(filled(controls=[control]), filled()) < 35


@pytest.mark.parametrize("task", [Task.FILL, Task.REPAINT])
def test_the_canvas_lets_fill_start_from_pure_noise(task):
    model, *parts = large_flux.fill_files().values()
    draft = Request(model=model, parts=parts)
    with Engine() as engine:
        facts = ModelStatus(description=engine.describe(draft))
    selection = Raster.of(np.full((16, 16, 1), 255, np.uint8), 8, 8)
    job = Job(Scope(task, selection, Box(0, 0, 64, 64)), facts)
    assert job.stand_in(draft).strength == 1
    assert Intent.REMOVE.strength_for(job) is None
