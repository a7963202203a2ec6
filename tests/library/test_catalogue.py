from pathlib import Path

import pytest

from calotype.library import catalogue
from calotype.library.index import Contents, examine
from calotype.models import identify
from tests.support import manifests

DENOISERS = {
    "flux2-klein": "checkpoints/flux2-klein-4b-bfl",
    "z-image": "checkpoints/z-image-comfy",
    "sdxl": "checkpoints/sdxl-single-file",
    "sd1": "checkpoints/sd15-single-file",
    "krea2": "newer/checkpoints/krea2",
    "anima": "newer/checkpoints/anima-base",
}
OTHERS = [
    f"checkpoints/{n}" for n in ("flux1-dev-bfl", "flux2-klein-9b-bfl", "sdxl-unet-diffusers")
]
OTHERS.append("newer/checkpoints/flux3-klein")
SETS = [offer for offer in catalogue.starter_sets() if offer.family in DENOISERS]


@pytest.mark.parametrize("offer", SETS, ids=lambda offer: offer.name)
def test_a_starter_set_holds_exactly_what_its_model_needs(offer):
    needs = identify(manifests.manifest(DENOISERS[offer.family])).needs()
    assert set(catalogue.supplying(offer.family, needs).files) == set(offer.files[1:])


@pytest.mark.parametrize(
    "name",
    [*OTHERS, *DENOISERS.values()],
)
def test_every_missing_part_can_be_fetched_under_a_name_that_is_paired(name):
    identity = identify(manifests.manifest(name))
    supply = catalogue.supplying(identity.family, identity.needs())
    for need, file in zip(identity.needs(), supply.files, strict=True):
        assert file.role == need.role
        assert need.rank(Path(file.saved_as).name.lower()) >= 0


def test_fit():
    fits = {
        gigabytes: [offer.name for offer in SETS if offer.fit(gigabytes << 30) == "fits"]
        for gigabytes in (2, 4, 8)
    }
    assert fits == {
        2: ["sd15"],
        4: ["flux2-klein", "sd15"],
        8: ["flux2-klein", "z-image-turbo", "anima-turbo", "anima", "sdxl", "sd15"],
    }


@pytest.mark.parametrize(
    ("row", "manifest", "name", "counts"),
    [
        ("qwen3-4b", "parts/qwen3-4b", "qwen_3_4b", True),
        ("qwen3-4b", "parts/qwen3-4b", "Qwen3-4B-Instruct-2507", False),
        ("qwen3-4b", "parts/qwen3-4b", "Qwen3-4B-abliterated", False),
        ("qwen3-4b", "newer/parts/qwen3-vl-4b", "encoder", False),
        ("qwen3-vl-4b", "newer/parts/qwen3-vl-4b", "encoder", True),
        ("flux1-vae", "parts/vae-flux1-ae", "ae", True),
        ("flux1-vae", "parts/vae-flux2-bfl", "ae", False),
        ("flux1-vae", "newer/parts/vae-qwen-image", "ae", False),
        ("flux2-vae", "parts/vae-flux2-bfl", "ae", True),
        ("qwen-image-vae", "parts/vae-flux1-ae", "qwen_image_vae", False),
        ("qwen-image-vae", "newer/parts/vae-qwen-image", "some-vae", True),
    ],
)
def test_only_the_same_kind_of_part_saves_a_download(row, manifest, name, counts, tmp_path):
    entry = examine(manifests.sparse_file(manifest, tmp_path / f"{name}.safetensors"))
    assert (catalogue.offer_named(row).lacking(Contents((entry,))) == ()) == counts


def test_licences_that_restrict_use_say_so():
    restricted = {offer.name: offer.restrictions for offer in SETS if offer.restrictions}
    assert restricted.keys() == {"anima", "anima-turbo", "krea2-turbo"}
    assert "not for commercial use" in restricted["anima"][0]


def test_a_plain_link_has_a_hash_and_a_size():
    for offer in (*catalogue.starter_sets(), *catalogue.single_parts()):
        for file in offer.files:
            assert file.size and len(file.sha256) in (0, 64)
            assert (file.repo and file.file) or (file.url.startswith("https://") and file.sha256)


def test_a_link_may_spell_spaces_as_a_browser_does():
    link = "https://huggingface.co/a/b/resolve/main/My%20LoRA.safetensors"
    assert catalogue.offer_named(link).files[0].file == "My LoRA.safetensors"
