"""Runs the tests, or builds and tries the Windows bundle, under Wine with Vulkan on lavapipe.

    python -m rigs.wine test [PYTEST ARGUMENTS]
    python -m rigs.wine bundle
    python -m rigs.wine python ARGUMENTS

It needs Linux on x86-64, root and micromamba, and sets up everything else on first use.
"""

import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from filelock import FileLock

from rigs import debian
from rigs.debian import ROOT

HOME = debian.TOOLS / "wine"
PYTHON, PREFIX = HOME / "python", HOME / "prefix"
PACKAGES = PYTHON / "Lib" / "site-packages"

_DEBIAN_PACKAGES = ("wine", "wine64", "xvfb", "xauth", "fonts-dejavu-core")
_FOR_WINE = [
    "PySide6-Essentials==6.8.3",  # later releases need Windows' own ICU
    # pip decides by this system which dependencies apply, and so misses these.
    "colorama",
    "pefile",
    "pywin32-ctypes",
]
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin:/usr/sbin",
    "HOME": str(HOME),
    "LANG": "C.UTF-8",
    "WINEPREFIX": str(PREFIX),
    "WINEPATH": f"Z:{PYTHON / 'Library' / 'bin'}".replace("/", "\\"),  # conda's own libraries
    "WINEDEBUG": "-all",
    # Wine's C runtime lacks functions that numpy calls. Its mount manager, another process, would
    # be asked at every fstat, which makes reading weights several times slower.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,mountmgr.sys=",
    "VK_DRIVER_FILES": "/usr/share/vulkan/icd.d/lvp_icd.json",
    "LD_PRELOAD": "libm.so.6",  # lavapipe's shaders call it, and crash where Wine keeps it private
    # Wine hands on Qt's variables only under this prefix. Its own folder of fonts is empty.
    "WINEQT_QPA_FONTDIR": "Z:/usr/share/fonts/truetype/dejavu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPYCACHEPREFIX": f"Z:{HOME / 'bytecode'}",
    "CI": "true",
}
# Without GLX, Wine lists no Direct3D 12 card. It would make one up that no library can open.
_WITH_A_DISPLAY = """
cd "$0" && xvfb-run -a -s '-screen 0 1280x1024x24 -extension GLX' \\
    sh -c 'wine "$@"; status=$?; wineserver -k; exit $status' - "$@"
"""


def wine(*command: str | Path) -> int:
    shared = [ROOT, HOME, *filter(Path.exists, [ROOT.parent / "shared"])]
    line = debian.inside(["sh", "-c", _WITH_A_DISPLAY, ROOT, *command], shared)
    return subprocess.run(line, env=_ENVIRONMENT, stdin=subprocess.DEVNULL).returncode


def set_up() -> None:
    debian.install("mesa-vulkan-drivers", backports=True)
    debian.install(*_DEBIAN_PACKAGES)
    if not (PYTHON / "LICENSE.txt").exists():
        shutil.rmtree(HOME, ignore_errors=True)
        where = ("--platform", "win-64", "--override-channels", "--channel", "conda-forge")
        _run("micromamba", "create", "--yes", "--quiet", *where, "--prefix", PYTHON, "python=3.11")
        wine("wineboot", "--init")
        shutil.copy(PYTHON / "ucrtbase.dll", PREFIX / "drive_c/windows/system32")
        shutil.copy(PYTHON / "LICENSE_PYTHON.txt", PYTHON / "LICENSE.txt")  # where bundles look
    wanted, stamp = _requirements(), HOME / "requirements.txt"
    if not stamp.exists() or stamp.read_text("utf-8") != "\n".join(wanted):
        _pip_install(
            "--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:", *wanted
        )
        stamp.write_text("\n".join(wanted), "utf-8")
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)  # setuptools keeps deleted files
    _pip_install("--no-deps", ROOT)


def _requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pyinstaller = runpy.run_path(str(ROOT / "packaging/bundle/build.py"))["PYINSTALLER"]
    testing = project["optional-dependencies"]["test"]
    return [*project["dependencies"], *testing, pyinstaller, *_FOR_WINE]


def _pip_install(*arguments: str | Path) -> None:
    options = ("--quiet", "--no-compile", "--no-warn-conflicts", "--upgrade", "--target", PACKAGES)
    _run(sys.executable, "-m", "pip", "install", *options, *arguments)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def main(arguments: list[str]) -> int:
    tasks = {
        "test": [
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            "-o",
            "tmp_path_retention_policy=failed",
        ],
        "bundle": ["packaging/bundle/build.py", "--in-this-environment"],
        "python": [],
    }
    if not arguments or arguments[0] not in tasks:
        sys.exit(__doc__)
    debian.TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(debian.TOOLS / "wine.lock"):  # each run ends by stopping Wine
        set_up()
        try:
            return wine(PYTHON / "python.exe", *tasks[arguments[0]], *arguments[1:])
        finally:  # nothing else ever empties it
            for leftover in PREFIX.glob("drive_c/users/*/AppData/Local/Temp/*"):
                shutil.rmtree(leftover, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
