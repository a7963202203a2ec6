"""List the GPUs and run the kernel self-test on each, in a report fit for a bug tracker."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from calotype.cli.terminal import show, show_json
from calotype.runtime import doctor, list_devices


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="only list them, as JSON")


def run(args: Namespace) -> int:
    if args.json:
        show_json({"devices": [asdict(device) for device in list_devices()]})
    else:
        show(doctor.report())
    return 0
