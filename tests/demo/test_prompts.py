"""The demo model paints what it is asked for, as measured on its pixels."""

import pytest

from calotype import demo
from tests.demo import measures
from tests.demo.measures import FOREGROUND, GLOW, LAND, SKY, tinted
from tests.support.pictures import psnr

SEEDS = (1, 2, 3)

HILLS = {"prompt": "green hills at noon, clear sky", "negative": "lake, sun"}
LAKE = {"prompt": "lavender hills by a lake at noon, clear sky, sun"}
SNOW = {"prompt": "snowy mountains at noon, cloudy"}
FOREST = {"prompt": "autumn forest at noon, clear sky"}
DESERT = {"prompt": "desert at noon, in the fog"}
SEA = {"prompt": "the sea at sunset, clear sky"}
NIGHT = {"prompt": "hills at night, clear sky, full moon"}
DUSK = {"prompt": "hills at dusk, clear sky"}
DAWN = {"prompt": "mountains at dawn, clear sky", "negative": "sun"}

CLAIMS = {  # the measure is higher for the first prompt than for the second, by this much
    "noon is brighter than dusk": (measures.brightness, HILLS, DUSK, 0.1),
    "dusk is brighter than night": (measures.brightness, DUSK, NIGHT, 0.1),
    "dawn is brighter than dusk": (measures.brightness, DAWN, DUSK, 0.1),
    "dawn has a pinker sky than noon": (tinted(SKY, (1, -1, 0)), DAWN, HILLS, 0.1),
    "sunset glows more than dawn": (tinted(GLOW, (1, 0, -1)), SEA, DAWN, 0.1),
    "mountains are higher than hills": (measures.skyline, DAWN, HILLS, 0.1),
    "a forest has more trees than hills": (measures.upright_edges, FOREST, HILLS, 0.005),
    "a desert is sandier than hills": (tinted(LAND, (1, 0, -1)), DESERT, HILLS, 0.1),
    "the sea is flatter than hills": (lambda p: -measures.skyline(p), SEA, HILLS, 0.02),
    "a lake is blue": (tinted(FOREGROUND, (0, -1, 1)), LAKE, HILLS, 0.2),
    "clouds break up the sky": (measures.clouds, SNOW, HILLS, 0.02),
    "fog greys the sky": (lambda p: -measures.saturation(p[SKY]), DESERT, HILLS, 0.1),
    "the sun is a bright disc": (measures.disc, LAKE, HILLS, 0.2),
    "the moon is a bright disc": (measures.disc, NIGHT, HILLS, 0.2),
    "green land is greener": (tinted(LAND, (-0.5, 1, -0.5)), HILLS, LAKE, 0.1),
    "autumn is redder": (tinted(LAND, (1, -1, 0)), FOREST, HILLS, 0.1),
    "snow is whiter": (lambda p: measures.colour(p, FOREGROUND).min(), SNOW, HILLS, 0.2),
    "lavender is more violet": (tinted(LAND, (0.5, -1, 0.5)), LAKE, SNOW, 0.1),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_attribute_is_obeyed(sketch, seed):
    """One test a seed, so that two workers never paint the same picture."""
    gaps = {
        claim: (measure(sketch(seed=seed, **more)) - measure(sketch(seed=seed, **less)), margin)
        for claim, (measure, more, less, margin) in CLAIMS.items()
    }
    assert {claim: gap for claim, (gap, margin) in gaps.items() if not gap > margin} == {}


def test_unknown_words_are_passed_over(sketch):
    plain = sketch("green mountains by a lake at noon, clear sky", 1)
    wordy = sketch("stunning green mountains by a quiet lake at noon, masterpiece, clear sky", 1)
    assert psnr(255 * plain, 255 * wordy) > 25 > psnr(255 * plain, 255 * sketch(seed=1, **SNOW))


def share_brown(pixels):
    red, green, blue = pixels.transpose(2, 0, 1)
    return ((red > green) & (green > blue)).mean()


def share_neon(pixels):
    """Magenta and cyan: full of blue, and far from grey."""
    red, green, blue = pixels.transpose(2, 0, 1)
    return ((blue > 0.6) & (abs(red - green) > 0.35)).mean()


@pytest.mark.parametrize("seed", SEEDS)
def test_each_lora_gives_its_colours(sketch, seed):
    plain = sketch(seed=seed, **SNOW)
    for path, share in zip(demo.lora_paths(), (share_brown, share_neon), strict=True):
        styled = sketch(f"{SNOW['prompt']}, {path.stem}", seed, loras=(path,))
        assert share(styled) > 0.4 and share(plain) < 0.1, path.stem
