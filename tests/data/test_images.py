import numpy as np
import pytest
from PIL import Image, ImageOps

from classic_rcnn.data import images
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
