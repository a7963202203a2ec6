"""Numbers that say what a 256×256 landscape shows."""

import numpy as np

SKY, GLOW, LAND, FOREGROUND = slice(8, 64), slice(80, 110), slice(156, 168), slice(224, 256)


def colour(pixels, rows):
    return pixels[rows].mean((0, 1))


def tinted(rows, towards):
    """How far the mean colour of some rows leans in a direction of red, green and blue."""
    return lambda pixels: colour(pixels, rows) @ towards


def brightness(pixels):
    return pixels.mean()


def saturation(pixels):
    return np.ptp(pixels, axis=2).mean()


def unevenness(pixels):
    """A bare sky, and open water, have one colour along each row."""
    return np.abs(pixels - np.median(pixels, 1, keepdims=True)).mean(2)


def clouds(pixels):
    return unevenness(pixels[:48]).mean()


def disc(pixels):
    """By how much the brightest patch of sky, twelve pixels wide, outshines its rows."""
    sky = pixels[:72].mean(2)
    patches = np.lib.stride_tricks.sliding_window_view(sky - np.median(sky, 1)[:, None], (12, 12))
    return patches.mean((2, 3)).max()


def skyline(pixels):
    """The height of the highest land, as a share of the picture's."""
    return 1 - np.argmax((unevenness(pixels) > 0.04).mean(1) > 0.04) / len(pixels)


def upright_edges(pixels):
    return np.abs(np.diff(pixels[128:], axis=1)).mean()


def grain(pixels):
    """Curvature from pixel to pixel in the sky, in levels of 255."""
    return 255 * np.abs(np.diff(pixels[SKY], 2, axis=1)).mean()
