"""A Debian 13 tree, for programs newer than the host's. It takes root, as debootstrap does."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
#: Where the rigs keep what they download and build.
TOOLS = Path(os.environ.get("CALOTYPE_RIGS", ROOT / ".tools")).absolute()
TREE = TOOLS / "debian"
LIBRARIES = TREE / "usr/lib/x86_64-linux-gnu"

_SUITE, _MIRROR = "trixie", "http://deb.debian.org/debian"
_SOURCES = f"""Types: deb deb-src
URIs: {_MIRROR}
Suites: {_SUITE} {_SUITE}-backports
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
"""
# The mounts live in a namespace of their own, so none outlasts the command.
_ENTER = """
tree=$1; shift
while [ "$1" != -- ]; do mkdir -p "$tree$1" && mount --rbind "$1" "$tree$1" || exit; shift; done
shift; exec chroot "$tree" "$@"
"""


def install(*packages: str, backports: bool = False) -> None:
    """Makes the tree if there is none, and installs whichever of the packages it lacks."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(TOOLS / "debian.lock"):
        _make_tree()
        if missing := [name for name in packages if not (TREE / "usr/share/doc" / name).exists()]:
            suite = ["--target-release", f"{_SUITE}-backports"] if backports else []
            _apt("install", "--no-install-recommends", *suite, *missing)


def inside(command: Sequence[str | Path], shared: Sequence[Path] = ()) -> list[str]:
    """The command line that runs `command` in the tree, which sees `shared` at their own paths."""
    if os.geteuid() != 0:
        sys.exit("This rig needs root, for debootstrap and chroot.")
    folders = ["/dev", "/proc", "/sys", *shared]
    words = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", TREE, *folders, "--", *command]
    return list(map(str, words))


def _make_tree() -> None:
    finished = TREE / "finished"
    if finished.exists():
        return
    if not shutil.which("debootstrap"):
        subprocess.run(["apt-get", "-qq", "install", "debootstrap"], check=True)
    shutil.rmtree(TREE, ignore_errors=True)
    command = ["unshare", "--mount", "debootstrap", "--variant=minbase", _SUITE, TREE, _MIRROR]
    subprocess.run(command, check=True, stdout=sys.stderr)
    (TREE / "etc/apt/sources.list").unlink()
    (TREE / "etc/apt/sources.list.d/debian.sources").write_text(_SOURCES)
    # The tree reaches the mirror as the host does.
    shutil.copy("/etc/hosts", TREE / "etc")
    settings = subprocess.run(["apt-config", "dump", "Acquire"], capture_output=True, text=True)
    wanted = [line for line in settings.stdout.splitlines() if "Proxy" in line or "Check-" in line]
    (TREE / "etc/apt/apt.conf.d/host").write_text("\n".join([*wanted, ""]))
    _apt("update")
    finished.touch()


def _apt(*arguments: str) -> None:
    command = inside(["apt-get", "-qq", "-o", "Dpkg::Options::=--force-unsafe-io", *arguments])
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
