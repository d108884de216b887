"""Text on pictures, in any script for which this machine has a font.

DejaVu Sans, which comes with matplotlib, has Latin, Greek and Cyrillic letters. Any other letter is drawn in the first
of the system's fonts that has it.
"""

from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from PIL import ImageDraw, ImageFont


def can_draw(text: str) -> bool:
    """Whether some font has each letter. The others are drawn as empty boxes."""
    return all(map(_font_file_for, text))


def text_width(text: str, size: int) -> float:
    return sum(font.getlength(part) for part, font in _parts(text, size))


def draw_text(draw: ImageDraw.ImageDraw, x: float, y: float, text: str, size: int, colour: tuple[int, ...]) -> None:
    """Draw one line, whose baseline starts at ``x, y``."""
    for part, font in _parts(text, size):
        draw.text((x, y), part, colour, font, anchor="ls")
        x += font.getlength(part)


def font_families(text: str) -> list[str]:
    """The names of the fonts that the text needs, for matplotlib."""
    return list(dict.fromkeys(font.getname()[0] or "sans" for _, font in _parts(f"a{text}", 12)))


def _parts(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    runs = groupby(text, key=lambda letter: _font_file_for(letter) or _usual_font_file())
    return [("".join(letters), _font(file, size)) for file, letters in runs]


@cache
def _font_file_for(letter: str) -> str | None:
    if letter.isascii() or _has(_usual_font_file(), letter):
        return _usual_font_file()
    return next((file for file in _system_font_files() if _has(file, letter)), None)


def _has(file: str, letter: str) -> bool:
    try:
        font = _font(file, 16)
        return bytes(font.getmask(letter)) != bytes(font.getmask("\uffff"))  # no font has this one
    except (OSError, ValueError):  # a damaged font, or one of emoji in fixed sizes
        return False


@lru_cache(maxsize=64)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _usual_font_file() -> str:
    """Found without importing matplotlib, which is slow."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@cache
def _system_font_files() -> list[str]:
    """Plain faces come first. macOS's Last Resort font is left out, since it draws a placeholder for every letter."""
    from matplotlib import font_manager

    def fanciness(file: str) -> int:
        return sum(word in Path(file).name.lower() for word in ("serif", "bold", "black", "light", "thin", "italic"))

    return sorted(sorted(file for file in font_manager.findSystemFonts() if "LastResort" not in file), key=fanciness)
