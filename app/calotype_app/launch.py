"""The `calotype` command: the window without arguments, the command line with them."""

import sys


def main() -> int:
    # Imported late, so that the command line runs where Qt's system libraries are missing.
    if sys.argv[1:]:
        from calotype.cli import main as run_command_line

        return run_command_line()

    from calotype_app.application import run_window

    return run_window()
