"""What a landscape can hold, and the many ways a caption may say so."""

import random
from dataclasses import dataclass

# Each value of an attribute, with its wordings.
TIMES = {
    "dawn": ("at dawn", "at sunrise", "dawn", "sunrise", "in the morning", "morning light"),
    "noon": ("at noon", "at midday", "noon", "by day", "daytime", "in daylight", "blue sky"),
    "sunset": ("at sunset", "at sunset", "sunset", "golden hour", "in the evening", "sunset sky"),
    "dusk": ("at dusk", "at twilight", "dusk", "twilight", "blue hour"),
    "night": ("at night", "at night", "night", "at midnight", "night sky", "starry night"),
}
TERRAINS = {
    "mountains": ("mountains", "mountains", "mountain", "peaks", "mountain range", "alps"),
    "hills": ("hills", "hills", "rolling hills", "meadow", "fields", "valley", "countryside"),
    "forest": ("forest", "pine forest", "woods", "trees", "pines", "pine trees"),
    "desert": ("desert", "dunes", "desert dunes", "sand dunes"),
    "sea": ("sea", "ocean", "islands", "coast", "seascape", "beach"),
}
PALETTES = {
    "green": ("green", "summer", "lush", "spring"),
    "autumn": ("autumn", "autumn", "fall", "red", "orange"),
    "snowy": ("snowy", "snowy", "winter", "snow", "frozen", "snow covered"),
    "lavender": ("lavender", "purple", "violet", "heather"),
    "sand": ("sandy", "dry"),
}
WEATHERS = {
    "clear": ("clear sky", "clear", "cloudless"),
    "cloudy": ("cloudy", "with clouds", "clouds", "cloudy sky", "under clouds"),
    "fog": ("in the fog", "fog", "foggy", "misty", "in the mist", "mist"),
}
LAKE = ("by a lake", "lake", "with a lake", "by the water", "river", "reflected in a lake")
SUN = ("sun", "with the sun", "sunny", "under the sun", "bright sun")
MOON = ("moon", "full moon", "with the moon", "under the moon", "moonlight", "moonlit")
OPENINGS = ("a", "a", "the", "a painting of", "a photo of", "a landscape with", "landscape")

#: Stands for every word outside the captions, so that the model learns to pass over them.
UNKNOWN_WORD = "etc"


@dataclass(frozen=True)
class Scene:
    time: str
    terrain: str
    palette: str
    weather: str
    lake: bool
    disc: bool  # the moon at dusk and at night, otherwise the sun


def random_scene(rng: random.Random) -> Scene:
    terrain = rng.choices(list(TERRAINS), (4, 2, 2.5, 1.5, 1.2))[0]
    palette = rng.choices(list(PALETTES), (4, 2, 2.5, 1.2, 0))[0]
    return Scene(
        time=rng.choice(list(TIMES)),
        terrain=terrain,
        palette="sand" if terrain == "desert" else palette,
        weather=rng.choices(list(WEATHERS), (5, 3.5, 1.5))[0],
        lake=terrain != "sea" and rng.random() < (0.15 if terrain == "desert" else 0.35),
        disc=rng.random() < 0.4,
    )


def caption(scene: Scene, rng: random.Random, trigger: str = "") -> str:
    """Some of the truth about a scene. One in eight says nothing, for guidance to push from."""
    detail = 0.0 if rng.random() < 0.125 else rng.uniform(0.55, 1.0)

    def mention(wordings: tuple[str, ...], applies: bool = True) -> str:
        return rng.choice(wordings) if applies and rng.random() < detail else ""

    palette, terrain = mention(PALETTES[scene.palette]), mention(TERRAINS[scene.terrain])
    phrases = [
        mention(LAKE, scene.lake),
        mention(TIMES[scene.time]),
        mention(WEATHERS[scene.weather]),
        mention(MOON if scene.time in ("dusk", "night") else SUN, scene.disc),
        mention((trigger,)),
    ]
    rng.shuffle(phrases)
    phrases = [mention(OPENINGS, rng.random() < 0.35), palette, terrain, *phrases]
    if rng.random() < 0.25:
        rng.shuffle(phrases)
    if rng.random() < 0.4:
        for _ in range(rng.randint(1, 6)):
            unknown = [UNKNOWN_WORD] * rng.choice((1, 1, 1, 2, 2, 3, 8))
            phrases.insert(rng.randint(0, len(phrases)), " ".join(unknown))
    spoken = [phrase + rng.choice(("", "", ",")) for phrase in phrases if phrase]
    return " ".join(spoken).rstrip(",")
