import pytest

from calotype import library


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    """An empty folder of the library."""
    (tmp_path / "my models").mkdir()
    library.add_folder(tmp_path / "my models")
    return tmp_path / "my models"


@pytest.fixture
def put(root):
    """Copies a file, or writes bytes, into `root`."""

    def put(name, source):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(source if isinstance(source, bytes) else source.read_bytes())
        return root / name

    return put
