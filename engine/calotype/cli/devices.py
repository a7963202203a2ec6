"""List the GPUs and run the kernel self-test on each, in a report fit for a bug tracker."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from calotype.cli.terminal import show, show_json
from calotype.runtime import doctor, list_devices, try_gpus_again


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="only list them, as JSON")
    parser.add_argument(
        "--retry", action="store_true", help="first forget which GPU paths have crashed or failed"
    )


def run(args: Namespace) -> int:
    if args.retry:
        try_gpus_again()
    if args.json:
        show_json({"devices": [asdict(device) for device in list_devices()]})
    else:
        show(doctor.report())
    return 0
