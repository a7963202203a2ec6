"""Builds a self-contained Calotype for this system into dist/, and tries it before packing it.

The macOS branch is untested, and the Windows one has run only under Wine.
"""

import argparse
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DIST = ROOT / "dist"
PYINSTALLER = "pyinstaller==6.22.3"
MAX_PACKED_BYTES = 190_000_000


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def install_qt_libraries() -> None:
    """PyInstaller passes over a library that the builder lacks, and the window would not open."""
    setup = runpy.run_path(str(ROOT / "run.py"))
    setup["install_system_libraries"](setup["QT_LIBRARIES"] | setup["X11_LIBRARIES"])


def new_environment(work: Path) -> Path:
    """Its Python. Nothing of the builder's own can get into the bundle from there."""
    venv.create(work / "venv", with_pip=True)
    python = work / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)  # setuptools keeps deleted files
    pins = ("--constraint", ROOT / "constraints.txt")
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *pins, ROOT, PYINSTALLER)
    return python


def freeze(python: Path, work: Path) -> Path:
    places = ("--workpath", work / "work", "--distpath", work / "frozen")
    run(python, "-m", "PyInstaller", "--log-level=WARN", *places, HERE / "calotype.spec")
    return work / "frozen" / "calotype"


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
    kind = "xztar" if system == "linux" else "zip"  # with gzip, OpenCV takes it past the limit
    return Path(shutil.make_archive(str(stem), kind, folder.parent, folder.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--in-this-environment",
        action="store_true",
        help="Calotype and PyInstaller are installed for this Python already",
    )
    in_this_environment = parser.parse_args().in_this_environment
    if sys.platform == "linux":
        install_qt_libraries()
    work = ROOT / "build" / "bundle"  # it stays, so that a bundle that fails can be looked at
    shutil.rmtree(work, ignore_errors=True)
    python = Path(sys.executable) if in_this_environment else new_environment(work)
    folder = freeze(python, work)
    run(python, HERE / "try_out.py", folder, work / "trial")
    archive = pack(folder)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.0f} MB")
    if size > MAX_PACKED_BYTES:
        sys.exit(f"That is over the limit of {MAX_PACKED_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
