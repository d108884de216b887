"""Finding images, and reading them as upright RGB arrays."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, get_args, runtime_checkable

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from classic_rcnn.data import tiff
from classic_rcnn.data.limits import MAX_PIXELS
from classic_rcnn.data.listing import find_files as find_files
from classic_rcnn.data.pixels import DepthRule as DepthRule
from classic_rcnn.data.pixels import check_size, has_plain_scale, stretched, to_rgb
from classic_rcnn.errors import RcnnError


@runtime_checkable
class Tensor(Protocol):
    """A torch tensor, known by its methods so that torch need not be imported."""

    def cpu(self) -> Any: ...

    def numpy(self) -> np.ndarray: ...


ImageSource = str | PathLike[str] | bytes | IO[bytes] | np.ndarray | Image.Image | Tensor

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".heic", ".heif", ".avif"}
)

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


def load_image(source: ImageSource, depth: DepthRule = "contrast") -> np.ndarray:
    """Return an image as upright RGB uint8 ``(H, W, 3)``, contiguous and writable.

    ``source`` is a path, a file's bytes, an open binary file, a PIL image, an array (RGB, not BGR), or a uint8
    tensor ``(3, H, W)``. Transparent pixels are laid on white, and ``depth`` says how 16 bits become 8.
    """
    if depth not in get_args(DepthRule):
        raise RcnnError(f"depth is {' or '.join(get_args(DepthRule))}; got {depth!r}")
    return np.require(to_rgb(upright_pixels(source, depth), depth), requirements=["C", "W"])


def upright_pixels(source: ImageSource, depth: DepthRule = "contrast") -> np.ndarray:
    """An image as an array with its channels last. One of 16 bits still has them all."""
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, Image.Image):
        with _naming(getattr(source, "filename", "") or "PIL image"):
            return _decode(source, depth)
    if isinstance(source, Tensor):
        tensor = source.cpu()
        if str(tensor.dtype) != "torch.uint8" or tensor.ndim != 3 or len(tensor) not in (1, 3, 4):
            raise RcnnError(f"an image tensor is uint8, of shape (3, H, W); got {tensor.dtype}, {tuple(tensor.shape)}")
        return tensor.numpy().transpose(1, 2, 0)
    with _open(source) as image:
        return _decode(image, depth)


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
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (1, 1))
        _decode(image, "contrast")


def needs_converting(path: Path) -> bool:
    """Whether the file is HEIC or AVIF, whatever its name. Few labelling tools open those."""
    with _naming(path), path.open("rb") as file:
        return _is_heif(file)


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
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError) as error:
        raise RcnnError(f"{name}: cannot read the image: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _open(source: object) -> Iterator[Image.Image]:
    name = source if isinstance(source, str | PathLike) else getattr(source, "name", "the image's bytes")
    with _naming(name), _binary_file(source) as file:
        if _is_heif(file):
            _register_heic()
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            tiff.explain_refusal(file)
            raise
        with image:
            check_size(*image.size)
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                tiff.require_one_picture(image)
            yield image


def _binary_file(source: Any) -> IO[bytes]:
    """A file of our own, so that closing it leaves the caller's open."""
    if isinstance(source, str | PathLike):
        return open(source, "rb")  # noqa: PTH123
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        if hasattr(source, "seekable") and source.seekable():
            source.seek(0)
        return io.BytesIO(source.read())
    raise RcnnError(
        f"an image is a path, bytes, a binary file, an array, a tensor or a PIL image; got {type(source).__name__}"
    )


def _is_heif(file: IO[bytes]) -> bool:
    """Whether a file begins as the container of HEIC and AVIF does."""
    return file.read(8)[4:] == b"ftyp"


@cache
def _register_heic() -> None:
    """Pillow needs a plugin for HEIC. It is imported for the first such file, which keeps start-up quick."""
    import pillow_heif

    pillow_heif.register_heif_opener()


def _orientation(image: Image.Image) -> int:
    try:
        # The base class's method reads the header alone; PNG's own would decode the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):  # damaged metadata leaves the pixels usable
        return 1
    return orientation if orientation in TURNS else 1


def _decode(image: Image.Image, depth: DepthRule) -> np.ndarray:
    # A TIFF's decoder turns it upright by itself.
    swap, mirror_x, mirror_y = TURNS[1 if image.format == "TIFF" else _orientation(image)]
    if image.mode.startswith(("I", "F")):  # more than 8 bits of grey, which convert() would clip to white
        pixels = _deep_grey(np.asarray(image), depth)
    elif depth == "contrast" and isinstance(image, ImageFile.ImageFile) and _has_deep_colour(image):
        pixels = _deep_colour(image)
    else:
        pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if swap:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]


def _deep_grey(values: np.ndarray, depth: DepthRule) -> np.ndarray:
    """Measurements that fit no usual scale, such as degrees, are stretched. Those that are missing become black."""
    is_float = values.dtype.kind == "f"
    if not is_float and values.min() >= 0 and values.max() <= 65535:
        return values.astype(np.uint16)
    if depth == "contrast" and not has_plain_scale(values):
        known = np.isfinite(values)
        return stretched(np.where(known, values, values[known].min() if known.any() else 0))
    if not is_float:
        raise RcnnError("its values do not fit in 16 bits")
    return to_rgb(values, depth)


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether a PNG or TIFF that is not yet decoded has 16 bits a colour."""
    return image.format in ("PNG", "TIFF") and any(
        layout in str(tile.args) for tile in image.tile[:1] for layout in ("RGB;16", "RGBA;16", "RGBX;16")
    )


def _deep_colour(image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps only the top 8 bits of a colour, which leaves a 12-bit camera 16 levels. OpenCV keeps all."""
    import cv2

    if image.fp is None:
        raise RcnnError("its file is closed")
    image.fp.seek(0)
    pixels = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise RcnnError("the file is truncated or damaged")
    return pixels[:, :, [2, 1, 0, 3] if image.mode == "RGBA" else [2, 1, 0]]
