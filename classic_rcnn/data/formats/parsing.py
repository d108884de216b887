"""Files and numbers, parsed with errors that name the place."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

import msgspec

from classic_rcnn.data.folder import Folder
from classic_rcnn.errors import RcnnError

T = TypeVar("T")

MAX_JSON_BYTES = 2_000_000_000
MAX_FILE_BYTES = 250_000_000  # XML and text take many times their size in memory

_HEAD_BYTES = 65_536
_FLAGS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def begins_with(path: Path, pattern: bytes) -> bool:
    """Whether a pattern occurs near the start of a file."""
    try:
        with path.open("rb") as file:
            # Without its zero bytes a UTF-16 file is recognised too, so it is refused and not overlooked.
            return re.search(pattern, file.read(_HEAD_BYTES).replace(b"\0", b"")) is not None
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None


def is_blank(path: Path) -> bool:
    """Whether a file holds only white space."""
    return not begins_with(path, rb"[^\s\xef\xbb\xbf]")


def one_file_an_image(folder: Folder, suffix: str, recognises: Callable[[Path], bool]) -> list[Path]:
    """The label files of a format with one for each image. Blank or damaged files beside them count too."""
    files = folder.with_suffix(suffix)
    recognised = {path for path in files if recognises(path)}
    homes = {path.parent for path in recognised}
    return [
        path
        for path in files
        if path in recognised or (path.parent in homes and (is_blank(path) or folder.has_image(path.stem)))
    ]


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise RcnnError(f"{path}: past the limit of {limit // 10**6:,} MB a file; divide it into several")
        return path.read_bytes()
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RcnnError(f"{path}: the text is not UTF-8; save the file as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """The lines of a list, trimmed, without blank ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path, schema: type[T], format: str) -> T:
    """Decode the fields that ``schema`` names. The others are skipped, which spares most of a COCO file."""
    try:
        return msgspec.json.decode(read_text(path, MAX_JSON_BYTES), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RcnnError(f"{path}: cannot be read as {format} labels: {error}") from None


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise ValueError("it has a DOCTYPE, and XML entities are not expanded; remove it")


def read_xml(path: Path, root_tag: str) -> ElementTree.Element:
    content = read_bytes(path).lstrip()
    try:
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_NoEntities()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise RcnnError(f"{path}: cannot be read as XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
    if root.tag != root_tag:
        raise RcnnError(f"{path}: the outer element is <{root.tag}>, not <{root_tag}>")
    return root


def number(text: str | None, what: str, where: object) -> float:
    """A finite number; ``what`` and ``where`` name it in the error."""
    if text is None or not text.strip():
        raise RcnnError(f"{where}: {what} is missing")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        hint = "; write decimals with a point" if "," in text else ""
        raise RcnnError(f"{where}: {what} is {text.strip()[:40]!r}, which is not a number{hint}")
    return value


def stated_size(width: str | None, height: str | None) -> tuple[float, float]:
    """An image's size as its labels state it, or zeros: the image itself has the last word."""
    try:
        return number(width, "width", ""), number(height, "height", "")
    except RcnnError:
        return 0, 0


def flag(text: str | None, what: str, where: object) -> bool:
    """A yes or no, as 0, 1, true or false; no text is no."""
    word = (text or "").strip().lower().removesuffix(".0")
    if word not in _FLAGS and word != "unspecified":
        raise RcnnError(f"{where}: {what} is {text!r}; write 0 or 1")
    return _FLAGS.get(word, False)
