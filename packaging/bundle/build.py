"""Builds a self-contained Calotype for this system into dist/, and tries it before packing it.

The Windows and macOS branches are untested.
"""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DIST = ROOT / "dist"
PYINSTALLER = "pyinstaller==6.22.3"
MAX_PACKED_BYTES = 150_000_000


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def venv_python(work: Path) -> Path:
    return work / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"


def install_qt_libraries() -> None:
    """PyInstaller passes over a library that the builder lacks, and the window would not open."""
    setup = runpy.run_path(str(ROOT / "run.py"))
    setup["install_system_libraries"](setup["QT_LIBRARIES"] | setup["X11_LIBRARIES"])


def freeze(work: Path) -> Path:
    """From a new environment, so that nothing of the builder's own gets in."""
    venv.create(work / "venv", with_pip=True)
    python = venv_python(work)
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)  # setuptools keeps deleted files
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", ROOT, PYINSTALLER)
    places = ("--workpath", work / "work", "--distpath", work / "frozen")
    run(python, "-m", "PyInstaller", "--log-level=WARN", *places, HERE / "calotype.spec")
    return work / "frozen" / "calotype"


def try_out(folder: Path, work: Path) -> None:
    os.environ["CALOTYPE_HOME"] = str(work / "home")
    run(folder / "calotype", "generate", "hills at noon", "--steps", "2", "-o", work / "trial.png")
    # Calotype does without a GPU library that fails to load, so a broken one would go unnoticed.
    bundled, installed = (
        re.findall(r"\w+ kernels on \w+: \w+", run(*calotype, "devices"))
        for calotype in ([folder / "calotype"], [venv_python(work), "-m", "calotype"])
    )
    if bundled != installed:
        sys.exit(f"The bundle finds {bundled}, where an installed Calotype finds {installed}.")


def pack(folder: Path) -> Path:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
    stem = DIST / f"calotype-{version}-{system}-{platform.machine().lower()}"
    DIST.mkdir(exist_ok=True)
    if system == "macos":
        archive = Path(f"{stem}.zip")  # by ditto, which keeps the links and signatures of an app
        run("ditto", "-c", "-k", "--keepParent", folder.with_name("Calotype.app"), archive)
        return archive
    for file in (ROOT / "LICENSE", ROOT / "NOTICES.md"):
        shutil.copy(file, folder)
    if system == "linux":
        shutil.copy(ROOT / "assets" / "icon.svg", folder / "calotype.svg")
        shutil.copy(HERE / "calotype.desktop", folder)
        shutil.copy(HERE / "add-to-menu", folder)
    kind = "gztar" if system == "linux" else "zip"
    return Path(shutil.make_archive(str(stem), kind, folder.parent, folder.name))


def main() -> None:
    if sys.platform == "linux":
        install_qt_libraries()
    with tempfile.TemporaryDirectory() as work:
        folder = freeze(Path(work))
        try_out(folder, Path(work))
        archive = pack(folder)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.0f} MB")
    if size > MAX_PACKED_BYTES:
        sys.exit(f"That is over the limit of {MAX_PACKED_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
