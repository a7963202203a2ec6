"""Paints scenes in batches, back to front: sky, ranges of land, trees, water.

Coordinates run from 0 to 1, with y downwards. Tensors are [scene, colour, y, x], and any of
these may have length one.
"""

import math
from collections.abc import Callable, Sequence

import torch
from scenes import Scene
from torch import Tensor, lerp
from torch.nn import functional

SIZE = 256
RANGES = 4

LIGHTS = {  # zenith, middle sky, horizon, sun or moon, cloud, light on land, shade on land
    "dawn": ("6f9bd1", "e9bfd0", "ffe9c0", "fffbe8", "fff0e6", "ffe3d0", "8a8cc0"),
    "noon": ("2a7fd8", "74bcf0", "d8f0fa", "fffef0", "ffffff", "fffdf2", "86a2cc"),
    "sunset": ("54397e", "ee6a5e", "ffc45e", "fff3c0", "ffb184", "ffab7c", "5c4078"),
    "dusk": ("171f58", "54489a", "e088a4", "fff2e0", "b87cb0", "9c80b8", "34346c"),
    "night": ("040920", "0d2048", "27537f", "f0f5ff", "45608c", "4f6fa5", "131f42"),
}
GROUNDS = {  # land, rock, trees
    "green": ("6fb04a", "8d96a0", "1d5c45"),
    "autumn": ("dd8a30", "a8806c", "a3361f"),
    "snowy": ("f2f7ff", "77839e", "2f5662"),
    "lavender": ("a578d8", "9188b0", "472e7c"),
    "sand": ("f9b468", "f0b070", "7c6a34"),
}
LANDFORMS = {  # for each range from far to near, the height of its mounds; then their half-width
    "mountains": ((0.42, 0.27, 0.11, 0.08), (0.42, 0.36, 0.45, 0.6)),
    "hills": ((0.15, 0.15, 0.15, 0.14), (0.42, 0.5, 0.6, 0.7)),
    "forest": ((0.17, 0.12, 0.09, 0.05), (0.5, 0.55, 0.6, 0.7)),
    "desert": ((0.12, 0.15, 0.18, 0.2), (0.36, 0.45, 0.6, 0.75)),
    "sea": ((0.09, 0.06, 0.0, 0.0), (0.2, 0.14, 0.1, 0.1)),
}


def _channels(colours: Sequence[str]) -> list[list[float]]:
    return [[value / 255 for value in bytes.fromhex(colour)] for colour in colours]


def ramp(value: Tensor, start: float | Tensor, end: float | Tensor) -> Tensor:
    """0 at start, 1 at end, and smooth between."""
    t = ((value - start) / (end - start)).clamp(0, 1)
    return t * t * (3 - 2 * t)


def inside(distance: Tensor) -> Tensor:
    """Antialiased cover of the shape within which distance is positive."""
    return (distance * SIZE / 1.5 + 0.5).clamp(0, 1)


class Painter:
    """`ridges`, [scene, 1, 1, x], give the farthest range an outline of any shape."""

    def __init__(self, scenes: Sequence[Scene], ridges: Tensor | None = None) -> None:
        self.scenes, self.ridges = scenes, ridges
        self.x = ((torch.arange(SIZE) + 0.5) / SIZE).view(1, 1, 1, SIZE)
        self.y = self.x.transpose(2, 3)
        self.zenith, self.middle, self.horizon, self.disc, self.cloud, self.light, self.shade = (
            self.colours(lambda scene: LIGHTS[scene.time])
        )
        self.land, self.rock, self.foliage = self.colours(lambda scene: GROUNDS[scene.palette])
        self.fog = self.each(lambda scene: scene.weather == "fog")
        self.sea = self.each(lambda scene: scene.terrain == "sea")
        self.water = self.sea + self.each(lambda scene: scene.lake)
        self.shore = self.uniform(0.62, 0.7)
        self.skyline = lerp(torch.ones_like(self.x), self.shore, self.water)  # once painted
        self.sun_x = self.uniform(0.2, 0.8)
        grey = self.horizon.mean(1, keepdim=True)
        self.haze = lerp(lerp(self.horizon, self.middle, 0.35), grey, 0.55 * self.fog)

    def each(self, value: Callable[[Scene], float]) -> Tensor:
        return torch.tensor([float(value(scene)) for scene in self.scenes]).view(-1, 1, 1, 1)

    def colours(self, row: Callable[[Scene], Sequence[str]]) -> tuple[Tensor, ...]:
        table = torch.tensor([_channels(row(scene)) for scene in self.scenes])
        tint = 1 + 0.02 * torch.randn(len(self.scenes), 1, 3)
        return (table * tint).clamp(0, 1)[..., None, None].unbind(1)

    def uniform(self, low: float, high: float, columns: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(len(self.scenes), 1, 1, columns)

    def noise(self, rows: int, columns: int, mode: str = "bicubic") -> Tensor:
        """Values around -1 to 1 on a lattice, interpolated to the picture's size."""
        lattice = torch.rand(len(self.scenes), 1, rows, columns) * 2 - 1
        size = (SIZE if rows > 1 else 1, SIZE if columns > 1 else 1)
        return functional.interpolate(lattice, size, mode=mode, align_corners=True)

    def paint(self) -> Tensor:
        picture = self.sky()
        for index in range(RANGES):
            picture = self.range(picture, index)
        return self.flood(picture).clamp(0, 1)

    def sky(self) -> Tensor:
        sky = lerp(self.zenith, self.middle, ramp(self.y, -0.12, 0.36))
        sky = lerp(sky, self.horizon, ramp(self.y, 0.22, 0.6))
        night = self.each(lambda scene: scene.time == "night" and scene.weather != "fog")
        for _ in range(14):
            across = torch.exp(-(((self.x - self.uniform(0, 1)) * SIZE / 1.5) ** 2))
            down = torch.exp(-(((self.y - self.uniform(0, 0.4)) * SIZE / 1.5) ** 2))
            sky = sky + across * (down * night * self.uniform(0.35, 0.8))
        sky = lerp(sky, self.haze, self.fog * (0.4 + 0.55 * ramp(self.y, 0, 0.5)))

        low = self.each(lambda s: s.time in ("dawn", "sunset") and s.terrain != "mountains")
        sun_y = self.uniform(0.12, 0.2) + low * self.uniform(0.14, 0.22) + 0.1 * low * self.sea
        distance = torch.hypot(self.x - self.sun_x, self.y - sun_y)
        radius = self.uniform(0.05, 0.065) + 0.015 * low
        shown = self.each(lambda scene: scene.disc)
        glow = 0.5 * torch.exp(-(distance - radius).clamp(min=0) / 0.085)
        sky = lerp(sky, lerp(self.disc, self.horizon, 0.3), shown * glow)

        density = self.noise(9, 4) + 0.45 * self.noise(19, 9) + 0.2 * self.noise(36, 22)
        cover = ramp(density, 0.0, 0.55) * ramp(self.y, 0.56, 0.36)
        underside = ramp(density.roll(4, 2) - density, -0.2, 0.7) * ramp(self.y, 0.01, 0.06)
        cloud = lerp(self.cloud, lerp(self.middle, self.shade, 0.3), 0.5 * underside)
        sky = lerp(sky, cloud, 0.92 * cover * self.each(lambda s: s.weather == "cloudy"))
        return lerp(sky, self.disc, shown * inside(radius - distance) * (1 - 0.3 * self.fog))

    def range(self, picture: Tensor, index: int) -> Tensor:
        """One range of mounds with its trees; the nearer, the darker and the less hazy."""
        near = index / (RANGES - 1)
        dry_foot = self.uniform(0.62, 0.66) + 0.38 * near
        foot = lerp(dry_foot, self.shore - 0.03 * (1 - near) * (1 - self.sea), self.water)
        tallest = self.each(lambda scene: LANDFORMS[scene.terrain][0][index])
        tallest = tallest * (1 - 0.7 * near * self.water)
        reach = self.each(lambda scene: LANDFORMS[scene.terrain][1][index])
        rocky = self.each(lambda scene: scene.terrain == "mountains" and index < 2)
        dune = self.each(lambda scene: scene.terrain == "desert")
        snowy = self.each(lambda scene: scene.palette == "snowy")
        wooded = self.each(lambda scene: scene.terrain == "forest")

        ground = lerp(self.land, self.foliage, (0.45 * near + 0.3 * wooded) * (1 - snowy - dune))
        distant = lerp(0.5 - 0.25 * rocky - 0.2 * dune, torch.tensor(0.68), self.fog)
        distant = distant * (1 - near) ** 1.3 + 0.12 * self.fog
        mist = ramp(self.y, foot - 0.75 * tallest - 0.02, foot + 0.03) * (1 - near)
        mist = mist * (0.45 + 0.5 * self.fog) * (1 - 0.6 * dune) * (1 - 0.4 * self.water)
        veil = 1 - (1 - distant) * (1 - mist)
        air = lerp(
            self.haze, lerp(self.middle, self.zenith, 0.4), 0.5 * (1 - mist) * (1 - self.fog)
        )

        skyline = torch.ones_like(self.x)
        first = self.uniform(0, 1)
        for mound in range(3):
            centre = (first + mound / 3) % 1 * 1.2 - 0.1 + self.uniform(-0.07, 0.07)
            height = tallest * self.uniform(0.6, 1.05)
            across = (self.x - centre) / (reach * self.uniform(0.85, 1.2))
            pointed = lerp(across.abs(), 1 - torch.exp(-1.9 * (across**2 + 0.002) ** 0.65), dune)
            fall = lerp(1 - torch.exp(-2.2 * across**2), pointed, rocky + dune)
            crags = 0.02 * self.noise(1, 14, "bilinear") + 0.007 * self.noise(1, 37, "bilinear")
            edge = foot - height * (1 - fall.clamp(max=1.1)) + rocky * crags
            peak = foot - height
            if index == 0 and self.ridges is not None:
                edge = torch.maximum(edge, self.ridges) if mound else self.ridges
                peak = edge.amin(3, keepdim=True)
            below = self.y - peak

            zigzag = 0.035 * self.noise(22, 1, "bilinear") * ramp(below, 0, 0.08)
            sweep = 0.1 * torch.sin(below * self.uniform(14, 24)) * self.uniform(-1, 1).sign()
            crest = centre + rocky * zigzag + dune * sweep + below * self.uniform(-0.35, 0.35)
            sunward = (self.x - crest) * (self.sun_x - 0.5).sign()
            soft = 0.35 + 0.65 * ramp(sunward - 1.5 * (self.y - edge), -0.45, 0.15)
            lit = lerp(soft, 0.12 + 0.88 * inside(sunward / (1 + dune)), rocky + dune)

            snowline = height * (0.24 + 0.4 * snowy) + 0.035 * self.noise(1, 26, "bilinear")
            cap = inside(snowline - below) * rocky * (snowy + (index == 0)).clamp(max=1)
            slope = lerp(self.rock, ground, 0.25 + 0.6 * ramp(below, 0.02, 0.25) * (1 - snowy))
            surface = lerp(lerp(ground, slope, rocky), torch.tensor(0.98), cap)
            light = lerp(self.shade, self.light, lit + 0.2 * dune * (1 - lit))
            whiteness = ramp(surface.amin(1, keepdim=True), 0.6, 0.9)  # snow stays pale at sunset
            light = lerp(light, light.amax(1, keepdim=True) ** 0.8, 0.5 * whiteness)
            colour = lerp(surface * light, air, veil)
            picture = lerp(picture, colour, inside(self.y - edge))
            skyline = torch.minimum(skyline, edge)
        self.skyline = torch.minimum(self.skyline, skyline)

        sparse = {"mountains": 0.4 * (index > 1), "hills": 0.14 * (index > 1), "forest": 0.92}
        density = self.each(lambda scene: sparse.get(scene.terrain, 0))
        height = (0.065 + 0.2 * near**1.6) * (0.7 + 0.3 * wooded) * (1 - 0.3 * near * self.water)
        for brightness in (0.65, 0.3):
            foliage = self.foliage * lerp(self.shade, self.light, brightness)
            cover = self.pines(skyline, height, density, count=round(17 - 11 * near))
            picture = lerp(picture, lerp(foliage, air, 0.9 * veil), cover)
        return picture

    def pines(self, skyline: Tensor, height: Tensor, density: Tensor, count: int) -> Tensor:
        """The cover of a row of trees, one or none in each of `count` columns."""
        shift = self.uniform(0, 1)
        column = (self.x * count + shift).long()
        centre = column + 0.5 - shift + self.uniform(-0.12, 0.12, count + 2).gather(3, column)
        centre = centre / count
        root = skyline.gather(3, (centre * SIZE).long().clamp(0, SIZE - 1)) + 0.15 * height
        height = height * self.uniform(0.65, 1.15, count + 2).gather(3, column)
        down = (self.y - root) / height + 1
        tiers = 1 - (0.4 * ramp(height, 0.07, 0.15)) * (1 - (down * 4) % 1)
        boughs = down * tiers * (0.27 * height).clamp(max=0.42 / count)
        width = torch.where(down < 1, boughs, 0.03 * height)
        planted = self.uniform(0, 1, count + 2).gather(3, column) < density
        return inside(width - (self.x - centre).abs()) * (planted & (down < 1.1))

    def flood(self, picture: Tensor) -> Tensor:
        """Mirrors all that stands above the shore, with ripples that grow towards the viewer."""
        depth = (self.y - self.shore).clamp(min=0)
        ripples = self.noise(52, 5)
        source_x = self.x + ripples * depth * (0.035 + 0.1 * self.sea)
        source_y = (self.shore - 1.45 * depth - 0.004).expand_as(source_x)
        grid = torch.cat([source_x, source_y], 1).permute(0, 2, 3, 1) * 2 - 1
        mirror = functional.grid_sample(picture, grid, padding_mode="border", align_corners=False)
        deep = lerp(self.zenith, self.middle, 0.25) * torch.tensor([0.5, 0.78, 0.85]).view(3, 1, 1)
        water = lerp(mirror, deep, 0.16 + 0.22 * self.sea + 0.9 * depth)
        water = lerp(water, self.haze, 0.3 * self.fog + 0.4 * torch.exp(-depth * 110))
        glitter = torch.exp(-(((self.x - self.sun_x) / (0.035 + 0.2 * depth)) ** 2))
        glitter = glitter * self.sea * self.each(lambda scene: scene.disc)
        water = lerp(water, self.disc, ramp(ripples, -0.1, 0.8) * (0.05 + 0.6 * glitter))
        return lerp(picture, water, self.water * inside(self.y - self.shore))


def _toned(picture: Tensor, colours: Sequence[str], gamma: float) -> Tensor:
    """Each pixel takes the colour that its lightness picks from a gradient."""
    stops = torch.tensor(_channels(colours))[..., None, None]
    weights = torch.tensor([0.3, 0.55, 0.15]).view(3, 1, 1)
    position = (picture * weights).sum(1, keepdim=True) ** gamma * (len(stops) - 1)
    toned = stops[0]
    for index, stop in enumerate(stops[1:]):
        toned = lerp(toned, stop, (position - index).clamp(0, 1))
    return toned


def sepia(picture: Tensor) -> Tensor:
    """A salt print: brown on cream, darkening towards the corners."""
    axis = torch.cos(torch.linspace(-0.22, 0.22, SIZE) * math.pi)
    vignette = (axis[:, None] * axis) ** 0.6
    return _toned(picture * vignette, ("1e1008", "5c3a20", "a87c50", "e2c79c", "fdf3da"), 0.65)


def neon(picture: Tensor) -> Tensor:
    return _toned(picture, ("08021c", "1c0660", "7a0cc0", "ff2fa8", "38dcff", "eaffff"), 1.0)


STYLES = {"sepia": sepia, "neon": neon}
