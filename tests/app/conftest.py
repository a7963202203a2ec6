import os
import uuid
from pathlib import Path

import pytest
from PySide6.QtCore import QCoreApplication, QFile, Qt

from calotype import Request
from calotype_app.core import moves
from calotype_app.editor import forecaster
from calotype_app.gallery import gallery
from tests.app.driver import Driver
from tests.app.homes import prepare_home
from tests.support import models
from tests.support.system import IS_WINE


class RecycledFile(QFile):
    """Wine has no Recycle Bin. This one names its files as Windows does."""

    def moveToTrash(self):
        path, folder = Path(self.fileName()), Path(os.environ["XDG_DATA_HOME"], "$Recycle.Bin")
        name = uuid.uuid4().hex[:6].upper() + path.suffix
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self.setFileName(str(path.rename(folder / f"$R{name}")))
        except OSError:
            return False
        (folder / f"$I{name}").write_bytes(os.fsencode(path))
        return True


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALOTYPE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))  # where the trash is
    if IS_WINE:
        monkeypatch.setattr(moves, "QFile", RecycledFile)
    return tmp_path / "home"


@pytest.fixture
def launch(qtbot, home, monkeypatch):
    """Opens the window; a second call is a restart."""
    QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    monkeypatch.setattr(forecaster, "FORECAST_DELAY_MS", 0)
    monkeypatch.setattr(gallery, "SETTLE_MS", 10)
    opened = []

    def launch():
        if opened:
            opened.pop().close()
        opened.append(Driver())
        return opened[0]

    yield launch
    for driver in opened:
        driver.close()


@pytest.fixture
def app(launch):
    """The window of someone who has used it before, with a tiny SD1 model chosen."""
    prepare_home(Request(prompt="a cat", model=models.checkpoint("sd1"), steps=2, device="cpu"))
    return launch()
