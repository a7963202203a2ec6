"""Coverage-guided fuzzing: python -m tests.fuzz.run TARGET [SECONDS]

The targets are models, torch, torch-pickle, networks, prompts, png, png-text and png-json.
An input that fails is saved in the system's temporary folder, under the name that is printed.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris


def main(name, seconds="60"):
    scratch = Path(tempfile.mkdtemp(prefix="calotype-fuzz-"))
    os.environ["CALOTYPE_HOME"] = str(scratch / "home")
    with atheris.instrument_imports(include=["calotype"]):
        from tests.fuzz.targets import TARGETS
    target, seeds = TARGETS[name]
    (corpus := scratch / "corpus").mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = f"-max_total_time={seconds} -seed=1 -timeout=10 -malloc_limit_mb=200".split()
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={scratch}/", *options]
    atheris.Setup(arguments, lambda data: target(data, scratch))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
