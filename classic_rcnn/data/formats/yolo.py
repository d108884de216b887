"""YOLO: a text file for each image, with class names in a YAML file or ``classes.txt``."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.formats.lists import read_class_list, read_split_list
from classic_rcnn.data.formats.yolo_rows import Classes, read_objects, refuse_false_polygons
from classic_rcnn.data.images import find_images, is_image
from classic_rcnn.data.limits import MAX_DEPTH
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.data.records import Annotations, Record
from classic_rcnn.errors import RcnnError

SUFFIXES = (".yaml", ".yml")

_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_NUMBER = re.compile(r"[0-9]{1,9}")
_NO_LABEL_FILE = "images with no label file, read as background"


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb"""(?m)(^|\xbf|\xfe|[\r{,])\s{0,8}["']?names["']?\s*:""")


def find(folder: Folder) -> list[Path]:
    """The YAML files, and the label files in folders that no YAML file stands above."""
    configs = [path for path in folder.with_suffix(*SUFFIXES) if recognises(path)]
    homes = {config.parent for config in configs}
    return configs + [path for path in _label_files(folder) if homes.isdisjoint(path.parents)]


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for config in files:
        if config.suffix.lower() != ".txt":
            _read_config(config, folder, found)
    taken = {record.source for record in found.records}
    loose = [path for path in files if path.suffix.lower() == ".txt" and path not in taken]
    if loose:
        _read_loose(loose, folder.root, None, None, folder, found)
    return found


def _label_files(folder: Folder) -> list[Path]:
    """The text files that hold rows of numbers, and their blank or damaged neighbours."""
    rows = rb"\A(\xef\xbb\xbf|\xff\xfe)?\s*\d+(\.0*)?([ \t,]+[-+\d.eE]+){4}"
    files = parsing.one_file_an_image(folder, ".txt", lambda path: parsing.begins_with(path, rows))
    return [path for path in files if not _is_list(path, folder.has_image(path.stem))]


def _is_list(path: Path, has_image: bool) -> bool:
    """Whether a text file among the labels lists the classes, or a split's images."""
    return path.name.lower() in _CLASS_LISTS or (not has_image and names.split_alias(path.stem) in names.STANDARD)


def _read_config(path: Path, folder: Folder, found: Annotations) -> None:
    config = parsing.read_yaml(path)
    classes, keypoints = _config_classes(config, path), _config_keypoints(config, path)
    found.classes |= dict.fromkeys(classes.values(), path)
    splits = {} if folder.image_root else _config_splits(config, path, folder, found)
    if not splits:
        labels = [label for label in _label_files(folder) if label.is_relative_to(path.parent)]
        _read_loose(labels, path.parent, classes, keypoints, folder, found)
        return
    members: dict[Path, list[str]] = defaultdict(list)
    undivided = splits.get("train") == splits.get("val") and splits.keys() == {"train", "val"}
    for split, images in splits.items():
        for image in images:
            members[image] += [] if undivided else [split]
    labels_of = _labels_beside(list(members), folder, found)
    if not any(labels_of.values()):  # the labels are in a folder of some other name
        for text in _label_files(folder):
            labels_of |= dict.fromkeys(folder.locate(Record(text, text.stem)).paths, text)
    if keypoints is None:
        refuse_false_polygons(filter(None, labels_of.values()))
    for image, own_splits in members.items():
        label = labels_of[image]
        if label is None:
            found.fault(_NO_LABEL_FILE, folder.name_of(image))
        objects = read_objects(label, classes, keypoints, found) if label else []
        found.records.append(Record(label or path, image.name, objects, own_splits, path=image, relative=True))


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
    """The images of each split. An entry is a folder, a text file that lists images, or a list of these."""
    base = config["path"] if isinstance(config.get("path"), str) else ""
    splits: dict[str, list[Path]] = defaultdict(list)
    for split, entry in _config_entries(config):
        place = _nearby(entry, path.parent, base)
        if place is None:
            found.fault("splits that are not where their YAML file says", f"{path.name}: {entry}")
        elif place.is_dir():
            splits[split] += find_images(place)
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
        listings[home] = {image_stem(path.stem): path for path in texts if not path.name.startswith(".")}
    labels = {image: listings[image.parent].get(image_stem(image.name)) for image in images}
    for home, listing in listings.items():
        present = {image_stem(path.name) for path in home.iterdir() if is_image(path)}
        for stem, path in listing.items():
            if stem not in present and not _is_list(path, has_image=False):
                found.fault("labels with no image, left out", folder.name_of(path))
    return labels


def _read_loose(
    labels: list[Path], home: Path, classes: Classes | None, keypoints: int | None, folder: Folder, found: Annotations
) -> None:
    """Read label files that no YAML file leads to. Folder names or ``train.txt`` lists give the splits."""
    classes_in = {
        place: classes or _class_list(place, folder, found) for place in dict.fromkeys(p.parent for p in labels)
    }
    listed: dict[str, set[str]] = defaultdict(set)
    for path in folder.with_suffix(".txt"):
        split = names.split_alias(path.stem)
        if path.parent == home and split in names.STANDARD and path not in labels:  # test1.jpg has labels too
            for line in read_split_list(path, folder, found):
                listed[image_stem(line)].add(split)
                if not folder.has_image(line):
                    found.fault(f"images that {path.name} lists but that are missing, left out", line)

    def splits_of(path: Path) -> list[str]:
        return folder.splits_of(path) or sorted(listed.get(image_stem(path.stem), []))

    if keypoints is None:
        refuse_false_polygons(labels)
    objects = {path: read_objects(path, classes_in[path.parent], keypoints, found) for path in labels}
    records = [Record(path, path.stem, objects[path], splits_of(path), relative=True) for path in labels]
    labelled = {image for record in records for image in folder.locate(record).paths}
    known = labelled | {record.path for record in found.records}
    for image in folder.images if labelled else []:
        if image not in known and (home == folder.root or folder.image_root or image.is_relative_to(home)):
            found.fault(_NO_LABEL_FILE, folder.name_of(image))
            records.append(Record(image, image.name, [], splits_of(image), path=image))
    found.records += records


def _class_list(place: Path, folder: Folder, found: Annotations) -> Classes | None:
    """The names in the nearest class list at or above a folder of labels."""
    for home in (place, *place.parents):
        if not home.is_relative_to(folder.root):
            break
        for path in [*(home / name for name in _CLASS_LISTS), *sorted(home.glob("[!.]*.names"))]:
            if path.is_file() and (listed := read_class_list(path)):
                found.classes |= dict.fromkeys(listed, path)
                return dict(enumerate(listed))
    found.notes.append(f"No YAML file or classes.txt names the classes in {place}, so their numbers are used.")
    return None
