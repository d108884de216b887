"""TIFF files that hold something other than one grey or colour picture, and how to say so."""

import struct
from typing import IO

from PIL import ImageSequence, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from classic_rcnn.errors import RcnnError

_NUMBER_KINDS = {2: "signed integers", 3: "floats"}
_PREVIEW_OR_MASK = 0b101  # bits of the NewSubfileType tag


def require_one_picture(image: TiffImagePlugin.TiffImageFile) -> None:
    """Raise where Pillow would read the first page or band alone. Previews and a pyramid's levels are no pages."""
    if image.mode != "RGB" and image.tag_v2.get(Tag.SamplesPerPixel, 1) > len(image.getbands()):
        raise _unreadable_layout(image.tag_v2)
    if image.is_animated:
        width = image.width
        pages = sum(
            not image.tag_v2.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK and page.width > width // 2 + 1
            for page in ImageSequence.Iterator(image)
        )
        image.seek(0)
        if pages > 1:
            raise RcnnError(f"the TIFF has {pages} pages; save each page that you need as an image of its own")


def explain_refusal(file: IO[bytes]) -> None:
    """Raise the true cause if a file that Pillow cannot identify is a sound TIFF."""
    file.seek(0)
    head = file.read(16)
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(head if head[2:3] == b"+" else head[:8])  # + marks a BigTIFF
        file.seek(tags.next or 0)
        tags.load(file)
    except (SyntaxError, struct.error, IndexError, OverflowError):
        return
    if Tag.StripOffsets in tags or Tag.TileOffsets in tags:
        raise _unreadable_layout(tags)


def _unreadable_layout(tags: TiffImagePlugin.ImageFileDirectory_v2) -> RcnnError:
    bands, bits = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.BitsPerSample, (1,))[0]
    kind = _NUMBER_KINDS.get(tags.get(Tag.SampleFormat, (1,))[0], "integers")
    return RcnnError(
        f"this kind of TIFF, with {bands} {'band' if bands == 1 else 'bands'} of {bits}-bit {kind}, is not read; "
        "save it as grey or RGB, in 8 or 16 bits"
    )
