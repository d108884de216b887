"""YOLO: a text file for each image, with class names in a YAML file or ``classes.txt``."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.formats.coco import Category
from classic_rcnn.data.formats.lists import apply_image_lists, read_class_list, read_split_list
from classic_rcnn.data.formats.yolo_rows import Classes, read_objects, refuse_misread_rows
from classic_rcnn.data.images import find_images, is_image
from classic_rcnn.data.limits import MAX_DEPTH
from classic_rcnn.data.names import fold_file_name, path_parts
from classic_rcnn.data.pairing import fitting_images, pair
from classic_rcnn.data.records import Annotations, Record
from classic_rcnn.errors import RcnnError

SUFFIXES = (".yaml", ".yml")

_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels", "obj.names")
_NUMBER = re.compile(r"[0-9]{1,9}")


class _Naming(NamedTuple):
    """What a YAML file or a class list says of the label files under it."""

    home: Path
    classes: Classes | None
    keypoints: int | None = None  #: how many numbers follow each box; None if nothing says
    is_closed: bool = False  #: a YAML file has chosen which of the files are read


class _Notes(Struct):
    categories: list[Category]


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb"""(?m)(^|\xbf|\xfe|[\r{,])\s{0,8}["']?names["']?\s*:""")


def find(folder: Folder) -> list[Path]:
    """The YAML files, and the label files."""
    return [path for path in folder.with_suffix(*SUFFIXES) if recognises(path)] + _label_files(folder)


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    configs = [path for path in files if path.suffix.lower() != ".txt"]
    # A YAML file that the user named stands alone, and the label files are searched for only if it needs them.
    labels = cache(lambda: _label_files(folder) if folder.file else [p for p in files if p.suffix.lower() == ".txt"])
    namings = {config.parent: _read_config(config, labels, folder, found) for config in configs}
    if not (folder.file and found.records):
        taken = {record.source for record in found.records}
        _read_loose([path for path in labels() if path not in taken], namings, folder, found)
    return found


def _label_files(folder: Folder) -> list[Path]:
    """The text files that hold rows of numbers, and their blank or damaged neighbours."""
    rows = rb"\A(\xef\xbb\xbf|\xff\xfe)?\s*\d+(\.0*)?([ \t,]+[-+\d.eE]+){4}"
    files = parsing.one_file_an_image(folder, ".txt", lambda path: parsing.begins_with(path, rows))
    return [path for path in files if not _is_list(path, folder.has_image(path.stem))]


def _is_list(path: Path, has_image: bool) -> bool:
    """Whether a text file among the labels lists the classes, or a split's images."""
    return path.name.lower() in _CLASS_LISTS or (not has_image and names.split_alias(path.stem) in names.STANDARD)


def _read_config(path: Path, labels: Callable[[], list[Path]], folder: Folder, found: Annotations) -> _Naming:
    """Read the splits that a YAML file leads to, if it leads to any."""
    config = parsing.read_yaml(path)
    classes, keypoints = _config_classes(config, path), _config_keypoints(config, path)
    found.classes |= dict.fromkeys(classes.values(), path)
    splits = {} if folder.image_root else _config_splits(config, path, folder, found)
    members: dict[Path, list[str]] = defaultdict(list)
    undivided = splits.get("train") == splits.get("val") and splits.keys() == {"train", "val"}
    for split, images in splits.items():
        for image in images:
            members[image] += [] if undivided or image.parts[-2] == "default" else [split]  # CVAT's name for no split
    labels_of = _labels_beside(list(members), folder, found)
    if members and not any(labels_of.values()):  # the labels are in a folder of some other name
        texts = [Record(text, text.stem) for text in labels()]
        for record, images in fitting_images(texts, folder, found.notes).items():
            labels_of |= dict.fromkeys(images, record.source)
    refuse_misread_rows(filter(None, labels_of.values()), keypoints)
    for image, own in members.items():
        label = labels_of[image]
        objects = read_objects(label, classes, keypoints, found) if label else []
        record = Record(label or path, image.name, objects, own, path=image, implied=not label, relative=True)
        found.records.append(record)
    return _Naming(path.parent, classes, keypoints, is_closed=bool(splits))


def _config_classes(config: Any, path: Path) -> Classes:
    listed = config.get("names") if isinstance(config, dict) else None
    if isinstance(listed, list):
        listed = {str(index): name for index, name in enumerate(listed)}
    if not isinstance(listed, dict) or not all(_NUMBER.fullmatch(k) and isinstance(v, str) for k, v in listed.items()):
        raise RcnnError(f"{path}: `names` must be a list of class names, or a map from numbers to names")
    return dict(sorted((int(key), name) for key, name in listed.items()))


def _config_keypoints(config: dict[str, Any], path: Path) -> int | None:
    """How many numbers of keypoints follow each box; None if the file does not say."""
    match config.get("kpt_shape"):
        case None:
            return 0 if config.get("task") in ("segment", "obb") else None
        case [str(count), "2" | "3" as size] if _NUMBER.fullmatch(count):
            return int(count) * int(size)
    raise RcnnError(f"{path}: `kpt_shape` must be the number of keypoints and 2 or 3, such as [17, 3]")


def _config_splits(config: dict[str, Any], path: Path, folder: Folder, found: Annotations) -> dict[str, list[Path]]:
    """The images of each split. An entry is a folder, an image, a text file that lists images, or a list of these."""
    base = config["path"] if isinstance(config.get("path"), str) else ""
    splits: dict[str, list[Path]] = defaultdict(list)
    for split, entry in _config_entries(config):
        place = _nearby(entry, path.parent, base)
        if place is None:
            found.fault("splits that are not where their YAML file says", f"{path.name}: {entry}")
        elif place.is_dir():
            splits[split] += find_images(place)
        elif is_image(place):
            splits[split].append(place)
        else:
            for line in read_split_list(place, folder, found):
                if image := _nearby(line, place.parent) or _nearby(line, path.parent, base):
                    splits[split].append(image)
                else:
                    found.fault(f"images that {place.name} lists but that are missing, left out", line)
    return {split: images for split, images in splits.items() if images}


def _config_entries(config: dict[str, Any]) -> list[tuple[str, str]]:
    """Each split's name with each of its entries, once."""
    pairs = (
        (split, entry)
        for key, entries in config.items()
        if (split := names.split_alias(key)) in names.STANDARD
        for entry in (entries if isinstance(entries, list) else [entries])
        if isinstance(entry, str) and entry not in ("", "null", "~")
    )
    return list(dict.fromkeys(pairs))


def _nearby(entry: str, home: Path, base: str = "") -> Path | None:
    """Where a path leads that may start with a stray ``../``, or with the folders of another machine."""
    entry, base = entry.replace("\\", "/"), base.replace("\\", "/")
    parts = path_parts(f"{base}/{entry}")
    if len(parts) > MAX_DEPTH:
        return None
    if not parts and entry.startswith("/"):  # the data set's root, not the disk's
        return home
    # Leading folders are dropped one by one, but never the last that names a split.
    last = max((i for i, part in enumerate(parts) if names.split_alias(part) in names.STANDARD), default=len(parts) - 1)
    tails = [home.joinpath(*parts[start:]) for start in range(last + 1)]
    for place in [*tails[:1], home / base / entry, *tails[1:]]:
        if os.path.exists(place):  # noqa: PTH110 (Path.exists raises on names that cannot be paths)
            return Path(os.path.normpath(place))
    return None


def _labels_beside(images: list[Path], folder: Folder, found: Annotations) -> dict[Path, Path | None]:
    """Each image's label file: at its place under ``images``, but under ``labels``; or next to it."""
    listings: dict[Path, dict[str, Path]] = {}
    for home in dict.fromkeys(image.parent for image in images):
        parts = home.parts
        mirrors = [
            Path(*parts[:i], name, *parts[i + 1 :])
            for i in range(len(parts))
            for name in ("labels", "Labels")
            if parts[i].lower() in ("images", "jpegimages")
        ]
        texts = [path for place in (home, home / "labels", *mirrors) for path in sorted(place.glob("*.[tT][xX][tT]"))]
        listing = {fold_file_name(path.stem): path for path in texts if not path.name.startswith(".")}
        present = {stem for path in home.iterdir() if is_image(path) for stem in _label_stems(path)}
        for stem in sorted(listing.keys() - present):
            if original := next((name for name in names.earlier_names(stem) if fold_file_name(name) in present), None):
                listing.setdefault(fold_file_name(original), listing[stem])
            elif not _is_list(listing[stem], has_image=False):
                found.fault("labels with no image, left out", folder.name_of(listing[stem]))
        listings[home] = listing
    return {image: next(filter(None, map(listings[image.parent].get, _label_stems(image))), None) for image in images}


def _label_stems(image: Path) -> tuple[str, str]:
    """The labels of ``a.jpg`` are in ``a.txt``, or else in ``a.jpg.txt``."""
    name = fold_file_name(image.name)
    return name.rpartition(".")[0].strip(), name


def _read_loose(labels: list[Path], namings: dict[Path, _Naming], folder: Folder, found: Annotations) -> None:
    """Read the label files that no YAML file leads to. Lists, else the names of folders, give their splits."""
    chosen_from = {record.source.parts[:-1] for record in found.records if not record.implied}
    by_folder = defaultdict(list)
    for path in labels:
        by_folder[path.parts[:-1]].append(path)
    namings_of: dict[Path, _Naming] = {}
    for place, paths in by_folder.items():
        naming = None if place in chosen_from else _naming(paths[0].parent, namings, folder, found)
        if naming and not naming.is_closed:
            namings_of |= dict.fromkeys(paths, naming)
        else:
            for path in [path for path in paths if folder.has_image(path.stem)]:
                found.fault("label files that the YAML file's splits do not include, left out", folder.name_of(path))
    for (_, keypoints), group in groupby(namings_of, lambda path: (namings_of[path].home, namings_of[path].keypoints)):
        refuse_misread_rows(group, keypoints)
    records = []
    for path, naming in namings_of.items():
        objects = read_objects(path, naming.classes, naming.keypoints, found)
        records.append(Record(path, path.stem, objects, folder.splits_of(path), relative=True))
    found.records += records
    pair(found, folder)
    if places := {(namings_of[record.source].home, record.path.parts[:-1]) for record in records if record.path}:
        backgrounds = _backgrounds(places, folder, found)
        found.records += backgrounds
        apply_image_lists(records + backgrounds, folder, found)


def _backgrounds(places: set[tuple[Path, tuple[str, ...]]], folder: Folder, found: Annotations) -> list[Record]:
    """The images with no label file. ``places`` pairs each class list's folder with those of its labelled images.

    A data set reaches as far as the folder that holds both, so unlabelled photos beside it are not background.
    """
    known = {record.path for record in found.records}
    images = [image for image in folder.images if image not in known]
    if not folder.image_root:
        reach = tuple({os.path.commonpath([home, Path(*place)]).rstrip(os.sep) + os.sep for home, place in places})
        images = [image for image in images if str(image).startswith(reach)]
    return [Record(image, image.name, [], folder.splits_of(image), path=image, implied=True) for image in images]


def _naming(place: Path, namings: dict[Path, _Naming], folder: Folder, found: Annotations) -> _Naming:
    """What the nearest YAML file or class list, at or above a folder of labels, says."""
    homes = [home for home in (place, *place.parents) if home.is_relative_to(folder.root)]
    config = next((namings[home] for home in homes if home in namings), None)
    for home in homes:
        if home in namings:
            return namings[home]
        if classes := _listed_classes(home, found):
            return _Naming(home, classes, config.keypoints if config else None)
    # Darknet's names may lie in a folder of settings, such as cfg/.
    apart = [path for path in folder.with_suffix(".names") if path.parts[:-1] not in folder.label_folders]
    if len(apart) == 1 and (classes := _listed_classes(apart[0].parent, found)):
        return _Naming(folder.root, classes)
    found.notes.append(f"No YAML file or classes.txt names the classes in {place}, so their numbers are used.")
    return _Naming(folder.root, None)


def _listed_classes(home: Path, found: Annotations) -> Classes:
    """The classes that a folder lists. Label Studio's numbers may differ from the order of its ``classes.txt``."""
    classes, source = {}, home / "notes.json"
    if source.is_file() and parsing.begins_with(source, rb'"categories"\s*:\s*\[\s*\{\s*"id"'):
        categories = parsing.read_json(source, _Notes, "Label Studio").categories
        classes = {category.id: str(category.name) for category in categories}
    if list(classes) == list(range(len(classes))):
        for path in [*(home / name for name in _CLASS_LISTS), *sorted(home.glob("[!.]*.names"))]:
            if path.is_file() and (listed := read_class_list(path)):
                classes, source = dict(enumerate(listed)), path
                break
    found.classes |= {classes[number]: source for number in sorted(classes)}
    return classes
