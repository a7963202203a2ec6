"""The command line, called in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from calotype.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return Outcome(status, out.getvalue(), err.getvalue())


def result(*arguments):
    """The one JSON object that a command prints."""
    outcome = run(*arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def refusal(*arguments):
    """The one line that a command is refused with."""
    outcome = run(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    (message,) = outcome.err.splitlines()
    return message
