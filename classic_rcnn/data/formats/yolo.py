"""YOLO: a text file for each image, with class names in a YAML file or ``classes.txt``."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from classic_rcnn.data import names
from classic_rcnn.data.dataset import MAX_CLASSES
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.images import find_images, is_image
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.data.records import Annotations, RawObject, Record, around, enclosing
from classic_rcnn.errors import RcnnError

SUFFIXES = (".yaml", ".yml")

Classes = dict[int, str]

_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_SLACK = 0.5  # how far past 0 or 1 a coordinate may lie; pixels given by mistake lie much further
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
        _read_loose(loose, folder.root, None, folder, found)
    return found


def _label_files(folder: Folder) -> list[Path]:
    """The text files that hold rows of numbers, and their blank or damaged neighbours."""
    rows = rb"\A(\xef\xbb\xbf|\xff\xfe)?\s*\d+(\.0*)?([ \t,]+[-+\d.eE]+){4}"
    files = parsing.one_file_an_image(folder, ".txt", lambda path: parsing.begins_with(path, rows))
    return [path for path in files if path.name.lower() not in _CLASS_LISTS]


def _read_config(path: Path, folder: Folder, found: Annotations) -> None:
    try:
        # BaseLoader keeps every value as text: a class may be called "no" or "007".
        config = yaml.load(parsing.read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise RcnnError(f"{path}: cannot be read as YAML: {' '.join(str(error).split())}") from None
    classes = _config_classes(config, path)
    found.classes += classes.values()
    splits = {} if folder.image_root else _config_splits(config, path, found)
    if not splits:
        labels = [label for label in _label_files(folder) if label.is_relative_to(path.parent)]
        _read_loose(labels, path.parent, classes, folder, found)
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
    for image, own_splits in members.items():
        label = labels_of[image]
        if label is None:
            found.fault(_NO_LABEL_FILE, folder.name_of(image))
        objects = _objects(label, classes) if label else []
        found.records.append(Record(label or path, image.name, objects, own_splits, path=image, relative=True))


def _config_classes(config: Any, path: Path) -> Classes:
    listed = config.get("names") if isinstance(config, dict) else None
    if isinstance(listed, list):
        listed = {str(index): name for index, name in enumerate(listed)}
    if not isinstance(listed, dict) or not all(k.isdecimal() and isinstance(v, str) for k, v in listed.items()):
        raise RcnnError(f"{path}: `names` must be a list of class names, or a map from numbers to names")
    return dict(sorted((int(key), name) for key, name in listed.items()))


def _config_splits(config: dict[str, Any], path: Path, found: Annotations) -> dict[str, list[Path]]:
    """The images of each split. An entry is a folder, a text file that lists images, or a list of these."""
    base = config["path"] if isinstance(config.get("path"), str) else ""
    splits: dict[str, list[Path]] = defaultdict(list)
    for key, entries in config.items():
        if (split := names.split_alias(key)) not in names.STANDARD:
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            place = _nearby(entry, path.parent, base)
            if place is None:
                found.fault("splits that are not where their YAML file says", f"{path.name}: {entry}")
            elif place.is_dir():
                splits[split] += find_images(place)
            else:
                for line in parsing.read_lines(place):
                    if image := _nearby(line, place.parent) or _nearby(line, path.parent, base):
                        splits[split].append(image)
                    else:
                        found.fault(f"images that {place.name} lists but that are missing, left out", line)
    return {split: images for split, images in splits.items() if images}


def _nearby(entry: str, home: Path, base: str = "") -> Path | None:
    """Where a path leads that may start with a stray ``../``, or with the folders of another machine."""
    entry, base = entry.replace("\\", "/"), base.replace("\\", "/")
    parts = path_parts(f"{base}/{entry}")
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
            if stem not in present and path.name.lower() not in _CLASS_LISTS:
                found.fault("labels with no image, left out", folder.name_of(path))
    return labels


def _read_loose(labels: list[Path], home: Path, classes: Classes | None, folder: Folder, found: Annotations) -> None:
    """Read label files that no YAML file leads to. Folder names or ``train.txt`` lists give the splits."""
    classes_in = {
        place: classes or _class_list(place, folder, found) for place in dict.fromkeys(p.parent for p in labels)
    }
    listed: dict[str, set[str]] = defaultdict(set)
    for path in folder.with_suffix(".txt"):
        if path.parent == home and (split := names.split_alias(path.stem)) in names.STANDARD:
            for line in parsing.read_lines(path):
                listed[image_stem(line)].add(split)

    def splits_of(path: Path) -> list[str]:
        return folder.splits_of(path) or sorted(listed.get(image_stem(path.stem), []))

    records = [Record(p, p.stem, _objects(p, classes_in[p.parent]), splits_of(p), relative=True) for p in labels]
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
            if path.is_file() and (listed := parsing.read_lines(path)):
                found.classes += listed
                return dict(enumerate(listed))
    found.notes.append(f"No YAML file or classes.txt names the classes in {place}, so their numbers are used.")
    return None


def _objects(path: Path, classes: Classes | None) -> list[RawObject]:
    objects = []
    for line_number, line in enumerate(parsing.read_text(path).splitlines(), start=1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        where = f"{path}, line {line_number}"
        index, *values = (parsing.number(word, "a value", where) for word in words)
        if index % 1 or int(index) not in (classes or range(MAX_CLASSES)):
            raise RcnnError(f"{where}: there is no class {words[0]}; the class list is numbered from 0")
        if any(not -_SLACK <= value <= 1 + _SLACK for value in values):
            raise RcnnError(f"{where}: YOLO coordinates run from 0 to 1, but these look like pixels: {line[:60]}")
        if len(values) in (4, 5):  # a fifth number is a detector's confidence
            corners = around(*values[:4])
        elif len(values) >= 6 and len(values) % 2 == 0:
            corners = enclosing(values[0::2], values[1::2])
        else:
            raise RcnnError(f"{where}: {len(words)} numbers are neither `class x y width height` nor a polygon")
        objects.append(RawObject(classes[int(index)] if classes else str(int(index)), corners))
    return objects
