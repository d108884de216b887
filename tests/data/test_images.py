import io

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from classic_rcnn.data import images
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.images import find_images, load_image, read_header
from classic_rcnn.errors import RcnnError


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_as_pillow_does(files, orientation, suffix):
    path = files.image(f"a.{suffix}", (6, 4), orientation)
    with Image.open(path) as image:
        expected = np.array(ImageOps.exif_transpose(image))
    pixels = load_image(path)
    np.testing.assert_array_equal(pixels, expected)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert read_header(path).stored_size == (6, 4)
    assert read_header(path).upright_size == expected.shape[1::-1]
    with Image.open(path) as image:
        np.testing.assert_array_equal(load_image(image), expected)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("CMYK", "jpg"), ("CMYK", "tif")])
def test_modes_are_converted_by_colour(files, mode, suffix):
    path = files.path(f"a.{suffix}")
    Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(path)
    np.testing.assert_allclose(load_image(path)[0, 0], (204, 51, 0), atol=3)


@pytest.mark.parametrize(("mode", "level"), [("L", 51), ("LA", 51), ("1", 255)])
def test_grey_files_get_three_channels(files, mode, level):
    Image.new("L", (2, 1), level).convert(mode).save(files.path("a.png"))
    assert load_image(files.path("a.png")).tolist() == [[[level] * 3] * 2]


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bits_are_scaled(files, suffix):
    path = files.path(f"a.{suffix}")
    Image.fromarray(np.array([[0, 100 * 257, 65535]], np.uint16)).save(path)
    assert load_image(path).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


@pytest.mark.parametrize(
    ("array", "colour"),
    [
        (np.full((2, 5), 51, np.uint8), [51, 51, 51]),
        (np.full((2, 5, 1), 51 * 257, np.uint16), [51, 51, 51]),
        (np.full((2, 5, 3), 0.2), [51, 51, 51]),
        (np.full((2, 5, 3), 51), [51, 51, 51]),
        (np.zeros((2, 5, 4), np.uint8), [255, 255, 255]),
        (np.broadcast_to(np.uint8([1, 2, 3]), (2, 5, 3)), [1, 2, 3]),
    ],
)
def test_arrays_are_converted(array, colour):
    pixels = load_image(array)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.flags.writeable
    assert pixels.tolist() == [[colour] * 5] * 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 9, 9)), "channels last"),
        (np.zeros((0, 9, 3)), "no pixels"),
        (np.full((9, 9), 1.02), "scale"),
        (np.full((9, 9), np.nan), "scale"),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_unclear_sources_are_refused(source, cause):
    with pytest.raises(RcnnError, match=cause):
        load_image(source)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_files_are_named(files, suffix, share):
    path = files.image(f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    for read in (load_image, images.verify_image):
        with pytest.raises(RcnnError, match=f"cut.{suffix}"):
            read(path)


def test_a_tiff_whose_offsets_are_not_whole_numbers_is_named(files):
    path = files.image("a.tif")
    path.write_bytes(path.read_bytes().replace(b"\x11\x01\x04\x00", b"\x11\x01\x0b\x00", 1))  # StripOffsets as floats
    with pytest.raises(RcnnError, match=r"a\.tif"):
        load_image(path)


def test_a_header_needs_no_pixels(files):
    path = files.image("a.png")
    path.write_bytes(path.read_bytes()[:200])
    assert read_header(path).upright_size == (100, 80)


def test_the_pixel_limit_is_checked_before_decoding(files):
    with pytest.raises(RcnnError, match=r"huge.ppm.*limit of 160,000,000"):
        load_image(files.text("huge.ppm", "P6 50000 50000 255 "))


def test_find_images_is_sorted_and_skips_hidden_files(files):
    for name in ["b.JPG", "a/c.webp", "._b.JPG", ".cache/d.png", "__MACOSX/e.png", "notes.txt"]:
        files.text(name, "")
    assert find_images(files.root) == [files.root / "a/c.webp", files.root / "b.JPG"]


def ramp(low, high, dtype=np.uint16):
    return np.tile(np.linspace(low, high, 40), (30, 1)).astype(dtype)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("low", "high"), [(0, 4095), (29_000, 29_400)])
def test_12_bit_and_thermal_images_keep_their_contrast(files, suffix, low, high):
    values, path = ramp(low, high), files.path(f"a.{suffix}")
    Image.fromarray(values).save(path)
    for sample in Dataset.from_arrays([path, values, Image.fromarray(values)], [[]] * 3, [[]] * 3, ["cat"]):
        np.testing.assert_allclose(sample.image()[:, :, 0], ramp(0, 255, float), atol=1.2)
        np.testing.assert_array_equal(sample.image("full-range")[:, :, 0], np.rint(values / 257))


def test_dead_pixels_do_not_set_the_range_but_a_small_object_does():
    values = np.kron(ramp(8000, 8100), np.ones((10, 10), np.uint16))
    values[5, 5], values[9, 9], values[50:53, 50:53] = 0, 65535, 8400
    grey = load_image(values)[:, :, 0].astype(int)
    assert grey[51, 51] - grey[0, -1] > 120 and grey[0, -1] - grey[0, 0] > 35


def test_an_8_bit_picture_saved_in_16_bits_is_unchanged():
    np.testing.assert_array_equal(load_image(ramp(90, 120) * 257)[:, :, 0], ramp(90, 120))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_12_bit_colour_keeps_its_levels_and_hues(tmp_path, suffix):
    red, path = ramp(0, 4095), tmp_path / f"a.{suffix}"
    path.write_bytes(cv2.imencode(path.suffix, np.dstack([red * 0, red // 2, red]))[1])
    pixels = load_image(path)
    assert len(np.unique(pixels[:, :, 0])) == 40
    np.testing.assert_allclose(pixels[0, -1], (255, 127, 0), atol=1)
    assert load_image(path, "full-range")[0, -1].tolist() == [15, 7, 0]


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_16_bit_colour_tiff_is_turned_once(files, orientation):
    values = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint16) * 257
    tifffile.imwrite(path := files.path("a.tif"), values, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(load_image(path), load_image(path, "full-range"))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_measurements_in_a_tiff_are_stretched(files, dtype):
    tifffile.imwrite(path := files.path("degrees.tif"), ramp(-39, 39, dtype))
    np.testing.assert_allclose(load_image(path)[:, :, 0], ramp(0, 255, float), atol=4)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "cause"),
    [
        ((8, 9, 3), np.float32, {"photometric": "rgb"}, "3 bands of 32-bit floats"),
        ((8, 9, 5), np.uint16, {"photometric": "minisblack", "planarconfig": "contig"}, "5 bands of 16-bit"),
        ((5, 8, 9), np.uint8, {"photometric": "minisblack", "planarconfig": "separate"}, "5 bands of 8-bit"),
        ((8, 9, 13), np.uint16, {"photometric": "minisblack", "planarconfig": "contig", "bigtiff": True}, "13 bands"),
        ((3, 8, 9), np.uint8, {"photometric": "minisblack"}, "3 pages"),
    ],
)
def test_a_tiff_that_is_not_one_picture_is_refused_with_the_cause(files, shape, dtype, options, cause):
    tifffile.imwrite(path := files.path("a.tif"), np.zeros(shape, dtype), **options)
    for read in (load_image, read_header):
        with pytest.raises(RcnnError, match=f"a.tif.*{cause}"):
            read(path)


def test_a_tiffs_preview_is_no_page(files):
    Image.new("L", (40, 30), 51).save(files.path("a.tif"), save_all=True, append_images=[Image.new("L", (8, 6))])
    np.testing.assert_array_equal(load_image(files.path("a.tif")), np.full((30, 40, 3), 51))


@pytest.mark.parametrize(("codec", "name"), [("HEIF", "a.HEIC"), ("HEIF", "a.jpg"), ("AVIF", "a.avif")])
def test_phone_photos_are_read_upright(files, codec, name):
    photo, exif, path = Image.new("RGB", (64, 32), (204, 51, 0)), Image.Exif(), files.path(name)
    photo.paste((0, 0, 0), (0, 0, 32, 32))
    exif[0x0112] = 6
    if codec == "AVIF":
        photo.save(path, exif=exif)
    else:
        pillow_heif.from_pillow(photo).save(path, exif=exif.tobytes())
    assert find_images(files.root) == [path] and read_header(path).upright_size == (32, 64)
    np.testing.assert_allclose(load_image(path)[[8, 56], 16], [(0, 0, 0), (204, 51, 0)], atol=8)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(RcnnError, match=name):
        images.verify_image(path)


def test_bytes_and_open_files_are_read(files):
    path = files.image("a.png", orientation=6)
    with path.open("rb") as file:
        for source in (path.read_bytes(), io.BytesIO(path.read_bytes()), file, file):
            np.testing.assert_array_equal(load_image(source), load_image(path))
    with path.open() as text, pytest.raises(RcnnError, match="binary file"):
        load_image(text)
    with pytest.raises(RcnnError, match="not an image"):
        load_image(b"")


def test_a_tensor_has_its_channels_first():
    import torch

    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    np.testing.assert_array_equal(load_image(torch.from_numpy(pixels).permute(2, 0, 1)), pixels)
    for tensor in (torch.zeros(3, 8, 8), torch.zeros(8, 8, 3, dtype=torch.uint8)):
        with pytest.raises(RcnnError, match=r"uint8, of shape \(3, H, W\)"):
            load_image(tensor)


@pytest.mark.parametrize("patch", [0, 65535])
def test_a_blank_border_or_a_saturated_patch_leaves_a_thermal_image_its_contrast(patch):
    values = ramp(29_000, 29_400)
    values[:5] = patch
    grey = load_image(values)[:, :, 0]
    assert np.ptp(grey[-1]) > 180 and grey[0, 0] == patch // 257
