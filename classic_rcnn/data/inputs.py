"""The files to detect in: images, videos, and folders of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from classic_rcnn.data.images import ImageSource, find_files, is_image
from classic_rcnn.data.names import fold, path_parts
from classic_rcnn.data.records import listed
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".m2ts", ".flv", ".3gp"}
)
DRAWN, COUNTS, RESULTS = "drawn", "counts.csv", "detections.json"  #: what ``detect`` writes into its folder

_RESULT_NAMES = frozenset({COUNTS, RESULTS, "coco-labels", "voc-labels", "yolo-labels"})
_PHONE_SUFFIXES = frozenset({".heic", ".heif", ".avif"})  # few programs open these, so they are drawn as JPEG


@dataclass(frozen=True)
class Input:
    path: Path
    name: str  #: a relative path for what is written about it, unique in any letter case

    @property
    def is_video(self) -> bool:
        return is_video(self.path)


class Inputs(NamedTuple):
    files: list[Input]
    passed_over: list[Path]  #: the files in the folders that are neither images nor videos


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_inputs(sources: Sequence[Path]) -> Inputs:
    """Every image and video, once each. Folders are searched all the way down, but not for earlier results."""
    found: dict[Path, tuple[Path, str]] = {}
    others: list[Path] = []
    for source in sources:
        if source.is_file():
            found.setdefault(source.resolve(), (source, source.name))
            continue
        if not source.is_dir():
            raise RcnnError(f"{source}: no such file or folder")
        files = _without_results(source, find_files(source))
        rest = [path for path in files if not (is_image(path) or is_video(path))]
        if len(rest) == len(files):
            only = f", only {listed([path.name for path in rest])}" if rest else ""
            raise RcnnError(f"{source}: holds no images or videos{only}")
        others += rest
        for path in files:
            if is_image(path) or is_video(path):
                found.setdefault(path.resolve(), (path, path.relative_to(source).as_posix()))
    names = picture_names(relative for _, relative in found.values())
    inputs = [Input(path, name) for (path, _), name in zip(found.values(), names, strict=True)]
    return Inputs(inputs, [path for path in dict.fromkeys(others) if path.resolve() not in found])


def each_image(sources: Any, every: int = 1) -> Iterator[ImageSource]:
    """The images among these sources and in their folders, and every Nth frame of their videos."""
    is_one_image = isinstance(sources, bytes) or getattr(sources, "ndim", 4) < 4 or not isinstance(sources, Iterable)
    for source in [sources] if isinstance(sources, str | PathLike) or is_one_image else sources:
        if not isinstance(source, str | PathLike):
            yield source
            continue
        for found in find_inputs([Path(source)]).files:
            if found.is_video:
                from classic_rcnn.data.video import Video  # PyAV is slow to import

                yield from (frame.pixels for frame in Video(found.path).frames(every))
            else:
                yield found.path


def picture_names(relative_paths: Iterable[str]) -> list[str]:
    """A name for the drawn copy of each file. Names that would clash, on any file system, are numbered."""
    names, taken, copies = [], set[str](), Counter[str]()
    for relative in relative_paths:
        path = Path(relative)
        suffix = ".mp4" if is_video(path) else path.suffix if is_image(path) else ".png"
        suffix = ".jpg" if path.suffix.lower() in _PHONE_SUFFIXES else suffix
        wanted = PurePosixPath(*path_parts(relative) or ["image"]).with_suffix(suffix)
        name = str(wanted)
        while fold(name) in taken:
            copies[fold(str(wanted))] += 1
            name = str(wanted.with_stem(f"{wanted.stem}-{copies[fold(str(wanted))] + 1}"))
        taken.add(fold(name))
        names.append(name)
    return names


def _without_results(source: Path, files: list[Path]) -> list[Path]:
    """Leave out the tables and the exported images of an earlier ``detect``, which may lie among the user's files."""
    holds_results = cache(lambda folder: (folder / DRAWN / OUTPUT_MARK).is_file())

    def is_result(path: Path) -> bool:
        parts = path.relative_to(source).parts
        return any(
            part in _RESULT_NAMES and holds_results(source.joinpath(*parts[:depth])) for depth, part in enumerate(parts)
        )

    return [path for path in files if not is_result(path)]
