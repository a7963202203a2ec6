import pytest
from PIL import Image

from calotype import Engine, Request
from calotype.runtime import Runtime
from tests.support import models


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


@pytest.fixture
def job():
    """Makes a quick request for the tiny SD1 model."""

    def make(**fields):
        usual = {"prompt": "a cat", "model": models.checkpoint("sd1"), "device": "cpu"}
        sized = {} if "image" in fields or "references" in fields else {"size": (32, 32)}
        return Request(**usual | sized | {"steps": 2, "seed": 1} | fields)

    return make


@pytest.fixture
def saved(tmp_path):
    def save(pixels, name):
        Image.fromarray(pixels).save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def runs(monkeypatch):
    """Collects every graph that any runtime runs."""
    graphs, run = [], Runtime.run

    def noted(self, graph, inputs):
        graphs.append(graph)
        return run(self, graph, inputs)

    monkeypatch.setattr(Runtime, "run", noted)
    return graphs
