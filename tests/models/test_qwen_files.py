"""The real files of Qwen-Image and Qwen-Image 2.1, their variants, and their plans at full size."""

import math
from dataclasses import dataclass

import pytest

from benchmarks.shapes import qwen3_vision_shapes, qwen25_vision_shapes
from calotype.adapters.lora import open_lora
from calotype.benchmark.flow_shapes import qwen_image21_shapes, qwen_image_shapes
from calotype.benchmark.part_shapes import qwen3_shapes, qwen25_shapes, qwen_vae_shapes
from calotype.benchmark.subjects import SUBJECTS, random_tensors
from calotype.graph.tensor import placeholder
from calotype.graph.weights import Weights
from calotype.library import catalogue
from calotype.models import Unsupported, identify, open_model
from calotype.models.families import qwen_image, qwen_model
from calotype.models.text import qwen_tower
from tests.models.test_flow_files import assembled, header
from tests.runtime.test_planning import GIB, new_planner
from tests.support import manifests, qwen_models
from tests.support.qwen_models import NEW, OLD

QWEN_IMAGE, QWEN_IMAGE_21 = qwen_image_shapes(blocks=1), qwen_image21_shapes(blocks=1)
QWEN3_VL_8B = qwen3_shapes(width=4096, hidden=12288)
#: The 8B's is derived from its configuration: no listing of that file was to be had.
TOWERS = {NEW: qwen3_vision_shapes(), OLD: qwen25_vision_shapes()}


@dataclass
class Unread:
    own_size: tuple[int, int] = (1024, 1024)


@pytest.mark.parametrize(
    "name", ["qwen-image-2.1-bf16", "qwen-image-2.1-int8-convrot", "qwen-image"]
)
def test_every_manifest_loads_in_full(name):
    denoiser = manifests.manifest(f"newer/checkpoints/{name}")
    if name == OLD:
        denoiser.tensors.update(header({qwen_image.MARKER: (0,)}).tensors)
        text = manifests.manifest("newer/parts/qwen2.5-vl-7b-fp8-scaled")
        ignored = {"lm_head.weight"}
    else:
        text, ignored = header(QWEN3_VL_8B | TOWERS[NEW]), {"model.norm.weight"}
    vae = manifests.manifest("newer/parts/vae-qwen-image" + "-2.1" * (name != OLD))
    model, asked = assembled(denoiser, text, vae), set()
    assert model.family == manifests.record(f"newer/checkpoints/{name}")["family"]

    def note(name, tensor):
        asked.add(name)
        return tensor

    model, latent = model.patched(dict.fromkeys(model.parts, note)), model.latent_shape(1024, 1024)
    model.denoiser(model.text_with(("a cat",), [Unread()]), latent, (latent,))
    on_the_host = {"model.embed_tokens.weight", "visual.pos_embed.weight"}
    stored = {name for file in (denoiser, text) for name, t in file.tensors.items() if t.size}
    assert stored - asked - on_the_host == ignored


@pytest.mark.parametrize("family", [NEW, OLD])
def test_an_edit_at_full_size_is_planned_within_6_gib(family):
    denoiser, text, vae = SUBJECTS[family].tensor_files("Q4_K")
    denoiser.tensors.update(header({qwen_image.MARKER: (0,)}).tensors)
    text.tensors.update(random_tensors("tower", TOWERS[family]))
    model = assembled(denoiser, text, vae)
    text, latent = model.text_with(("a cat", ""), [Unread()]), model.latent_shape(1024, 1024)
    stages = [text.graphs, model.denoiser(text, latent, (latent,)).graphs]
    stages += [[model.encoder(1024, 1024).graph], [model.decoder(latent).graph]]
    plans = [new_planner(prefetches_weights=True).plan(graphs, 6 * GIB) for graphs in stages]
    assert all(plan.total <= 6 * GIB and not plan.tiled for plan in plans)
    if family == NEW:  # half of the steps are the prefix's, and they leave only keys and values
        schedule = plans[1].layouts[0].schedule
        assert schedule.body > len(schedule.instructions) * 0.45
        assert 2 * GIB < plans[1].working < 3 * GIB


def test_the_tower_of_qwen3_vl_4b_is_read_in_full():
    (part,) = identify(manifests.manifest("newer/parts/qwen3-vl-4b")).parts.values()
    asked = {"visual.pos_embed.weight"}
    tower = qwen_tower.Tower(part.kind, part, lambda name, tensor: asked.add(name) or tensor)
    assert [x.shape for x in tower.graph((96, 64)).outputs.values()] == [(1, 6, 2560)] * 4
    assert asked == {name for name in part.tensors if name.startswith("visual.")}


def test_only_layers_between_frames_are_left_of_the_rgba_vae():
    file = manifests.manifest("newer/parts/vae-qwen-image-2.1")
    part = identify(file).parts["vae"]
    codec, weights = part.config, Weights(part.tensors)
    assert codec.decode(weights, placeholder("x", (1, 4, 6, 64))).shape == (1, 64, 96, 4)
    assert codec.encode(weights, placeholder("x", (1, 64, 96, 4))).shape == (1, 4, 6, 128)
    assert weights.used == {name for name in file.tensors if ".time_conv." not in name}


def test_layouts_equal_the_real_files():
    assert qwen_image_shapes() == manifests.shapes("newer/checkpoints/qwen-image")
    assert qwen_image21_shapes() == manifests.shapes("newer/checkpoints/qwen-image-2.1-bf16")
    assert qwen_vae_shapes() == manifests.shapes("newer/parts/vae-qwen-image-2.1")
    real = manifests.manifest("newer/parts/qwen2.5-vl-7b-fp8-scaled").tensors
    ours = qwen25_shapes() | TOWERS[OLD] | {"lm_head.weight": (152064, 3584)}
    assert ours == {name: tensor.shape for name, tensor in real.items() if tensor.size}


@pytest.mark.parametrize(
    ("layout", "name", "variant", "guessed"),
    [
        (QWEN_IMAGE_21, "qwen_image_2.1-Q4_K.gguf", "", False),
        (QWEN_IMAGE_21, "qwen_image_2.1_turbo_int8_convrot.safetensors", "Turbo", False),
        (QWEN_IMAGE_21, "my-mix.safetensors", "", True),
        (QWEN_IMAGE, "qwen-image-2512-Q4_K_M.gguf", "", False),
        (QWEN_IMAGE, "limited-edition.gguf", "", False),
        (QWEN_IMAGE, "qwen-image-edit-2511-Q4_K_M.gguf", "Edit 2511", False),
        (QWEN_IMAGE | {qwen_image.MARKER: (0,)}, "merge.safetensors", "Edit 2511", False),
        (QWEN_IMAGE, "Qwen-Image-Edit-2509-Q4_K_S.gguf", "Edit 2509", False),
        (QWEN_IMAGE, "qwen_image_edit_fp8.safetensors", "Edit 2509", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_variants(layout, name, variant, guessed):
    part = identify(header(layout, name)).parts["denoiser"]
    assert (part.variant, bool(part.notices)) == (variant, guessed)


def test_relatives_are_refused_by_name():
    layered = QWEN_IMAGE | {"time_text_embed.addition_t_embedding.weight": (2, 3072)}
    with pytest.raises(Unsupported, match="Qwen-Image Layered"):
        identify(header(layered))
    with pytest.raises(Unsupported, match="without vision"):
        identify(header(qwen25_shapes(layers=1), metadata={"general.architecture": "qwen2"}))


@pytest.mark.parametrize(
    ("family", "variant", "steps", "cfg", "multiple"),
    [
        (NEW, "", 40, 1, 32),
        (NEW, "turbo", 8, 1, 32),
        (OLD, "", 50, 4, 16),
        (OLD, "edit", 40, 4, 16),
    ],
)
def test_defaults(family, variant, steps, cfg, multiple):
    model = open_model(qwen_models.files(family, variant=variant)["denoiser"])
    assert (model.defaults.steps, model.defaults.cfg, model.size_multiple) == (steps, cfg, multiple)
    latent = model.latent_shape(1024, 1024)
    assert math.log(model.flow_shift(latent, steps)) == pytest.approx(0.6935, abs=1e-4)
    last = 0.414568 if variant == "turbo" else 0.02
    assert model.sigmas(model.defaults.schedule, latent, steps)[-2:] == pytest.approx([last, 0])
    assert model.sigmas(model.defaults.schedule, latent, 1) == [1, 0]
    assert model.sigmas("simple", latent, 2) == pytest.approx([1, 0.6668, 0], abs=1e-4)


def test_a_lightning_lora_is_offered_steps_that_are_not_stretched():
    preset = open_model(qwen_models.files(OLD)["denoiser"]).preset("Qwen-Image-Lightning-8steps")
    assert (preset.steps, preset.cfg, preset.schedule) == (8, 1, "simple")


@pytest.mark.parametrize(
    ("size", "scaled"),
    [((300, 200), (1248, 832)), ((4000, 3000), (1184, 896)), ((32768, 1), (32768, 32))],
)
def test_a_reference_is_scaled_to_a_megapixel(size, scaled):
    assert qwen_model.with_area_of(size, qwen_model.REFERENCE_SIDE) == scaled


@pytest.mark.parametrize(
    ("block", "width", "family"),
    [(31, 4096, NEW), (7, 4096, "flux2-klein"), (59, 3072, OLD)],
)
def test_a_lora_of_attention_alone_is_placed_by_its_depth(block, width, family):
    layer = f"transformer.transformer_blocks.{block}.attn.to_q"
    layout = {f"{layer}.lora_A.weight": (4, width), f"{layer}.lora_B.weight": (width, 4)}
    assert open_lora(header(layout)).report().family == family


@pytest.mark.parametrize(
    ("name", "layout", "restricted"),
    [
        ("qwen-image-2.1", QWEN_IMAGE_21, True),
        ("qwen-image-2.1-turbo", QWEN_IMAGE_21, True),
        ("qwen-image-2512", QWEN_IMAGE, False),
        ("qwen-image-edit-2511", QWEN_IMAGE, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_starter_set_holds_exactly_what_its_model_needs(name, layout, restricted):
    offer = catalogue.offer_named(name)
    identity = identify(header(layout, offer.files[0].saved_as))
    assert catalogue.supplying(offer.family, identity.needs()).files == offer.files[1:]
    assert (identity.family, bool(offer.restrictions)) == (offer.family, restricted)
