import pytest

from calotype import provenance
from calotype.formats import open_tensors
from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.TARGETS)
def test_the_seeds_pass(tmp_path, name):
    target, seeds = targets.TARGETS[name]
    for seed in seeds():
        target(seed, tmp_path)


def test_the_seeds_reach_past_the_first_checks(tmp_path):
    for seed in (*targets.model_seeds(), *targets.torch_seeds()):
        targets.model_file(seed, tmp_path)
        assert open_tensors(tmp_path / "model").tensors
    for seed in targets.png_seeds():
        targets.png_file(seed, tmp_path)
        assert provenance.read_settings(tmp_path / "picture.png").prompt.startswith("a fox")
