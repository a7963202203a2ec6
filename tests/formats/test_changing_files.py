"""A model file that changes or vanishes in mid-job gives a message, never a dead process."""

import os
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from calotype import Engine, InputError, Request, StageEvent
from calotype.formats import open_tensors
from calotype.formats.writers import write_safetensors
from calotype.graph import ops
from calotype.graph.tensor import Graph, placeholder, weight
from calotype.runtime import Runtime
from tests.conftest import on_a_gpu
from tests.support import headers, models
from tests.support.pictures import images
from tests.support.system import is_open


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


#: What befalls the file just before the job's first, second and third network is loaded.
MISHAPS = (
    (lambda path: os.truncate(path, 1000), "changed while it was in use"),
    (overwrite, "changed while it was in use"),
    (lambda path: path.unlink(), "can no longer be read"),
)


def test_the_job_says_what_happened_and_runs_once_the_file_is_back(tmp_path, path_options):
    original, path = models.checkpoint("sd1"), tmp_path / "model.safetensors"
    request = Request(prompt="a cat", model=path, size=(32, 32), steps=1, seed=1, **path_options)
    with Engine() as engine:
        for network, (mishap, cause) in enumerate(MISHAPS):
            shutil.copyfile(original, path)
            loads = count()
            with pytest.raises(InputError, match=rf"model\.safetensors {cause}"):
                for event in engine.generate(request):
                    if event == StageEvent("load") and next(loads) == network:
                        mishap(path)
        shutil.copyfile(original, path)
        (mended,) = images(engine, request)
        engine.unload()
        assert not is_open(path)
        (fresh,) = images(engine, request)
    np.testing.assert_array_equal(mended.pixels, fresh.pixels)


@on_a_gpu
@pytest.mark.parametrize("runs_before", [0, 1], ids=["staged", "pinned"])
def test_a_streamed_file_that_is_unplugged_and_comes_back(tmp_path, path_options, runs_before):
    values = np.random.default_rng(0).standard_normal((12, 512, 512)).astype(np.float16) / 23
    path = write_safetensors(tmp_path / "m", {str(n): w for n, w in enumerate(values)})
    x, inputs = placeholder("x", (1, 512)), {"x": np.ones((1, 512), np.float32)}
    expected = inputs["x"]
    for tensor, w in zip(open_tensors(path).tensors.values(), values, strict=True):
        x, expected = ops.linear(x, weight(tensor)), expected @ np.float32(w).T
    graph, runtime = Graph("streamed", {"x": x}), Runtime(**path_options, memory=4 << 20)
    for _ in range(runs_before):
        runtime.run(graph, inputs)
    path.rename(tmp_path / "away")
    with pytest.raises(InputError, match="can no longer be read"):
        runtime.run(graph, inputs)
    (tmp_path / "away").rename(path)
    np.testing.assert_allclose(runtime.run(graph, inputs)["x"], expected, atol=1e-3)
    runtime.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_file_may_be_larger_than_the_address_space(tmp_path):
    size, path = 1 << 33, tmp_path / "m"
    path.write_bytes(headers.safetensors({"w": headers.entry((size // 4,), offsets=(0, size))}))
    os.truncate(path, path.stat().st_size + size)
    program = (
        "import resource, sys; from calotype.formats import open_tensors; "
        "resource.setrlimit(resource.RLIMIT_AS, (1 << 32, 1 << 32)); "
        "assert open_tensors(sys.argv[1]).tensors['w'].values(5, 7).tolist() == [0, 0]"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
