"""Running jobs through the Engine, and comparing their pictures."""

import numpy as np

from calotype import ImageEvent, Request
from calotype.images import Named, Photo, save_picture


def images(engine, request):
    return [event for event in engine.generate(request) if isinstance(event, ImageEvent)]


def picture(engine, **fields):
    (image,) = images(engine, Request(**fields))
    return image.pixels


def psnr(first, second):
    """Of two pictures from 0 to 255."""
    assert first.shape == second.shape
    error = np.mean((first.astype(float) - second) ** 2)
    return 10 * np.log10(255**2 / error) if error else np.inf


def save_as(pixels, path, fields):
    return save_picture(Photo(pixels), Named(path), fields).path
