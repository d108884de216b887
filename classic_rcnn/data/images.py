"""Finding images, and reading them as upright RGB arrays."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from classic_rcnn.data.limits import MAX_PIXELS
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK

ImageSource = str | PathLike[str] | np.ndarray | Image.Image

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"})

#: What makes each EXIF orientation upright, in this order: swap the axes, mirror x, mirror y.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    """What an image file says of itself."""

    stored_size: tuple[int, int]  #: width and height before any EXIF rotation
    orientation: int  #: a key of ``TURNS``

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if TURNS[self.orientation][0] else (width, height)


def load_image(source: ImageSource) -> np.ndarray:
    """Return a file, an array or a PIL image as upright RGB uint8 ``(H, W, 3)``, contiguous and writable.

    Transparent pixels are laid on white, and 16-bit values are scaled. Arrays are taken as RGB, not BGR.
    """
    if isinstance(source, np.ndarray):
        pixels = _to_rgb(source)
    elif isinstance(source, Image.Image):
        with _naming(getattr(source, "filename", "") or "PIL image"):
            pixels = _decode(source)
    elif isinstance(source, str | PathLike):
        with _open(Path(source)) as image:
            pixels = _decode(image)
    else:
        raise RcnnError(f"an image is a path, a NumPy array or a PIL image; got {type(source).__name__}")
    return np.require(pixels, requirements=["C", "W"])


def read_header(path: Path) -> Header:
    """An image's size and orientation, without decoding its pixels."""
    with _open(path) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose .size is upright already
            tags = image.tag_v2
            return Header((tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]), _orientation(image))
        return Header(image.size, _orientation(image))


def verify_image(path: Path) -> None:
    """Raise what :func:`load_image` would, at less cost: a JPEG is decoded at an eighth of its size."""
    with _open(path) as image:
        image.draft(None, (1, 1))
        _decode(image)


def find_files(folder: Path) -> list[Path]:
    """Every file under ``folder`` but hidden ones and our own output, sorted. Follows links, not in circles."""

    def walk(current: Path, above: frozenset[Path]) -> Iterator[Path]:
        real = current.resolve()
        if real in above or not os.access(current, os.R_OK):
            return
        if above and (current / OUTPUT_MARK).exists():
            return
        with os.scandir(current) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from walk(current / entry.name, above | {real})
            elif entry.is_file() or entry.is_symlink():  # a broken link is named later; a pipe would never end
                yield current / entry.name

    if not folder.is_dir():
        raise RcnnError(f"{folder}: no such folder")
    return list(walk(folder, frozenset()))


def is_image(path: Path) -> bool:
    """Whether the name has an image's suffix, in any letter case."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: str | PathLike[str]) -> list[Path]:
    """Every image under ``folder``, sorted; hidden files and folders are skipped."""
    return [path for path in find_files(Path(folder)) if is_image(path)]


def pixel_digest(image: np.ndarray) -> str:
    """A hash of an array's shape and pixels."""
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()


@contextmanager
def _naming(name: object) -> Iterator[None]:
    """Turn Pillow's many ways of failing into one error that names the image."""
    try:
        yield
    except Image.DecompressionBombError:
        raise RcnnError(f"{name}: the image is past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise RcnnError(f"{name}: the file is empty, damaged or not an image") from None
    except MemoryError:  # a damaged length asks for gigabytes
        raise RcnnError(f"{name}: the file is damaged, or there is too little memory to read it") from None
    except (OSError, ValueError, TypeError, SyntaxError, EOFError) as error:
        raise RcnnError(f"{name}: cannot read the image: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    with _naming(path), path.open("rb") as file, Image.open(file) as image:
        _check_size(*image.size)
        yield image


def _check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise RcnnError(f"a {width}x{height} image has no pixels")
    if width * height > MAX_PIXELS:
        raise RcnnError(f"a {width}x{height} image is past the limit of {MAX_PIXELS:,} pixels")


def _orientation(image: Image.Image) -> int:
    try:
        # The base class's method reads the header alone; PNG's own would decode the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):  # damaged metadata leaves the pixels usable
        return 1
    return orientation if orientation in TURNS else 1


def _decode(image: Image.Image) -> np.ndarray:
    # Pillow turns a TIFF upright by itself.
    swap, mirror_x, mirror_y = TURNS[1 if image.format == "TIFF" else _orientation(image)]
    if image.mode.startswith("I"):  # 16 or 32 bits of grey, which convert() would clip to white
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise RcnnError("its values do not fit in 16 bits")
        pixels = deep.astype(np.uint16)
    elif image.mode == "F":
        pixels = np.asarray(image)
    else:
        pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    pixels = _to_rgb(pixels)
    if swap:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]


def _to_rgb(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise RcnnError(f"an image has shape (H, W), (H, W, 3) or (H, W, 4), channels last; got {array.shape}")
    _check_size(array.shape[1], array.shape[0])
    pixels = _to_uint8(array)
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    if pixels.shape[2] == 4:
        rgba = Image.fromarray(pixels)
        return np.array(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba))[:, :, :3]
    return pixels


def _to_uint8(array: np.ndarray) -> np.ndarray:
    kind = array.dtype.kind
    if array.dtype == np.uint8:
        return array
    if kind == "u" and array.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if kind not in "buif":
        raise RcnnError(f"an image holds numbers; got an array of {array.dtype}")
    low, high = array.min(), array.max()
    if kind in "bf" and low >= 0 and high <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    if low >= 0 and high <= 255 and (array == np.rint(array)).all():
        return array.astype(np.uint8)
    raise RcnnError(
        f"the scale of {array.dtype} pixels from {low:g} to {high:g} is unclear; "
        "give uint8, uint16, or floats from 0 to 1"
    )
