"""run.py, with its installers replaced by a list of what it would have run."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about Linux libraries")

LIBRARIES = {"libc.so.6": "libc6", "libabsent.so.1": "libabsent1"}


@pytest.fixture
def script(tmp_path):
    spec = importlib.util.spec_from_file_location("run", Path(__file__).parents[2] / "run.py")
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    script.ROOT, script.VENV = tmp_path, tmp_path / ".venv"
    script.PYTHON = script.VENV / "python"
    (tmp_path / "pyproject.toml").write_text("first")
    (tmp_path / "constraints.txt").touch()
    script.commands = []

    def set_up(what, *command):
        script.commands.append(command)
        script.VENV.mkdir(exist_ok=True)
        script.PYTHON.touch()

    script.set_up = set_up
    return script


def test_installs_again_only_for_a_new_extra_or_new_requirements(script):
    for extras in ((), (), ("test",), ("test",), ()):
        script.install(*extras)
    (script.ROOT / "pyproject.toml").write_text("second")
    script.install()
    assert [command[-1] for command in script.commands] == [script.VENV, ".", ".[test]", "."]


def fake_program(folder, name, status):
    (folder / name).write_text(f"#!/bin/sh\nexit {status}\n")
    (folder / name).chmod(0o755)


@linux_only
@pytest.mark.parametrize("programs", [{}, {"apt-get": 0}, {"apt-get": 0, "sudo": 1}])
def test_names_the_packages_that_it_may_not_install(script, programs, tmp_path, monkeypatch):
    for name, status in programs.items():
        fake_program(tmp_path, name, status)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(SystemExit, match=r"(?s)libabsent\.so\.1.*apt-get install libabsent1$"):
        script.install_system_libraries(LIBRARIES)
    assert script.commands == []


@linux_only
def test_installs_only_the_missing_packages(script, tmp_path, monkeypatch):
    fake_program(tmp_path, "apt-get", 0)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    script.install_system_libraries(LIBRARIES)
    assert script.commands[-1][-3:] == ("install", "--no-install-recommends", "libabsent1")
