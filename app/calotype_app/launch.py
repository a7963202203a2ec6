"""The `calotype` command: the window, with any files to open, or else the command line."""

import gc
import os
import sys
from pathlib import Path


def main() -> int:
    # Imported late, so that the command line runs where Qt's system libraries are missing.
    arguments = sys.argv[1:]
    if arguments:
        from calotype import cli

        if arguments[0] in cli.COMMANDS or not _names_a_file(arguments[0]):
            return cli.main()
        for absent in (each for each in arguments if not os.path.lexists(each)):
            print(f"calotype: {absent} does not exist.", file=sys.stderr)
            return 2

    gc.disable()  # until the window is built: that makes no garbage, and is a tenth quicker so
    from calotype_app.application import run_window

    return run_window(list(map(Path, arguments)))


def _names_a_file(argument: str) -> bool:
    """As opposed to an option or a mistyped command."""
    is_like_one = " " not in argument and bool(Path(argument).suffix)
    return not argument.startswith("-") and (is_like_one or os.path.lexists(argument))
