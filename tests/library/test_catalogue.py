from pathlib import Path

import pytest

from calotype.library import catalogue
from calotype.models import identify
from tests.support import manifests

DENOISERS = {
    "flux2-klein": "checkpoints/flux2-klein-4b-bfl",
    "z-image": "checkpoints/z-image-comfy",
    "sdxl": "checkpoints/sdxl-single-file",
    "sd1": "checkpoints/sd15-single-file",
}


@pytest.mark.parametrize("offer", catalogue.starter_sets(), ids=lambda offer: offer.name)
def test_a_starter_set_holds_exactly_what_its_model_needs(offer):
    needs = identify(manifests.manifest(DENOISERS[offer.family])).needs()
    assert set(catalogue.supplying(offer.family, needs).files) == set(offer.files[1:])


@pytest.mark.parametrize(
    "name",
    ["flux1-dev-bfl", "flux2-klein-9b-bfl", "sdxl-unet-diffusers", *DENOISERS.values()],
)
def test_every_missing_part_can_be_fetched_under_a_name_that_is_paired(name):
    identity = identify(manifests.manifest(f"checkpoints/{Path(name).name}"))
    supply = catalogue.supplying(identity.family, identity.needs())
    for need, file in zip(identity.needs(), supply.files, strict=True):
        assert file.role == need.role
        assert need.rank(Path(file.saved_as).name.lower()) >= 0


def test_fit():
    fits = {
        gigabytes: [
            offer.name for offer in catalogue.starter_sets() if offer.fit(gigabytes << 30) == "fits"
        ]
        for gigabytes in (2, 4, 8)
    }
    assert fits == {
        2: ["sd15"],
        4: ["flux2-klein", "sd15"],
        8: ["flux2-klein", "z-image-turbo", "sdxl", "sd15"],
    }
