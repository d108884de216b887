"""When two names mean the same class, image or split, and which ids new classes get."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from urllib.parse import unquote

from classic_rcnn.data.images import IMAGE_SUFFIXES

STANDARD = ("train", "val", "trainval", "test")
ALL = "all"  #: the one split of data that defines none
OTHER = "other"  #: images whose labels name no split, beside others that do
UNLISTED = "unlisted"  #: labelled images that their data set's split lists leave out

_ODD_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ", "\u200b\u2060\ufeff")
_UPLOAD_PREFIX = re.compile(r"(^|[/\\])[0-9a-f]{8}(?:-|__)(?=[^/\\]+$)")
_SPLIT = re.compile(
    r"(?:(?P<trainval>train[-_ ]?val)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?:[-_ ]?(?:set|data))?[-_ ]?\d*",
    re.IGNORECASE,
)
_SPLIT_WORD = re.compile(rf"(?<![a-z]){_SPLIT.pattern}(?![a-z])", re.IGNORECASE)


def tidy(name: str) -> str:
    """A class name as it is kept: trimmed, with plain spaces for no-break ones, and none of no width."""
    return name.translate(_ODD_SPACES).strip()


def fold(name: str) -> str:
    """The form in which class names are compared: tidied, in one letter case and one Unicode spelling."""
    return fold_file_name(tidy(name))


def fold_file_name(name: str) -> str:
    """The form in which file names are compared."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def path_parts(written: str) -> list[str]:
    """The names in a path from any operating system, without ``.`` and ``..``."""
    return [part for part in written.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]


def image_stem(written: str) -> str:
    """The folded name in a path, without an image's suffix."""
    name = fold_file_name(written.replace("\\", "/").rpartition("/")[2])
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix in IMAGE_SUFFIXES else name


def bare_stem(written: str) -> str:
    """The same without a second suffix either, so that ``a.png.jpg`` is found from its label file ``a.png.txt``."""
    stem = image_stem(written)
    return image_stem(stem) if "." in stem else stem


def earlier_names(written: str) -> tuple[str, str]:
    """What a file may have been called before Label Studio made its name a URL, and before it added a hash."""
    plain = unquote(written.rpartition("?d=")[2].partition("?")[0])
    return plain, _UPLOAD_PREFIX.sub(r"\1", plain)


def split_alias(name: str) -> str:
    """A split's standard name: ``train2017`` is ``train``, ``valid`` is ``val``. Others are only folded."""
    match = _SPLIT.fullmatch(name.strip())
    return (match and match.lastgroup) or fold(name)


def split_in(names: Sequence[str]) -> str | None:
    """The split that a path's parts speak of, as ``instances_val2017`` does. The last such part decides."""
    for name in reversed(names):
        splits = {match.lastgroup for match in _SPLIT_WORD.finditer(name)}
        if len(splits) == 1:
            return splits.pop()
    return None


def category_ids(classes: Sequence[str], known: Iterable[tuple[str, int]]) -> list[int]:
    """An id for each class: the first free one that ``known`` pairs with its name, else a new one."""
    ids: dict[str, int] = {}
    taken: set[int] = set()
    for name, number in known:
        if fold(name) not in ids and number not in taken:
            ids[fold(name)] = number
        taken.add(number)
    unused = count(max(taken, default=0) + 1)
    return [ids[fold(name)] if fold(name) in ids else next(unused) for name in classes]


def positions(classes: Iterable[str]) -> Mapping[str, int]:
    """Each class's index, by its folded name."""
    return {fold(name): index for index, name in enumerate(classes)}
