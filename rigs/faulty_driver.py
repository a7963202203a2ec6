"""Runs jobs on a driver that resets, refuses to open or to pin RAM, or crashes in its compiler.

    python -m rigs.faulty_driver [SCENARIO...]

It wraps lavapipe, and needs a C compiler. Each scenario of `rigs.faults` runs in a process of its
own, which must end with status 0. `leaks` takes minutes, and runs only when it is named.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rigs.debian import ROOT
from rigs.faults import SCENARIOS

_PATIENCE_SECONDS = 2400


def build(folder: Path) -> dict[str, str]:
    """The variables that select the driver."""
    setup = runpy.run_path(str(ROOT / "run.py"))
    setup["install_system_libraries"]({"libvulkan.so": "libvulkan-dev"})
    real = os.environ.get("VK_DRIVER_FILES") or setup["software_vulkan"]()["VK_DRIVER_FILES"]
    manifest = json.loads(Path(real).read_bytes())
    library, selector = folder / "faulty_driver.so", folder / "faulty_driver.json"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", source, "-o", library], check=True)
    variables = {"FAULTY_REAL_DRIVER": manifest["ICD"]["library_path"]}
    manifest["ICD"]["library_path"] = variables["FAULTY_LIBRARY"] = str(library)
    selector.write_text(json.dumps(manifest))
    return variables | {"VK_DRIVER_FILES": str(selector), "VK_ICD_FILENAMES": str(selector)}


def run(name: str, variables: dict[str, str]) -> bool:
    started = time.perf_counter()
    command = [sys.executable, "-X", "faulthandler", "-m", "rigs.faults", name]
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=_PATIENCE_SECONDS,
    )
    outcome = f"FAILED with status {done.returncode}\n{done.stderr}" if done.returncode else ""
    seconds = time.perf_counter() - started
    print(f"{name} ({seconds:.0f} s): {done.stdout.strip()} {outcome}", flush=True)
    return done.returncode == 0


def main(names: list[str]) -> None:
    if unknown := set(names) - SCENARIOS.keys():
        sys.exit(f"No scenario {', '.join(unknown)}. There are {', '.join(SCENARIOS)}.")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        variables = build(Path(folder)) | {
            "QT_QPA_PLATFORM": "offscreen",
            "CALOTYPE_CHECK_BOUNDS": "1",
        }
        outcomes = [
            pool.submit(run, name, variables | {"CALOTYPE_HOME": str(Path(folder, name))})
            for name in names or [name for name in SCENARIOS if name != "leaks"]
        ]
    sys.exit(not all(outcome.result() for outcome in outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
