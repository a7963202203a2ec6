import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from calotype.errors import InputError
from calotype.images import fit, load_image, read_mask

RED, WHITE, BLACK = (200, 30, 30), (255, 255, 255), (0, 0, 0)
HOLE = np.zeros((32, 48), bool)
HOLE[5:19, 9:30] = True
PHOTO = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


@pytest.fixture
def saved(tmp_path):
    def save(image, name="picture.png", **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


def layer(colour, opaque):
    return np.dstack([np.broadcast_to(colour, PHOTO.shape), opaque * 255]).astype(np.uint8)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_pictures_and_masks_are_turned_upright(saved, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"exif": exif, "lossless": True}
    assert np.array_equal(load_image(saved(np.rot90(PHOTO, turns), name, **options)).pixels, PHOTO)
    mask = saved(np.rot90(HOLE, turns), name, **options)
    assert np.array_equal(read_mask(mask, mask).amounts, HOLE * 255)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("P", "a.png"), ("P", "a.gif"), ("RGBA", "a.png"), ("CMYK", "a.jpg"), ("LAB", "a.tif")],
)
def test_colour_modes(saved, mode, name):
    flat = Image.new("RGB", (8, 8), RED)
    picture = load_image(saved(flat.quantize() if mode == "P" else flat.convert(mode), name))
    assert np.abs(picture.pixels - np.array(RED)).max() <= 3 and not picture.transparent


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (np.uint16(100 * 257), "a.png"),
        (np.uint16(100 * 257), "a.tif"),
        (np.float32(100 / 255), "a.tif"),
    ],
)
def test_deep_greys_are_scaled_and_not_clipped(saved, value, name):
    path = saved(np.full((4, 4), value), name)
    assert (load_image(path).pixels == 100).all()
    assert read_mask(path, path).amounts == pytest.approx(100)


def test_a_colour_profile_is_applied_and_a_broken_one_is_not(saved):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    flat = Image.new("RGB", (4, 4), RED)
    assert (
        np.abs(load_image(saved(flat, icc_profile=swapped)).pixels - np.array(RED[::-1])).max() <= 1
    )
    broken = load_image(saved(flat, icc_profile=b"broken"))
    assert (broken.pixels == RED).all() and "colour profile" in broken.notices[0]


def test_soft_alpha_is_laid_on_white_with_no_fringe(saved):
    cut_out = layer(RED, HOLE)
    cut_out[~HOLE, :3] = (0, 255, 0)  # a colour that nobody should see
    cut_out[5, 9:30, 3] = 128
    picture = load_image(saved(cut_out))
    assert picture.transparent and picture.size == (48, 32)
    assert (picture.pixels[~HOLE] == 255).all() and (picture.pixels[5, 9] == (227, 142, 142)).all()
    scaled = fit(picture.pixels, (30, 20))
    assert np.array_equal(scaled[..., 1], scaled[..., 2])


def test_a_transparent_palette_entry_is_white(saved):
    image = Image.fromarray(HOLE.astype(np.uint8))
    image.putpalette([*BLACK, *RED])
    pixels = load_image(saved(image, transparency=0)).pixels
    assert np.array_equal(pixels, np.where(HOLE[..., None], RED, WHITE))


def test_fitting_crops_about_the_centre():
    assert np.array_equal(fit(PHOTO, (32, 32)), PHOTO[:, 8:40])


def test_unreadable_files_are_named(saved, tmp_path):
    half = saved(PHOTO, "half.png")
    half.write_bytes(half.read_bytes()[:2000])
    for name in ("notes.png", "phone.heic"):
        (tmp_path / name).write_text("no picture")
    causes = {"half.png": "damaged", "notes.png": "not a readable", "phone.heic": "not a"}
    for name, cause in (causes | {"absent.png": "No such file"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_image(tmp_path / name)


@pytest.mark.parametrize("size", [(40_000, 1), (16_384, 16_385), (2**30, 2**30)])
def test_a_picture_past_the_limit_is_refused_from_its_header(saved, size):
    path = saved(PHOTO)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="268 megapixels"):
        load_image(path)


def test_a_very_large_photo_is_read_at_the_size_needed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (9000, 5000), 90).save(tmp_path / "large.jpg", exif=exif)
    picture = load_image(tmp_path / "large.jpg", needed=(256, 256))
    assert picture.size == (5000, 9000)
    assert 512 <= picture.pixels.shape[1] < 1024 < picture.pixels.shape[0]
