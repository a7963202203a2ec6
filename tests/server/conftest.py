import shutil
from contextlib import ExitStack, closing

import pytest

from calotype import Request
from calotype.server import EngineQueue, Server
from calotype.system.files import models_folder
from tests.support import models


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = models_folder()
    folder.mkdir(parents=True)
    shutil.copy(models.checkpoint("sd1", seed=1), folder / "other.safetensors")
    return folder


@pytest.fixture
def usual():
    return Request(model=models.checkpoint("sd1"), device="cpu", size=(32, 32), steps=1)


@pytest.fixture
def serve(usual):
    """Starts a server on a free port of the loopback address."""
    with ExitStack() as stack:

        def start(queue=None, **where):
            queue = queue or stack.enter_context(closing(EngineQueue()))
            return stack.enter_context(Server(queue, lambda: usual, port=0, **where))

        yield start
