"""Reading images as upright RGB arrays."""

import hashlib
from os import PathLike

import numpy as np
from PIL import Image, ImageOps

ImageSource = str | PathLike[str] | np.ndarray | Image.Image

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})


def load_image(source: ImageSource) -> np.ndarray:
    """Return a file, an array or a PIL image as upright RGB uint8 ``(H, W, 3)``."""
    if isinstance(source, np.ndarray):
        return source
    image = source if isinstance(source, Image.Image) else Image.open(source)
    return np.array(ImageOps.exif_transpose(image).convert("RGB"))


def pixel_digest(image: np.ndarray) -> str:
    """A hash of an array's shape and pixels."""
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()
