import os
from pathlib import Path

import pytest
from hypothesis import settings

from calotype.errors import CalotypeError
from calotype.runtime import Runtime

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
if os.name == "nt":  # off screen, Qt would find no font there and draw boxes
    os.environ.setdefault("QT_QPA_FONTDIR", str(Path(os.environ["WINDIR"], "Fonts")))
os.environ["CALOTYPE_CHECK_BOUNDS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PATHS = {
    "cpu": {"device": "cpu", "kernels": "auto"},
    "portable": {"device": "gpu", "kernels": "portable"},
    "matrix": {"device": "gpu", "kernels": "matrix"},
}
on_a_gpu = pytest.mark.parametrize("path_options", ["portable", "matrix"], indirect=True)
only_portable = pytest.mark.parametrize("path_options", ["portable"], indirect=True)
only_matrix = pytest.mark.parametrize("path_options", ["matrix"], indirect=True)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps settings and caches away from the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALOTYPE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


def unavailable(reason):
    """A missing GPU skips a test on a user's machine, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(params=PATHS)
def path_options(request):
    try:
        Runtime(**PATHS[request.param]).close()
    except CalotypeError as error:
        unavailable(str(error))
    return dict(PATHS[request.param])


@pytest.fixture
def runtime(path_options):
    runtime = Runtime(**path_options)
    yield runtime
    runtime.close()
