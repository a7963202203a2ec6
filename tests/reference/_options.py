"""How the reference scripts begin."""

import argparse


def only_checking(description):
    """Whether --check was given: compare with the stored outputs, and write none."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--check", action="store_true")
    return parser.parse_args().check


def quieten(*libraries):
    for library in libraries:
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
