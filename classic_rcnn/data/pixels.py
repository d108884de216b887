"""From pixels of any depth to the 8-bit RGB that a network sees."""

from typing import Literal

import numpy as np
from PIL import Image

from classic_rcnn.data.limits import MAX_PIXELS
from classic_rcnn.errors import RcnnError

#: How 16 bits become 8: ``contrast`` stretches the values that an image uses, and ``full-range`` divides by 257.
DepthRule = Literal["contrast", "full-range"]


def check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise RcnnError(f"a {width}x{height} image has no pixels")
    if width * height > MAX_PIXELS:
        raise RcnnError(f"a {width}x{height} image is past the limit of {MAX_PIXELS:,} pixels")


def is_16_bit(array: np.ndarray) -> bool:
    return array.dtype.kind == "u" and array.itemsize == 2


def to_rgb(array: np.ndarray, depth: DepthRule) -> np.ndarray:
    """Grey, RGB or RGBA pixels as RGB uint8. Transparent ones are laid on white."""
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        raise RcnnError(f"an image has shape (H, W), (H, W, 3) or (H, W, 4), channels last; got {array.shape}")
    check_size(array.shape[1], array.shape[0])
    pixels = _to_uint8(array)
    if depth == "contrast" and is_16_bit(array):
        colours = array[:, :, :3]
        low, high = _used_range(colours)
        # Multiples of 257 are an 8-bit picture that was saved in 16 bits.
        if 0 < high - low < 2**15 and (colours % 257).any():
            pixels[:, :, :3] = stretched(colours)
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    if pixels.shape[2] == 4:
        rgba = Image.fromarray(pixels)
        return np.array(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba))[:, :, :3]
    return pixels


def has_plain_scale(array: np.ndarray) -> bool:
    """Whether the values are floats from 0 to 1, or whole numbers from 0 to 255."""
    return _is_fractions(array) or bool(array.min() >= 0 and array.max() <= 255 and (array == np.rint(array)).all())


def stretched(array: np.ndarray) -> np.ndarray:
    """The range that an image uses, spread over 0 to 255. All channels share one scale, which keeps the hues."""
    low, high = _used_range(array)
    scaled = (array.astype(np.float32).clip(low, high) - low) * (255 / (high - low or 1))
    return np.rint(scaled).astype(np.uint8)


def _used_range(array: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest value, unless they belong to a sensor's dead or hot pixels.

    Those stand alone, so the values that fill a 2x2 block give the range, with a margin for fine detail.
    A percentile would also cut off a small, hot object, which may be the very thing to find.
    The ends of 16 bits mark missing data or a saturated sensor, so even a large patch of them sets no range.
    """
    low, high = float(array.min()), float(array.max())
    if min(array.shape[:2]) < 2:
        return low, high
    if is_16_bit(array) and (measured := (array > 0) & (array < 65535)).any() and not measured.all():
        array = np.where(measured, array, np.uint16(np.median(array[measured])))
    darker, brighter = np.minimum(array[:-1], array[1:]), np.maximum(array[:-1], array[1:])
    block_low = float(np.maximum(brighter[:, :-1], brighter[:, 1:]).min())
    block_high = float(np.minimum(darker[:, :-1], darker[:, 1:]).max())
    margin = (block_high - block_low) / 4
    return (max(low, block_low - margin), min(high, block_high + margin)) if margin > 0 else (low, high)


def _is_fractions(array: np.ndarray) -> bool:
    return array.dtype.kind in "bf" and bool(array.min() >= 0 and array.max() <= 1)


def _to_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if is_16_bit(array):
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind not in "buif":
        raise RcnnError(f"an image holds numbers; got an array of {array.dtype}")
    if not has_plain_scale(array):
        raise RcnnError(
            f"the scale of {array.dtype} pixels from {array.min():g} to {array.max():g} is unclear; "
            "give uint8, uint16, or floats from 0 to 1"
        )
    return (np.rint(array * np.float32(255)) if _is_fractions(array) else array).astype(np.uint8)
