#!/usr/bin/env python3
"""Sets Calotype up in .venv beside this file, then runs it. Needs nothing but Python.

python run.py                   open the window
python run.py generate "..."    any other arguments go to the calotype command
python run.py test [...]        run the tests; further arguments go to pytest
"""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PINS = "constraints.txt"
LINUX = sys.platform == "linux"

# Distributions' own lavapipe is often too old for Dawn, and lacks the matrix instructions.
LAVAPIPE = ROOT / ".tools" / "lavapipe"
LAVAPIPE_PACKAGE = "mesa-lavapipe=26"
INSTALL_WITH_RATTLER = """
import asyncio, os, sys, rattler
async def install(package, prefix):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
    await rattler.install(records, prefix)
asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash an ordinary shutdown
"""

# What Qt's wheels expect of a Linux system: each library, and its Debian or Ubuntu package.
QT_LIBRARIES = {
    "libdbus-1.so.3": "libdbus-1-3",
    "libEGL.so.1": "libegl1",
    "libfontconfig.so.1": "libfontconfig1",
    "libGL.so.1": "libgl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libxkbcommon.so.0": "libxkbcommon0",
}
X11_LIBRARIES = {
    "libX11-xcb.so.1": "libx11-xcb1",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
}
VULKAN_LOADER = {"libvulkan.so.1": "libvulkan1"}


def set_up(what: str, *command: str | Path) -> None:
    """Runs one step. It talks on stderr, so that stdout holds only what the user asked for."""
    print(f"Setting up {what}...", file=sys.stderr, flush=True)
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode != 0:
        sys.exit(f"Could not set up {what}. Mend what the lines above report, and run this again.")


def pip_install(what: str, *requirements: str) -> None:
    set_up(what, PYTHON, "-m", "pip", "install", "--quiet", "-c", PINS, *requirements)


def install(*extras: str) -> None:
    """Installs the checkout in place. A stamp for each extra makes later calls instant."""
    needs = ((ROOT / name).read_text("utf-8") for name in ("pyproject.toml", PINS))
    wanted = "\n".join([str(ROOT), *needs])
    stamps = [VENV / f"installed-{name}" for name in ("calotype", *extras)]
    if PYTHON.exists() and all(s.exists() and s.read_text("utf-8") == wanted for s in stamps):
        return
    if not (PYTHON.exists() and stamps[0].exists()):
        set_up("a virtual environment", sys.executable, "-m", "venv", "--clear", VENV)
    target = f".[{','.join(extras)}]" if extras else "."
    pip_install("Calotype and the libraries it uses", "--editable", target)
    for stamp in stamps:
        stamp.write_text(wanted, "utf-8")


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def install_system_libraries(libraries: dict[str, str]) -> None:
    """Uses apt where that takes no password, and otherwise names what is missing."""
    missing = {name: package for name, package in libraries.items() if not can_load(name)}
    if not missing:
        return
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    apt = [*sudo, "apt-get", "-qq"]
    available = shutil.which("apt-get") and shutil.which(apt[0])
    if not available or subprocess.run([*apt, "--version"], capture_output=True).returncode != 0:
        sys.exit(
            f"These system libraries are missing: {', '.join(missing)}.\n"
            "Install them and run this again. On Debian or Ubuntu:\n"
            f"    sudo apt-get install {' '.join(missing.values())}"
        )
    set_up("the package lists", *apt, "update")
    set_up("system libraries", *apt, "install", "--no-install-recommends", *missing.values())


def software_vulkan() -> dict[str, str]:
    """Installs conda-forge's lavapipe, and returns the variables that select it."""
    finished = LAVAPIPE / "installed"
    if not finished.exists() or finished.read_text("utf-8") != str(LAVAPIPE):
        shutil.rmtree(LAVAPIPE, ignore_errors=True)
        what = "the software Vulkan driver"
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if conda:
            options = ("--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
            set_up(what, conda, "create", *options, "--prefix", LAVAPIPE, LAVAPIPE_PACKAGE)
        else:
            pip_install("an installer for conda packages", "py-rattler>=0.28,<1")
            set_up(what, PYTHON, "-c", INSTALL_WITH_RATTLER, LAVAPIPE_PACKAGE, LAVAPIPE)
        finished.write_text(str(LAVAPIPE), "utf-8")
    (driver,) = LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json")
    return {"VK_DRIVER_FILES": str(driver), "VK_ICD_FILENAMES": str(driver)}


def test(arguments: list[str]) -> int:
    install("test")
    # Two workers with a thread each: more threads only wait for one another.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    if LINUX:
        install_system_libraries(QT_LIBRARIES | VULKAN_LOADER)
        if "VK_DRIVER_FILES" not in environment:
            environment |= software_vulkan()
    command = [str(PYTHON), "-m", "pytest", "--numprocesses=2", "--dist=worksteal", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


def start(arguments: list[str]) -> int:
    install()
    if LINUX and not arguments:
        on_x11 = "DISPLAY" in os.environ and "WAYLAND_DISPLAY" not in os.environ
        install_system_libraries(QT_LIBRARIES | (X11_LIBRARIES if on_x11 else {}))
    command = [str(PYTHON), "-P", "-m", "calotype_app", *arguments]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl+C reaches Calotype alone
    return subprocess.run(command).returncode


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this is what an older Python gets to say
        sys.exit(f"Calotype needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    return test(arguments[1:]) if arguments[:1] == ["test"] else start(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
