import pytest

from tests.cli.running import refusal, result, run

COMMANDS = ["generate", "inspect", "devices", "models", "download", "convert", "bench"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help(command):
    assert f"    {command} " in run("--help").out
    outcome = run(command, "--help")
    assert outcome.status == 0
    assert outcome.out.startswith(f"usage: calotype {command}")


def test_version():
    assert run("--version").out.startswith("Calotype 0.")


def test_mistakes_point_to_help():
    assert "generate" in refusal("genrate")
    assert refusal("generate").endswith("--from. See `calotype generate -h`.")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("generate hills --width 512", "'--width'. Did you mean --size?"),
        ("generate hills --cfg-scale=4", "'--cfg-scale=4'. Did you mean --cfg?"),
        ("generate hills --dryrun", "'--dryrun'. Did you mean --dry-run?"),
        ("generate --prompt hills", "'--prompt'. The prompt takes no flag."),
        ("devices --width 512", "'--width'."),
    ],
)
def test_another_programs_flag_leads_to_ours(arguments, advice):
    command, *rest = arguments.split()
    assert refusal(command, *rest).endswith(f"{advice} See `calotype {command} -h`.")


def test_devices_always_include_the_cpu():
    assert "cpu" in [device["kind"] for device in result("devices")["devices"]]
