"""The files of a data set, and which image a label means."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from classic_rcnn.data import names
from classic_rcnn.data.images import find_files, find_images, is_image
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.data.records import Record
from classic_rcnn.errors import RcnnError

_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|pictures", re.IGNORECASE)
_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}
_FEW = 8


class Match(NamedTuple):
    """The images that fit a label best, and how well: a greater rank is a better fit."""

    paths: list[Path]
    rank: tuple[int, ...] = ()


class Folder:
    """The label files and images at a path, listed once."""

    def __init__(self, path: Path, images: Path | None = None) -> None:
        if not path.exists():
            raise RcnnError(f"{path}: no such file or folder")
        # abspath removes ".." but leaves links alone, so that a linked image stays beside its labels.
        path = Path(os.path.abspath(path))  # noqa: PTH100
        self.file = path if path.is_file() else None  #: the annotation file, if the user named one
        self.root = path.parent if self.file else path
        self.image_root = Path(os.path.abspath(images)) if images else None  # noqa: PTH100
        self._by_folder: dict[str, dict[str, list[Path]]] = {}

    @cached_property
    def files(self) -> list[Path]:
        """Every file, except VOC's masks and the contents of run folders."""
        files = find_files(self.root)
        runs = {p.parent for p in files if p.name == "splits.json" and p.with_name("recipe.toml").exists()}
        skipped = tuple(f"{run}{os.sep}" for run in runs - {self.root})
        return [p for p in files if p.parts[-2] not in _MASK_FOLDERS and not str(p).startswith(skipped)]

    @cached_property
    def images(self) -> list[Path]:
        """The images that labels may mean."""
        if self.image_root:
            return find_images(self.image_root)
        images = [path for path in self.files if is_image(path)]
        if images:
            return images
        # The labels have a folder of their own, as in annotations/instances_val2017.json beside val2017/.
        beside = [path for path in sorted(self.root.parent.glob("*")) if path != self.root and path.is_dir()]
        likely = [p for p in beside if _IMAGE_FOLDER.fullmatch(p.name) or names.split_alias(p.name) in names.STANDARD]
        return [image for path in likely for image in find_images(path)]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """The files that have one of these suffixes, in any letter case."""
        return [path for path, suffix in zip(self.files, self._suffixes, strict=True) if suffix in suffixes]

    def has_image(self, name: str) -> bool:
        """Whether some image has this name, apart from its folder and suffix."""
        return image_stem(name) in self._by_stem

    def name_of(self, path: Path) -> str:
        """A short name for a file: its path from the image folder or the data set's."""
        for root in (self.image_root, self.root, self.root.parent):
            if root and path.parts[: len(root.parts)] == root.parts:
                return "/".join(path.parts[len(root.parts) :])
        return path.as_posix()

    def splits_of(self, path: Path, *, by_name: bool = False) -> list[str]:
        """The split that a file's folders speak of, if any; ``by_name`` lets its own name speak first."""
        folders = path.parts[len(self.root.parts) : -1]
        if self.file and names.split_alias(self.root.name) in names.STANDARD:
            folders = (self.root.name, *folders)
        split = names.split_in([*folders, path.stem] if by_name else folders)
        return [split] if split else []

    def locate(self, record: Record) -> Match:
        """Find a record's image. Paths in label files go stale, so only the stem has to agree."""
        for preference, written in ((1, record.image), (0, record.fallback)):
            parts = path_parts(written)
            if not parts:
                continue
            ranks = {path: _rank(path, parts, record) for path in self._candidates(parts, record)}
            if ranks:
                best = max(ranks.values())
                paths = [path for path, rank in ranks.items() if rank == best]
                return Match(_likeliest(paths, record), (preference, *best))
        return Match([])

    @cached_property
    def _suffixes(self) -> list[str]:
        return [path.suffix.lower() for path in self.files]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.images:
            index[image_stem(path.name)].append(path)
        return index

    def _candidates(self, parts: list[str], record: Record) -> list[Path]:
        stem = image_stem(parts[-1])
        paths = self._by_stem.get(stem, [])
        if not paths:  # the file may name an image outside the folders that were listed
            direct = os.path.normpath(os.path.join(record.source, "..", record.image.replace("\\", "/")))  # noqa: PTH118
            return [Path(direct)] if os.path.isfile(direct) and is_image(Path(direct)) else []  # noqa: PTH113
        if len(paths) <= _FEW:
            return paths
        # Every video has a frame 0001: look only under the rarest folder that the label mentions.
        if stem not in self._by_folder:
            self._by_folder[stem] = defaultdict(list)
            for path in paths:
                for name in set(path.parts[:-1]):
                    self._by_folder[stem][name].append(path)
        for mentioned in (parts[:-1], record.source.parts[:-1]):
            groups = [self._by_folder[stem][name] for name in mentioned if name in self._by_folder[stem]]
            if groups:
                return min(groups, key=len)
        return paths


def _rank(image: Path, written: list[str], record: Record) -> tuple[int, ...]:
    return *_folder_rank(image.parts[:-1], tuple(written[:-1]), record.source.parts[:-1]), image.name == written[-1]


@lru_cache(maxsize=256)  # most images share their folders
def _folder_rank(folders: tuple[str, ...], written: tuple[str, ...], label_folders: tuple[str, ...]) -> tuple[int, ...]:
    return (
        _agreeing(folders[::-1], written[::-1]),  # the written folders agree
        _agreeing(folders, label_folders),  # it lies near the label file
        len(set(folders) & set(label_folders)),  # images/a/ mirrors labels/a/
    )


def _agreeing(a: Sequence[str], b: Sequence[str]) -> int:
    """How many names two paths share from their start."""
    return sum(takewhile(bool, map(eq, a, b)))


def _likeliest(paths: list[Path], record: Record) -> list[Path]:
    """Among equally good fits, prefer the record's own split, then a folder of images to one of masks."""
    if len(paths) > 1:
        paths = [path for path in paths if names.split_in(path.parts[:-1]) in record.splits] or paths
        paths = [path for path in paths if _IMAGE_FOLDER.fullmatch(path.parent.name)] or paths
    return paths
