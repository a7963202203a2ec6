"""Running jobs through the Engine, and comparing their pictures."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from calotype import ImageEvent, Request
from calotype.images import Named, Photo, save_picture

YUNET = "face_detection_yunet_2023mar.onnx"


def drawn_face(side):
    """Enough of a face for YuNet, in the middle half of a square."""
    picture = Image.new("RGB", (400, 400), (110, 130, 150))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((160, 280, 240, 400), (190, 140, 115))
    draw.ellipse((105, 60, 295, 260), (60, 40, 30))
    draw.ellipse((120, 95, 280, 310), (222, 172, 145))
    for x in (166, 234):
        draw.ellipse((x - 24, 166, x + 24, 198), (190, 140, 120))
        draw.line((x - 22, 164, x + 22, 164), (70, 45, 35), 7)
        draw.ellipse((x - 16, 176, x + 16, 191), (240, 235, 230))
        draw.ellipse((x - 8, 175, x + 8, 191), (40, 30, 25))
    draw.ellipse((184, 222, 216, 238), (175, 120, 100))
    draw.ellipse((170, 255, 230, 273), (165, 75, 75))
    return picture.filter(ImageFilter.GaussianBlur(2)).resize((side, side))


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
