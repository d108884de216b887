"""The files that ``detect`` was given: images, videos, and folders of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from classic_rcnn.data.images import find_files, is_image
from classic_rcnn.errors import RcnnError

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})


@dataclass(frozen=True)
class Input:
    path: Path
    name: str  #: a relative path for what is written about it, unique in any letter case

    @property
    def is_video(self) -> bool:
        return _is_video(self.path)


def find_inputs(sources: Sequence[Path]) -> list[Input]:
    """Every image and video, once each. Folders are searched all the way down."""
    inputs: dict[Path, Input] = {}
    taken: set[str] = set()
    for path, relative in (found for source in sources for found in _files_of(source)):
        if path.resolve() not in inputs:
            name = PurePosixPath(relative.as_posix())
            suffix = ".mp4" if _is_video(path) else name.suffix if is_image(path) else ".png"
            unique, copy = name.with_suffix(suffix), 1
            while str(unique).casefold() in taken:
                copy += 1
                unique = name.with_name(f"{name.stem}-{copy}{suffix}")
            taken.add(str(unique).casefold())
            inputs[path.resolve()] = Input(path, str(unique))
    return list(inputs.values())


def _files_of(source: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_file():
        yield source, Path(source.name)
        return
    if not source.is_dir():
        raise RcnnError(f"{source}: no such file or folder")
    files = [path for path in find_files(source) if is_image(path) or _is_video(path)]
    if not files:
        raise RcnnError(f"{source}: holds no images or videos")
    yield from ((path, path.relative_to(source)) for path in files)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES
