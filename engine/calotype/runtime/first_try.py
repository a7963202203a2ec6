"""Checks and tunes a GPU path in a throwaway process, since a driver can crash or hang in that."""

import atexit
import faulthandler
import logging
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from calotype.compiler.executor import DeviceLost, OutOfMemory
from calotype.errors import DeviceError
from calotype.gpu import tuning
from calotype.gpu.adapters import adapters
from calotype.gpu.device import shared_device
from calotype.gpu.executor import GpuExecutor
from calotype.runtime import crashes
from calotype.runtime.paths import GpuPath
from calotype.runtime.records import GpuRecord
from calotype.runtime.self_test import self_test
from calotype.system.tasks import check_cancelled

#: packaging/bundle/entry.py knows this too.
BUNDLE_FLAG = "--first-try"
_SCRIPT = "import sys; from calotype.runtime.first_try import main; main(*sys.argv[1:])"
_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.05
_RESETS = 3  # before a path is given up
_KILLED = (-2, -9, -15)  # by the user, or for lack of RAM
_NO_ERROR_DIALOGUES = 0x0003

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcome:
    record: GpuRecord | None = None
    obstacle: str = ""  # which says nothing about the path, and so is not remembered


_CODING = TypeAdapter(_Outcome)


def first_try(path: GpuPath) -> GpuRecord:
    """Raises DeviceError if it could not be tried for now."""
    _log.info("Trying the %s on %s", path, path.adapter)
    outcome = _in_another_process(path)
    if outcome is None:
        _log.warning("No throwaway process could be started.")
        with crashes.watching(path.subject, path.adapter.name):
            outcome = _examined(path)
    if outcome.record is None:
        raise DeviceError(outcome.obstacle)
    record = outcome.record
    _log.info("%s: %s", path, " ".join([record.failure or "Passed.", *record.remarks]))
    return record


def main(folder: str, library: str, key: str) -> None:
    """The throwaway process. It talks through files, since a windowed program has no streams."""
    place = Path(folder)
    with (place / "trace").open("w") as trace:
        faulthandler.enable(trace, all_threads=False)
        faulthandler.dump_traceback_later(_PATIENCE_SECONDS, file=trace, exit=True)
        _crash_quietly()
        choices = (
            GpuPath(gpu, each) for gpu in adapters(library) for each in ("matrix", "portable")
        )
        path = next((each for each in choices if each.subject.key == key), None)
        outcome = _examined(path) if path else _Outcome(obstacle="the driver no longer lists it.")
        (place / "outcome").write_bytes(_CODING.dump_json(outcome))
        os._exit(0)  # some drivers crash on the way out


def _crash_quietly() -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(_NO_ERROR_DIALOGUES)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _examined(path: GpuPath) -> _Outcome:
    failure = f"the driver reset {_RESETS} times in their first try."
    for _ in range(_RESETS):
        try:
            device = shared_device(path.adapter, matrix=path.kernels == "matrix")
        except DeviceError as error:  # as when another program has the card to itself
            return _Outcome(obstacle=str(error))
        try:
            measured = tuning.Tuner(device).measure()
            remarks = self_test(GpuExecutor(device, measured))
        except DeviceLost:
            continue
        except OutOfMemory as error:
            return _Outcome(obstacle=f"{error} Close other programs.")
        except DeviceError as error:
            failure = f"they failed the self-test ({str(error).rstrip('.')})."
            break
        pins = device.maps_host_memory or "host-mapped-pointer" not in device.features
        return _Outcome(GpuRecord(path.subject, tuning.encoded(measured), remarks, pins))
    return _Outcome(GpuRecord(path.subject, failure=failure))


def _in_another_process(path: GpuPath) -> _Outcome | None:
    """None if no such process can be started."""
    command = _command()
    if command is None:
        return None
    with suppress(OSError), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        place = Path(folder)
        status = _run([*command, folder, path.adapter.library, path.subject.key], place / "output")
        with suppress(OSError, ValueError):
            return _CODING.validate_json((place / "outcome").read_bytes())
        output = (place / "output").read_text("utf-8", errors="replace")
        _log.warning("The first try ended with status %d.\n%s", status, output[-4000:])
        if status in _KILLED:
            return _Outcome(obstacle="their first try was killed, perhaps for lack of RAM.")
        trace = (place / "trace").read_text("utf-8", errors="replace")  # absent if it never began
        _log.warning("%s", trace[:4000])
        return _Outcome(GpuRecord(path.subject, failure=_cause(status, trace)))
    return None


def _cause(status: int, trace: str) -> str:
    if trace.startswith("Timeout"):
        return f"their first try did not end in {_PATIENCE_SECONDS // 60} minutes."
    named = signal.strsignal(-status) if status < 0 else None
    return f"their first try crashed ({named.lower() if named else f'status {status:#x}'})."


def _command() -> list[str] | None:
    """None inside another's frozen program, or one that embeds Python."""
    program = Path(sys.executable or "").name.lower()
    if getattr(sys, "frozen", False):
        return [sys.executable, BUNDLE_FLAG] if program.startswith("calotype") else None
    return [sys.executable, "-P", "-c", _SCRIPT] if program.startswith("python") else None


def _run(command: list[str], output: Path) -> int:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYINSTALLER_RESET_ENVIRONMENT": "1",
    }
    with output.open("wb") as file:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,  # Ctrl+C is for this process, which then ends that one
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    atexit.register(process.kill)
    try:
        while True:
            check_cancelled()
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
    finally:
        atexit.unregister(process.kill)
        process.kill()
        process.wait()
