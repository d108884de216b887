"""Files and numbers, parsed with errors that name the place."""

import codecs
import io
import math
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeVar
from xml.etree import ElementTree
from xml.parsers import expat

import msgspec
import yaml

from classic_rcnn.data import limits
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.images import IMAGE_SUFFIXES
from classic_rcnn.data.records import too_many_boxes
from classic_rcnn.errors import RcnnError

T = TypeVar("T")

ONLY_CLASS = "object"  #: the class of boxes that name none
START = rb"\A(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*"  #: a pattern for what may precede a file's first word
IMAGE_PATH = re.compile(rb"(?i)\.(?:%s)\b" % "|".join(suffix[1:] for suffix in sorted(IMAGE_SUFFIXES)).encode())

HEAD_BYTES = 65_536
_CHUNK_BYTES = 4_000_000
_FLAGS = {"": False, "0": False, "false": False, "no": False, "-1": False, "1": True, "true": True, "yes": True}


def begins_with(path: Path, pattern: bytes) -> bool:
    """Whether a pattern occurs near the start of a file."""
    try:
        with _open(path) as file:
            # Without its zero bytes a UTF-16 file is recognised too, so it is refused and not overlooked.
            return re.search(pattern, file.read(HEAD_BYTES).replace(b"\0", b"")) is not None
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


def _open(path: Path) -> BinaryIO:
    if not stat.S_ISREG(path.stat().st_mode):
        raise RcnnError(f"{path}: not a regular file")
    return path.open("rb", buffering=0)


@contextmanager
def _within(path: Path, limit: int) -> Iterator[BinaryIO]:
    """The open file, if its size is within the limit."""
    try:
        with _open(path) as file:
            if _size(file) > limit:
                raise RcnnError(f"{path}: past the limit of {limit // 10**6:,} MB for a file of its kind")
            yield file
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise RcnnError(f"{path}: the text is not UTF-8; save the file as UTF-8") from None


def _read_bytes(path: Path, limit: int) -> bytes:
    with _within(path, limit) as file:
        return file.read()


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


@contextmanager
def open_text(path: Path, limit: int = limits.MAX_FILE_BYTES) -> Iterator[TextIO]:
    """A text file within the limits, to be read line by line."""
    with _within(path, limit) as file:
        if _size(file) > limits.MAX_ITEMS:
            if sum(max(chunk.count(b"\n"), chunk.count(b"\r")) for chunk in _chunks(file)) > limits.MAX_ITEMS:
                raise RcnnError(f"{path}: past the limit of {limits.MAX_ITEMS:,} lines; divide it into several")
            file.seek(0)
        with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
            yield text


def read_text(path: Path, limit: int = limits.MAX_FILE_BYTES) -> str:
    with open_text(path, limit) as text:
        return text.read()


def read_lines(path: Path) -> list[str]:
    """A text file's lines, as an editor counts them."""
    return re.split(r"\r\n?|\n", read_text(path))


def read_json(path: Path, schema: type[T], format: str, box: bytes | None = None) -> T:
    """Decode the fields that ``schema`` names. The others are skipped, which spares most of a COCO file.

    ``box`` is a pattern that matches once a box, and alike for the boxes of one image. With it, an image with far
    too many boxes is refused before the file is in memory.
    """
    with _within(path, limits.MAX_JSON_BYTES) as file:
        if box and _size(file) > limits.MAX_BOXES_PER_IMAGE:
            _count_boxes(file, box, path)
        content = file.read()
        try:
            return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=schema, strict=False)
        except RecursionError:
            raise RcnnError(f"{path}: its lists and objects are nested past the limit of the JSON parser") from None
        except (msgspec.DecodeError, ValueError) as error:
            content.decode()  # gives the plainer message, if the encoding is at fault
            raise RcnnError(f"{path}: cannot be read as {format} labels: {error}") from None


def _count_boxes(file: BinaryIO, box: bytes, path: Path) -> None:
    """Look at all of a file's start and at an eighth of the rest, which finds a gross excess at little cost."""
    counts: Counter[bytes] = Counter()
    for number, chunk in enumerate(_chunks(file), start=1):
        counts.update(re.findall(box, chunk))
        if max(counts.values(), default=0) > limits.MAX_BOXES_PER_IMAGE:
            raise too_many_boxes(path)
        if number >= 8:
            file.seek(7 * _CHUNK_BYTES, os.SEEK_CUR)
    file.seek(0)


def _check_depth(depth: int) -> None:
    if depth > limits.MAX_DEPTH:
        raise ValueError(f"it is nested past the limit of {limits.MAX_DEPTH} levels")


class _YamlLoader(yaml.BaseLoader):
    """Keeps every value as text, since a class may be called "no" or "007"."""

    depth = aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > limits.MAX_YAML_ALIASES:
            raise ValueError(f"past the limit of {limits.MAX_YAML_ALIASES} aliases")
        _check_depth(self.depth)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def read_yaml(path: Path) -> Any:
    text = read_text(path, limits.MAX_YAML_BYTES)
    try:
        return yaml.load(text, _YamlLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise RcnnError(f"{path}: cannot be read as YAML: {' '.join(str(error).split())}") from None


def read_xml(path: Path, root_tag: str) -> ElementTree.Element:
    """The outer element. Tags are in lower case, and without any namespace."""
    content = _read_bytes(path, limits.MAX_FILE_BYTES).lstrip()
    if content.count(b"<") - content.count(b"</") > limits.MAX_ITEMS:
        raise RcnnError(f"{path}: past the limit of {limits.MAX_ITEMS:,} elements; divide it into several")
    try:
        root = _parse_xml(content)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise RcnnError(f"{path}: cannot be read as XML: {error}") from None
    if root.tag != root_tag:
        raise RcnnError(f"{path}: the outer element is <{root.tag}>, not <{root_tag}>")
    return root


def _parse_xml(content: bytes) -> ElementTree.Element:
    """Expat stops when a handler raises; under ElementTree's own parser it goes on, and expands the entities."""
    tree, open_tags = ElementTree.TreeBuilder(), []

    def start(tag: str, attributes: dict[str, str]) -> None:
        open_tags.append(sys.intern(tag.rpartition("}")[2].lower()))
        _check_depth(len(open_tags))
        tree.start(open_tags[-1], attributes)

    def doctype(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, and XML entities are not expanded; remove it")

    parser = expat.ParserCreate(namespace_separator="}")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: tree.end(open_tags.pop())
    parser.CharacterDataHandler = tree.data
    parser.Parse(content, True)
    return tree.close()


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
