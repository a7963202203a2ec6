from functools import cache

import pytest

from calotype import Engine
from tests.support.pictures import picture


@pytest.fixture(scope="session")
def sketch():
    """A quick picture from 0 to 1: four steps, and guidance only if there is a negative prompt."""

    @cache
    def sketch(prompt, seed, negative="", **fields):
        quick = {"steps": 4, "sampler": "euler", "schedule": "normal", "cfg": 3 if negative else 1}
        job = {"prompt": prompt, "negative": negative, "seed": seed, "device": "cpu"}
        return picture(engine, **quick | job | fields) / 255

    with Engine() as engine:
        yield sketch
