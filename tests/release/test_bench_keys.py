"""The JSON of `calotype bench`, on a small model in place of SD1.5."""

import json
from pathlib import Path

from tests.cli.test_bench import small_subject  # noqa: F401
from tests.release import commands


def test_every_key_of_the_release_is_there():
    recorded = json.loads((Path(__file__).with_name("files") / "json-keys.json").read_bytes())
    found = commands.keys_of(json.loads(commands.run(commands.BENCH)[1]))
    assert {key.replace("SD1.5", "Small") for key in recorded[commands.BENCH]} - found == set()
