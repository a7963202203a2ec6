"""Control files at their real sizes, those that do not fit, and choosing one from the library."""

import shutil
from functools import cache

import numpy as np
import pytest

from calotype import demo, library
from calotype.adapters.controls import open_control
from calotype.benchmark.subjects import SUBJECTS
from calotype.errors import InputError
from calotype.formats.tensors import pieces
from calotype.formats.writers import write_safetensors
from calotype.library import tools
from calotype.models import Unsupported, identify, open_model
from calotype.models.control import strength_at
from calotype.models.families.flow import from_patches
from calotype.models.tools.image_encoder import open_image_encoder
from calotype.runtime import Runtime
from tests.support import flow_models, manifests, models, torch_files
from tests.tools import cases

#: Each with its family, and the beginnings of the tensors that no graph reads.
REAL = {
    "parts/controlnet-sd15": ("sd1", ()),
    "control/controlnet-sdxl-union-promax": ("sdxl", ("task_embedding",)),
    "control/ip-adapter-sd15": ("sd1", ()),
    "control/ip-adapter-sdxl-vit-h": ("sdxl", ()),
    "control/ip-adapter-plus-sdxl-vit-h": ("sdxl", ("image_proj.latents",)),
    "control/controlnet-z-image-union-2.1": ("z-image", ()),
    "control/controlnet-z-image-union-2.1-lite": ("z-image", ()),
    # Five outputs serve 19 blocks, four each. No later block reads the fifth one's text.
    "control/controlnet-flux1-union-pro-2": (
        "flux1",
        (
            *("double_blocks.5.", "controlnet_blocks.5."),
            *("double_blocks.4.txt_attn.proj.", "double_blocks.4.txt_mlp."),
        ),
    ),
    "parts/controlnet-flux1-instantx-union": ("flux1", ("controlnet_mode_embedder.",)),
}


@cache
def full_size(family):
    return SUBJECTS[family].model()


def model_for(name):
    family = next(job.family for job in cases.JOBS.values() if job.uses[0].file == name)
    tiny = models.checkpoint if family in models.FAMILIES else flow_models.model
    return open_model(tiny(family))


def traced(path, model, size=(64, 64), **options):
    stage = open_control(path).stage(model, size, **options)
    latent = model.latent_shape(*size)
    return *stage.graphs, *model.denoiser(model.text(("",)), latent, (), (stage.control,)).graphs


@pytest.mark.parametrize("name", REAL)
def test_real_headers_load_in_full(name, tmp_path):
    (family, unread), file = REAL[name], manifests.manifest(name)
    encoder = manifests.sparse_file("control/clip-vision-h", tmp_path / "clip.safetensors")
    graphs = traced(file, full_size(family), map="canny", encoder=encoder)
    read = {stored.identity for stored in manifests.weights_of(graphs)}
    tensors = identify(file).tool.tensors
    left = {key for key, t in tensors.items() if any(p.identity not in read for p in pieces(t))}
    assert left == {key for key in tensors if key.startswith(unread)}


def test_the_real_image_encoder_header_loads_in_full():
    encoder = open_image_encoder(manifests.manifest("control/clip-vision-h"))
    assert encoder.tokens.outputs["output"].shape == (1, 257, 1280)
    assert encoder.pooled.outputs["output"].shape == (1, 1, 1024)
    assert encoder.patches(cases.picture(3, 5000)).shape == (1, 256, 588)


@pytest.mark.parametrize("name", ["controlnet-sd1", "promax"])
def test_both_namings_give_the_same_tensors(name, tmp_path):
    ldm = cases.in_ldm_names(cases.tensors(name, "controls"))
    (path := tmp_path / "control.pth").write_bytes(torch_files.zipped(ldm))
    ours, theirs = (identify(each).tool.tensors for each in (cases.file(name), path))
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[key].array(), theirs[key].array()) for key in ours)


def test_an_ip_adapter_as_its_authors_pickled_it(tmp_path):
    nested = {"image_proj": {}, "ip_adapter": {}}
    for key, values in cases.tensors("ip-sd1", "controls").items():
        nested[key.partition(".")[0]][key.partition(".")[2]] = values
    (path := tmp_path / "ip-adapter_sd15.bin").write_bytes(torch_files.zipped(nested))
    assert traced(path, open_model(models.checkpoint("sd1")), encoder=cases.file("encoder"))


def test_an_inpainting_unet_takes_an_ordinary_controlnet():
    assert traced(
        cases.file("controlnet-sd1"), open_model(models.checkpoint("sd1", inpainting=True))
    )


@pytest.mark.parametrize(
    ("name", "model", "said"),
    [
        ("controlnet-sdxl", lambda: models.checkpoint("sd1"), "for SDXL, and tiny-sd1.* is Stable"),
        ("z-image", lambda: flow_models.model("flux1"), "for Z-Image, and .* is FLUX.1"),
        ("ip-sd1", lambda: flow_models.model("z-image"), "for Stable Diffusion, and"),
        ("controlnet-sd1", demo.model_path, "other sizes"),
        ("controlnet-sd1", lambda: models.checkpoint("sdxl"), "other sizes"),
        ("ip-sd1", lambda: models.checkpoint("sdxl"), "other sizes"),
        ("flux1-pro-2", lambda: flow_models.model("flux1", wide=True), "other sizes"),
    ],
)
def test_a_control_for_another_model_says_why(name, model, said):
    opened = open_model(model())
    assert open_control(cases.file(name)).misfit(opened.parts["denoiser"]).file == cases.file(name)
    with pytest.raises(InputError, match=said):
        traced(cases.file(name), opened)


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("union", {}, "must be told what kind of map.*pose, depth"),
        ("union", {"type": "tile"}, "has no type tile"),
        ("controlnet-sdxl", {"type": "style"}, "for an IP-Adapter"),
        ("ip-sdxl", {"type": "depth"}, "only type is style"),
        ("ip-sdxl", {}, "needs the image encoder CLIP ViT-H"),
    ],
)
def test_a_wrong_or_missing_choice_is_named(name, options, said):
    with pytest.raises(InputError, match=said):
        traced(cases.file(name), open_model(models.checkpoint("sdxl")), **options)


def test_a_type_that_changes_nothing_is_pointed_out():
    model, file = open_model(models.checkpoint("sd1")), open_control(cases.file("controlnet-sd1"))
    assert file.stage(model, (64, 64), map="canny").notices == ()
    assert "changes nothing" in file.stage(model, (64, 64), type="canny").notices[0]


@pytest.mark.parametrize(
    ("name", "saved_as", "type", "in_the_hole"),
    [
        ("controlnet-sd1", "control_v11p_sd15_inpaint", None, -1),
        ("controlnet-sd1", "renamed", "repaint", -1),
        ("controlnet-sd1", "canny", None, 1),
        ("promax", "promax", "repaint", 0),
        ("promax", "promax", "tile", 1),
    ],
)
def test_what_a_unet_control_sees_under_the_mask(name, saved_as, type, in_the_hole, tmp_path):
    path = shutil.copy(cases.file(name), tmp_path / f"{saved_as}.safetensors")
    stage, fed = open_control(path).stage(model_for(name), (16, 16), type=type), {}

    def run(graph, inputs):
        fed.update(inputs)
        return {key: np.zeros(each.shape, np.float32) for key, each in graph.outputs.items()}

    hole = np.tri(16, dtype=bool)
    stage.prepare(run, np.full((16, 16, 3), 255, np.uint8), hole)
    assert np.array_equal(fed["map"][0, ..., 0], np.where(hole, in_the_hole, 1))
    assert stage.notices == ()


def test_z_image_repaints_from_what_stays_of_the_picture():
    model, run, size = model_for("z-image"), Runtime("cpu").run, (32, 32)
    pixels, hole = cases.picture(*size), np.broadcast_to(np.arange(32) >= 24, size)
    stage = open_control(cases.file("z-image")).stage(model, size, type="repaint")
    hint = stage.prepare(run, pixels, hole)["hint"][:, :4]
    no_map, stays, latent = np.split(from_patches(hint, (33, 4, 4), channels_last=True), [16, 17])
    greyed = np.where(hole[..., None], 0.5, pixels / 255).astype(np.float32)
    np.testing.assert_allclose(latent, model.encoder(*size).apply(run, greyed), atol=1e-4)
    assert not no_map.any() and stays.tolist() == [[[1, 1, 1, 0]] * 4]


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("controlnet-sd1", "down_blocks.0.resnets.0.conv1.bias"),
        ("controlnet-sd1", "mid_block.attentions.0.transformer_blocks.0.attn1.to_q.weight"),
        ("ip-sd1", "ip_adapter.3.to_v_ip.weight"),
        ("z-image", "control_layers.1.feed_forward.w2.weight"),
        ("flux1-pro-2", "controlnet_blocks.1.weight"),
    ],
)
def test_a_damaged_control_is_blamed_and_not_the_model(name, lost, tmp_path):
    tensors = cases.tensors(name, "controls")
    del tensors[lost]
    path = write_safetensors(tmp_path / "hurt.safetensors", tensors)
    with pytest.raises(InputError, match=r"hurt\.safetensors.*damaged.*lacks"):
        traced(path, model_for(name), encoder=cases.file("encoder"))


@pytest.mark.parametrize("name", ["controlnet-sd1", "ip-sd1", "z-image", "flux1-pro-2"])
def test_a_control_with_an_extra_layer_is_refused(name, tmp_path):
    tensors = cases.tensors(name, "controls")
    tensors |= {f"gate.{part}": np.ones(8, np.float32) for part in ("weight", "bias")}
    path = write_safetensors(tmp_path / "longer.safetensors", tensors)
    with pytest.raises(Unsupported, match=r"extra layer \(gate"):
        traced(path, model_for(name), encoder=cases.file("encoder"))


@pytest.mark.parametrize("shape", [(), (0,), (8,)])
@pytest.mark.parametrize(
    ("name", "layer"), [("ip-sd1", "image_proj.proj.weight"), ("ip-plus-sd1", "image_proj.latents")]
)
def test_a_tensor_of_another_shape_is_blamed_on_its_file(name, layer, shape, tmp_path):
    tensors = cases.tensors(name, "controls") | {layer: np.ones(shape, np.float32)}
    with pytest.raises(InputError, match=r"hurt\.safetensors.*damaged"):
        open_control(write_safetensors(tmp_path / "hurt.safetensors", tensors))


def test_z_image_version_2_0_is_refused(tmp_path):
    tensors = cases.tensors("z-image", "controls")
    tensors["control_noise_refiner.0.after_proj.weight"] *= 0
    with pytest.raises(Unsupported, match=r"version 2\.0"):
        open_control(write_safetensors(tmp_path / "old.safetensors", tensors))


def test_the_steps_that_are_steered():
    steered = [strength_at(0.5, 0.1, 0.7, step, 10) for step in range(10)]
    assert steered == [0] + [0.5] * 6 + [0] * 3


@pytest.fixture
def shelve(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    (folder := tmp_path / "files").mkdir()
    library.add_folder(folder)

    def shelve(name, saved_as, group="controls"):
        path = shutil.copy(cases.file(name, group), folder / f"{saved_as}.safetensors")
        library.scan()
        return path

    return shelve


def denoiser(path):
    return identify(path).parts["denoiser"]


def test_a_control_is_picked_by_fit_and_name_or_else_offered(shelve):
    sd1, sdxl = (denoiser(models.checkpoint(family)) for family in ("sd1", "sdxl"))
    offered = {keep: tools.control(sd1, keep).name for keep in ("edges", "depth", "style")}
    assert offered == {
        "edges": "sd15-canny",
        "depth": "sd15-depth",
        "style": "sd15-ip-adapter-plus",
    }
    shelve("controlnet-sd1", "my_softedge")
    shelve("ip-sd1", "ip-adapter-face")
    assert tools.control(sd1, "edges").name == "sd15-canny"
    assert tools.control(sd1, "style").name == "sd15-ip-adapter-plus"

    depth, union = shelve("controlnet-sd1", "My-Depth"), shelve("promax", "anything")
    canny, style = shelve("controlnet-sdxl", "xl_canny"), shelve("ip-plus-sd1", "look")
    assert [tools.control(sd1, keep) for keep in ("depth", "style")] == [depth, style]
    assert [tools.control(sdxl, keep) for keep in ("edges", "depth")] == [canny, union]
    assert (
        tools.control(denoiser(flow_models.model("z-image")), "depth").name == "z-image-union-lite"
    )
    assert tools.control(denoiser(flow_models.model("flux1")), "style") is None
    assert tools.control(denoiser(demo.model_path()), "edges") == demo.control_path()
    assert tools.control(denoiser(demo.model_path()), "depth") is None


def test_the_other_tools_are_found_or_else_offered(shelve):
    adapter = open_control(cases.file("ip-sd1"))
    shelve("old-esrgan-1", "restorer", "tools")
    offers = tools.upscaler(), tools.detector(), tools.depth_model(), tools.image_encoder(adapter)
    names = ["realesrgan-x4", "yunet", "depth-anything", "clip-vision-h"]
    assert [offer.name for offer in offers] == names
    shelve("compact", "a", "tools")
    best, depth = shelve("old-esrgan-4", "b", "tools"), shelve("depth", "c", "tools")
    encoder = shelve("encoder", "d")
    assert (tools.upscaler(), tools.depth_model()) == (best, depth)
    assert tools.image_encoder(adapter) == encoder


def test_what_the_window_is_told(shelve):
    sd1, sdxl = models.checkpoint("sd1"), models.checkpoint("sdxl")
    choice = tools.control_choice(sdxl, "depth")
    assert (choice.map, choice.lacking.name) == ("depth", "sdxl-union depth-anything")
    assert choice.file == choice.lacking.files[0].destination
    assert tools.control_choice(sd1, "style").lacking.name == "sd15-ip-adapter-plus clip-vision-h"
    assert tools.control_choice(sd1, "style", edits=True) == tools.ControlChoice(
        "reference", "none", "style", None
    )
    assert tools.control_choice(demo.model_path(), "style") is None

    union = shelve("union", "union")
    assert tools.control_choice(sdxl, "edges") == tools.ControlChoice(union, "canny", None, None)
    facts = tools.control_facts(union, sd1)
    assert "for SDXL" in facts.misfit and facts.types[:2] == ("pose", "depth")
    facts = tools.control_facts(shelve("ip-sd1", "adapter"), sd1)
    assert (facts.misfit, facts.lacking.name) == (None, "clip-vision-h")
