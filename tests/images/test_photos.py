"""Depth, profile, DPI, EXIF and other programs' fields, from reading to writing."""

import io
import json
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from calotype.errors import InputError
from calotype.images import (
    Named,
    Photo,
    Traits,
    all_fields,
    load_image,
    load_photo,
    load_photo_with_notices,
    save_picture,
)
from calotype.images import photo as photo_module
from calotype.provenance import Settings, read_settings, text_fields
from calotype.request.picture_data import PictureData

ADOBE, GREY = imagecodecs.cms_profile("adobergb"), imagecodecs.cms_profile("gray", gamma=1.8)
SUFFIXES = [".png", ".jpg", ".webp", ".tif"]
TAKEN = "2001:02:03 04:05:06"


def noise(dtype=np.uint16, channels=3, shape=(20, 30)):
    values = np.random.default_rng(0).random((*shape, channels), np.float32)
    return values if dtype == np.float32 else (values * np.iinfo(dtype).max).astype(dtype)


@pytest.fixture(autouse=True)
def short_strips(monkeypatch):
    monkeypatch.setattr(photo_module.strips, "__defaults__", (100,))
    monkeypatch.setattr(photo_module, "_STRIP_PIXELS", 100)


@pytest.fixture
def from_camera(tmp_path):
    exif = Image.Exif()
    exif.update(
        {Tag.Make: "Canon", Tag.Model: "R5", Tag.Artist: "José".encode(), Tag.Orientation: 6}
    )
    exif[IFD.Exif] = {Tag.DateTimeOriginal: TAKEN, Tag.ExifImageWidth: 30, Tag.ExposureTime: 0.25}
    exif[IFD.GPSInfo] = {1: "N", 2: (51.0, 30.0, 0.0)}
    xmp = b'<x:xmpmeta><a tiff:Orientation="6" xmp:Rating="5"><xmp:Thumbnails>old</xmp:Thumbnails>'
    options = {"icc_profile": ADOBE, "dpi": (300, 300), "xmp": xmp + b"</a></x:xmpmeta>"}
    Image.fromarray(noise(np.uint8)).save(tmp_path / "camera.jpg", exif=exif, **options)
    return load_photo(tmp_path / "camera.jpg")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "suffix"),
    [*((d, s) for d in (np.uint8, np.uint16) for s in (".png", ".tif")), (np.float32, ".tif")],
)
def test_every_value_comes_back(tmp_path, dtype, suffix, channels):
    photo = Photo(noise(dtype, channels), Traits(ADOBE if channels > 2 else GREY, (300, 150)))
    written = save_picture(photo, Named(tmp_path / f"a{suffix}"), {})
    again = load_photo(written.path)
    assert again.values.dtype == dtype and np.array_equal(again.values, photo.values)
    assert (again.traits, written.notices) == (photo.traits, [])
    assert save_picture(again, Named(tmp_path / "again.png"), {}).path.exists()
    assert again.values.flags.writeable and again.values.flags.c_contiguous
    if channels == 3:
        other = cv2.imread(str(written.path), cv2.IMREAD_UNCHANGED)
        assert np.array_equal(other[..., ::-1], photo.values)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cameras_data_stays_beside_the_settings(tmp_path, from_camera, suffix):
    settings = Settings(prompt="猫", steps=4, seed=1)
    path = save_picture(from_camera, Named(tmp_path / f"a{suffix}"), text_fields(settings)).path
    with Image.open(path) as image:
        exif = image.getexif()
        inner = exif.get_ifd(IFD.Exif)
        assert (image.size, image.info["icc_profile"]) == ((20, 30), ADOBE)
        assert (exif[Tag.Make], exif[Tag.Model], exif.get(Tag.Orientation)) == ("Canon", "R5", None)
        assert exif[Tag.Artist].encode("latin-1").decode() == "José"
        assert (inner[Tag.DateTimeOriginal], inner[Tag.ExposureTime]) == (TAKEN, 0.25)
        assert Tag.ExifImageWidth not in inner and exif.get_ifd(IFD.GPSInfo)[2] == (51, 30, 0)
        assert image.info["xmp"] == b'<x:xmpmeta><a xmp:Rating="5"></a></x:xmpmeta>'
    assert read_settings(path) == settings
    assert load_photo(path).traits == from_camera.traits, "without the settings"


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_each_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation, dtype):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    photo = Photo(noise(dtype), Traits(exif=exif.tobytes()))
    with Image.open(path := save_picture(photo, Named(tmp_path / "a.png"), {}).path) as image:
        wanted = np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(load_photo(path).values >> 8 * (dtype == np.uint16), wanted)


@pytest.mark.parametrize(
    ("dtype", "channels", "suffix", "said"),
    [
        (np.uint16, 3, ".jpg", "8 of the picture's 16 bits"),
        (np.uint16, 1, ".webp", "8 of the picture's 16 bits"),
        (np.float32, 3, ".png", "no floats"),
        (np.uint8, 2, ".jpg", "no transparency"),
    ],
)
def test_what_a_format_loses_is_told(tmp_path, dtype, channels, suffix, said):
    written = save_picture(Photo(noise(dtype, channels)), Named(tmp_path / f"a{suffix}"), {})
    (notice,) = written.notices
    assert said in notice and load_photo(written.path).size == (30, 20)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_colours_go_to_srgb_and_back(dtype):
    photo = Photo(noise(dtype), Traits(ADOBE))
    green = photo.from_srgb(np.array([[[0, 255, 0]]], np.uint8))
    assert green.dtype == dtype and np.allclose(green / photo.white * 255, (144, 255, 60), atol=1)
    if dtype == np.uint8:
        spaces = io.BytesIO(ADOBE), ImageCms.createProfile("sRGB")
        wanted = ImageCms.profileToProfile(Image.fromarray(photo.values), *spaces)
        assert np.array_equal(photo.srgb(), wanted)
    else:
        painted = noise(np.uint8)
        assert np.array_equal(photo.with_values(photo.from_srgb(painted)).srgb(), painted)
    assert np.array_equal(photo.srgb((3, 2, 9, 7)), photo.srgb()[2:7, 3:9])


@pytest.mark.parametrize("profile", [None, GREY])
def test_grey_with_alpha_goes_to_srgb_and_back(profile):
    photo = Photo(noise(np.uint16, 2), Traits(profile))
    assert photo.srgb().shape == (20, 30, 4) and not photo.in_colour().is_grey
    assert np.abs(photo.from_srgb(photo.srgb()).astype(int) - photo.values).max() < 2 * 257
    assert (photo.from_srgb(photo.srgb()[..., :3])[..., 1] == 65535).all()


@pytest.mark.parametrize("size", [(75, 50), (9, 6), (16, 16)])
def test_deep_resizing_in_strips_is_lanczos_of_the_whole(size):
    values = noise(np.float32)
    wanted = ImageOps.fit(Image.fromarray(values[..., 1]), size, Image.Resampling.LANCZOS)
    assert np.allclose(Photo(values).fitted(size).values[..., 1], wanted, atol=1e-4)


def test_hidden_colours_do_not_bleed_into_a_resized_photo():
    values = np.zeros((8, 8, 4), np.uint16)
    values[:, :4], values[:, 4:] = (40_000, 0, 0, 65_535), (0, 65_535, 0, 0)
    made = Photo(values).resized((20, 20)).values
    assert (made[made[..., 3] > 0, :3] == (40_000, 0, 0)).all()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_compressed_deep_tiffs_are_read(dtype, planar):
    values = noise(dtype)
    stored = np.ascontiguousarray(np.moveaxis(values, 2, 0)) if planar else values
    how = {"photometric": "rgb", "compression": "lzw", "planarconfig": 1 + planar}
    assert np.array_equal(
        load_photo(PictureData(imagecodecs.tiff_encode(stored, **how))).values, values
    )


@pytest.mark.parametrize(("name", "dtype"), [("turned.heic", np.uint8), ("deep.heic", np.uint16)])
def test_heic_is_read_upright_in_display_p3(name, dtype):
    """Each is 64 wide and 96 high, sRGB's red above its blue; the second has no ICC profile."""
    path = Path(__file__).with_name(name)
    photo = load_photo(path)
    assert (photo.size, photo.values.dtype, read_settings(path)) == ((64, 96), dtype, None)
    assert np.abs(photo.srgb()[[10, 80], 30] - np.array([(200, 30, 30), (30, 30, 200)])).max() <= 4


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.webp", "a.tif"])
def test_further_frames_are_told_of(tmp_path, name):
    first, *others = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue", "green"))
    first.save(tmp_path / name, save_all=True, append_images=others, lossless=True)
    photo, (notice,) = load_photo_with_notices(tmp_path / name)
    assert "3 frames" in notice and (photo.values == (255, 0, 0)).all()


def test_a_picture_in_memory_keeps_its_profile_and_depth(from_camera):
    again = load_photo(PictureData.of(from_camera.image()))
    assert (again.traits.profile, again.traits.dpi) == (ADOBE, (300, 300))
    assert np.array_equal(again.values, from_camera.values)
    assert np.array_equal(load_photo(PictureData.of(noise())).values, noise())


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_half_a_deep_file_is_called_damaged(tmp_path, suffix):
    path = save_picture(Photo(noise()), Named(tmp_path / f"a{suffix}"), {}).path
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        load_image(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("length", [10, 100_000])
def test_every_programs_fields_are_kept_at_any_length(tmp_path, from_camera, suffix, length):
    text = np.random.default_rng(0).bytes(length).hex()
    fields = {
        "invokeai_metadata": json.dumps({"positive_prompt": "猫", "seed": 3}, ensure_ascii=False),
        "Comment": '{"prompt": "a"}',
        "Source": "NovelAI Diffusion",
        "prompt": '{"1": "é"}',
        "workflow": f'{{"nodes": "{text}"}}',
    }
    info = PngImagePlugin.PngInfo()
    for key, value in fields.items():
        info.add_text(key, value, zip=True)
    Image.new("RGB", (8, 8)).save(source := tmp_path / "source.png", pnginfo=info)
    path = save_picture(from_camera, Named(tmp_path / f"a{suffix}"), all_fields(source)).path
    assert all_fields(path) == fields
    assert read_settings(path).prompt == "猫"
    assert load_photo(path).traits == from_camera.traits


@pytest.mark.parametrize("words", [4750, 20_000])
def test_a_long_prompt_fits_a_jpeg(tmp_path, words):
    settings = Settings(prompt="cat " * words + "x", steps=1)
    path = save_picture(
        Photo(noise(np.uint8)), Named(tmp_path / "a.jpg"), text_fields(settings)
    ).path
    assert read_settings(path) == settings


def test_a_persons_caption_is_kept_and_a_blank_comment_is_no_field(tmp_path):
    exif = Image.Exif()
    exif.update({Tag.ImageDescription: "Size: 30 by 40 cm", IFD.Exif: {Tag.UserComment: bytes(64)}})
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.jpg", exif=exif)
    assert b"30 by 40" in load_photo(path).traits.exif and all_fields(path) == {}


def dataset(number, text):
    return bytes([0x1C, 2, number]) + len(text).to_bytes(2) + text


CREDITS = dataset(80, "José".encode()) + dataset(25, b"lake") + dataset(25, b"dawn")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_captions_and_credits_stay_without_old_settings(tmp_path, suffix):
    stored = CREDITS + dataset(120, b"a secret\nSteps: 20, Seed: 1") + dataset(202, b"preview")
    body = b"Photoshop 3.0\08BIM\4\4\0\0" + len(stored).to_bytes(4) + stored
    segment = b"\xff\xed" + (len(body) + 2).to_bytes(2) + body
    Image.fromarray(noise(np.uint8)).save(tmp_path / "agency.jpg", extra=segment)
    photo = load_photo(tmp_path / "agency.jpg")
    assert photo.traits.iptc == CREDITS
    written = save_picture(photo, Named(tmp_path / f"a{suffix}"), {})
    if suffix == ".webp":
        assert "IPTC" in written.notices[0]
    else:
        assert (load_photo(written.path).traits.iptc, written.notices) == (CREDITS, [])
        assert all_fields(written.path) == {}
    if suffix in (".jpg", ".tif"):
        with Image.open(written.path) as image:
            assert IptcImagePlugin.getiptcinfo(image)[2, 25] == [b"lake", b"dawn"]


def test_captions_that_photoshop_declares_as_longs(tmp_path):
    stored, tags = CREDITS + bytes(-len(CREDITS) % 4), TiffImagePlugin.ImageFileDirectory_v2()
    tags[Tag.IPTCNAA] = stored
    Image.fromarray(noise(np.uint8)).save(file := tmp_path / "a.tif", tiffinfo=tags)
    as_bytes = struct.pack("<HHI", Tag.IPTCNAA, 7, len(stored))
    as_longs = struct.pack("<HHI", Tag.IPTCNAA, 4, len(stored) // 4)
    assert as_bytes in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(as_bytes, as_longs))
    assert load_photo(file).traits.iptc == CREDITS


@pytest.mark.parametrize("tag", [Tag.WhitePoint, Tag.ExposureTime])
def test_a_tag_that_points_nowhere_spoils_neither_photo_nor_settings(tmp_path, tag):
    exif = Image.Exif()
    exif.update({Tag.Artist: "A painter", Tag.WhitePoint: (0.5, 0.5)})
    exif[Tag.ImageDescription] = "parameters:a lake\nSteps: 20, Seed: 1"
    exif[IFD.Exif] = {Tag.ExposureTime: TiffImagePlugin.IFDRational(1, 2)}
    data = bytearray(exif.tobytes())
    at = data.index(struct.pack(">HH", tag, 5)) + 8
    data[at : at + 4] = struct.pack(">I", 60_000)
    Image.new("RGB", (8, 8)).save(file := tmp_path / "a.jpg", exif=bytes(data))
    assert b"A painter" in load_photo(file).traits.exif
    assert read_settings(file).prompt == "a lake"


@pytest.mark.parametrize(("space", "index"), [(0xFFFF, "R03"), (1, "R98"), (0xFFFF, "R98")])
def test_a_camera_names_adobe_rgb_without_a_profile(tmp_path, space, index):
    exif = Image.Exif()
    exif[IFD.Exif] = {Tag.ColorSpace: space, IFD.Interop: {Tag.InteropIndex: index}}
    Image.new("RGB", (8, 8), (100, 160, 60)).save(tmp_path / "_DSC.jpg", exif=exif)
    written = save_picture(load_photo(tmp_path / "_DSC.jpg"), Named(tmp_path / "a.png"), {})
    wanted = (53, 161, 46) if index == "R03" else (100, 160, 60)  # by the standards' matrices
    assert np.allclose(load_image(written.path).pixels[4, 4], wanted, atol=2)
