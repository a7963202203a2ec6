"""What a bundle holds besides the program: its icon, and the licences of all that is in it."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from calotype.system.files import asset

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

Entry = tuple[str, str, str]  # PyInstaller's: the place in the bundle, the source, the kind


def draw_icon(path: Path, side: int) -> None:
    image = QImage(side, side, QImage.Format.Format_ARGB32)
    image.fill(0)
    with QPainter(image) as painter:
        QSvgRenderer(str(asset("icon.svg"))).render(painter)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(str(path))


def gather_licences(folder: Path, binaries: list[Entry]) -> list[Entry]:
    """Python packages bring their licences in their metadata. These are all the others."""
    shutil.copytree(HERE / "licences", folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "LICENSE", folder)
    shutil.copy(ROOT / "NOTICES.md", folder)
    python_homes = (sysconfig.get_path("stdlib"), sys.base_prefix)
    python_licence = next(file for home in python_homes for file in Path(home).glob("LICENSE.txt"))
    shutil.copy(python_licence, folder / "Python.txt")
    if shutil.which("dpkg-query"):
        for package in _debian_packages(binaries):
            shutil.copy(f"/usr/share/doc/{package}/copyright", folder / f"{package}.txt")
    return [(f"licences/{file.name}", str(file), "DATA") for file in folder.iterdir()]


def _debian_packages(binaries: list[Entry]) -> set[str]:
    system = [Path(source) for _, source, _ in binaries if source.startswith(("/lib", "/usr/lib"))]
    patterns = [f"*/{file.resolve().name}" for file in system]
    found = subprocess.run(["dpkg-query", "--search", *patterns], capture_output=True, text=True)
    return {line.partition(":")[0] for line in found.stdout.splitlines()}
