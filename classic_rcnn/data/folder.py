"""The files of a data set."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from classic_rcnn.data import names
from classic_rcnn.data.images import find_images, is_image
from classic_rcnn.data.listing import Listing, find_files, list_folder
from classic_rcnn.data.names import bare_stem
from classic_rcnn.errors import RcnnError

IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|pictures", re.IGNORECASE)
_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}
_FEW = 8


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
        self.label_folders: set[tuple[str, ...]] = set()  #: those with a label file in or under them
        self._by_folder: dict[str, dict[str, list[Path]]] = {}

    @cached_property
    def listing(self) -> Listing:
        """The files, and the exports that were passed by. A folder that holds only ``detect``'s output means those."""
        listing = list_folder(self.root)
        if not listing.files and all(export.parent == self.root for export in listing.exports):
            return Listing([path for export in listing.exports for path in find_files(export)], [])
        return listing

    @cached_property
    def files(self) -> list[Path]:
        """Every file, except VOC's masks and the contents of run folders."""
        files = self.listing.files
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
        likely = [p for p in beside if IMAGE_FOLDER.fullmatch(p.name) or names.split_alias(p.name) in names.STANDARD]
        return [image for path in likely for image in find_images(path)]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """The files that have one of these suffixes, in any letter case."""
        return [path for path, suffix in zip(self.files, self._suffixes, strict=True) if suffix in suffixes]

    def has_image(self, name: str) -> bool:
        """Whether some image has this name, apart from its folder and suffix."""
        return bare_stem(name) in self._by_stem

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

    def note_labels(self, files: Iterable[Path]) -> None:
        """Remember where label files lie, since a folder with labels of its own is a data set of its own."""
        for parts in {path.parts[:-1] for path in files}:
            self.label_folders.update(parts[:end] for end in range(1, len(parts) + 1))

    def images_named(self, name: str, near: Iterable[Sequence[str]]) -> list[Path]:
        """The images with this stem. Of many, only those under the rarest folder that a path in ``near`` mentions."""
        stem = bare_stem(name)
        paths = self._by_stem.get(stem, [])
        if len(paths) <= _FEW:
            return paths
        # Every video has a frame 0001, and ranking them all for each label would take quadratic time.
        if stem not in self._by_folder:
            self._by_folder[stem] = defaultdict(list)
            for path in paths:
                for part in set(path.parts[:-1]):
                    self._by_folder[stem][part].append(path)
        for mentioned in near:
            groups = [self._by_folder[stem][part] for part in mentioned if part in self._by_folder[stem]]
            if groups:
                return min(groups, key=len)
        return paths

    def uploaded_as(self, name: str) -> list[Path]:
        """The images whose spaces or brackets Label Studio would have changed, to give this name after its hash."""
        plain, original = names.earlier_names(name)
        return self._by_upload_name.get(bare_stem(original), []) if original != plain else []

    @cached_property
    def image_folders(self) -> dict[str, dict[tuple[str, ...], set[str]]]:
        """By a folder's name, each folder of images that has it, with the stems of those images."""
        index: dict[str, dict[tuple[str, ...], set[str]]] = defaultdict(lambda: defaultdict(set))
        for stem, paths in self._by_stem.items():
            for path in paths:
                index[path.parts[-2]][path.parts[:-1]].add(stem)
        return index

    @cached_property
    def _suffixes(self) -> list[str]:
        return [path.suffix.lower() for path in self.files]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.images:
            index[bare_stem(path.name)].append(path)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[Path]]:
        index = defaultdict[str, list[Path]](list)
        for stem, paths in self._by_stem.items():
            index[re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))] += paths
        return {stem: paths for stem, paths in index.items() if stem not in self._by_stem}
