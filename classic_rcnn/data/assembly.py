"""From a reader's records to a collection: the steps that every format shares."""

import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import count
from pathlib import Path

from classic_rcnn.data import names
from classic_rcnn.data.cleaning import clean
from classic_rcnn.data.collection import Collection, with_unique_ids
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.images import Header, read_header
from classic_rcnn.data.limits import MAX_CLASSES, MAX_SPLITS
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.data.records import Annotations, Record, listed
from classic_rcnn.errors import RcnnError

_UNREAD_IMAGES = (
    ".gif",
    ".jp2",
    ".jxl",
    ".dcm",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".exr",
    ".psd",
    ".svg",
    ".pdf",
)
_NUMBER = re.compile(r"[0-9][0-9_]{0,14}")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # what XML cannot hold


def assemble(format: str, found: Annotations, folder: Folder, need_images: bool) -> Collection:
    """Merge the class names, clean the boxes, and sort the samples into splits."""
    name_of = _image_names(found.records, folder)
    numbers = _image_numbers({name for record, name in name_of.items() if record.id is None})
    classes, label_of = _merge_classes(found)
    splits = _group(_usable(found, folder, need_images), name_of, found)

    records = list(dict.fromkeys(record for members in splits.values() for record in members))
    source_name = lru_cache(maxsize=1)(folder.name_of)  # the records of one file come together
    places = [_place(source_name(record.source), record) for record in records]
    cleaned = clean(records, [_header(record, found) for record in records], places, label_of, found)
    samples = {}
    for record, objects in zip(records, cleaned, strict=True):
        name = name_of[record]
        image_id = numbers[name] if record.id is None else record.id
        samples[record] = Sample(image_id, name, record.path or folder.root / name, *objects)

    datasets = {}
    for split, members in splits.items():
        if len({samples[record].id for record in members}) < len(members):
            found.notes.append(f"The files of split {split!r} repeat image ids, so the later images got new ones.")
        sources = dict.fromkeys(record.source for record in members)
        known = [pair for source in sources for pair in found.category_ids.get(source, [])]
        own = with_unique_ids([samples[record] for record in members])
        datasets[split] = Dataset(classes, own, names.category_ids(classes, known))
    return Collection(format, classes, datasets, found.problems(), found.notes)


def _image_names(records: list[Record], folder: Folder) -> dict[Record, str]:
    """A name for each record's image; two records share one if they mean the same image."""
    name_of = {}
    homes = {source: folder.name_of(source.parent) for source in {r.source for r in records if not r.path}}
    for record in records:
        if record.path:
            name_of[record] = folder.name_of(record.path)
        else:
            name_of[record] = "/".join(path_parts(f"{homes[record.source]}/{record.image}"))
    return name_of


def _image_numbers(image_names: set[str]) -> dict[str, int]:
    """Ids that stay as images are added: the stem if that is a number, else the stem's CRC-32.

    Images that would share an id take the CRC-32 of their whole name.
    """
    numbers = {}
    for name in sorted(image_names):
        stem = image_stem(name)
        numbers[name] = int(stem.replace("_", "")) if _NUMBER.fullmatch(stem) else _crc(stem)
    taken = Counter(numbers.values())
    for name in [name for name, number in numbers.items() if taken[number] > 1]:
        numbers[name] = next(number for number in count(_crc(name)) if number not in taken)
        taken[numbers[name]] = 1
    return numbers


def _crc(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _merge_classes(found: Annotations) -> tuple[list[str], dict[str, int]]:
    """The class list, declared classes first, and each spelling's index in it."""
    used = {item.label: record.source for record in found.records for item in record.objects}
    spellings: dict[str, list[str]] = defaultdict(list)
    for label in [*found.classes, *sorted((label for label in used if label is not None), key=names.fold)]:
        source = found.classes.get(label) or used[label]
        if not names.tidy(label):
            raise RcnnError(f"{source}: a class has no name")
        if _NOT_TEXT.search(label.strip()):
            raise RcnnError(f"{source}: the class {label[:40]!r} holds a control character")
        spellings[names.fold(label)].append(label)
        if len(spellings) > MAX_CLASSES:
            raise RcnnError(f"{source}: past the limit of {MAX_CLASSES:,} classes")
    for labels in spellings.values():
        distinct = dict.fromkeys(unicodedata.normalize("NFC", names.tidy(label)) for label in labels)
        if len(distinct) > 1:
            found.fault("class names that differ only in case, read as one class", " = ".join(distinct))
    classes = [names.tidy(labels[0]) for labels in spellings.values()]
    return classes, {label: index for index, labels in enumerate(spellings.values()) for label in labels}


def _usable(found: Annotations, folder: Folder, need_images: bool) -> list[Record]:
    """The records to keep. Labels with no image, and images with no labels, are counted."""
    usable, to_convert = [], []
    unread = {names.fold_file_name(path.stem): path for path in folder.with_suffix(*_UNREAD_IMAGES)}
    for record in found.records:
        if record.path or not (need_images or (record.relative and min(record.size) < 1)):
            usable.append(record)
        elif image := unread.get(names.fold_file_name(Path(record.image).stem)) or unread.get(image_stem(record.image)):
            to_convert.append(folder.name_of(image))
            found.fault("labelled images of a kind that is not read, left out; save them as PNG", to_convert[-1])
        else:
            found.fault("labels with no image, left out", _place(folder.name_of(record.source), record))
    if to_convert and not usable:
        raise RcnnError(f"{folder.root}: images of this kind are not read; save them as PNG: {listed(to_convert)}")
    if not usable:
        first = found.records[0]
        raise RcnnError(
            f"{first.source}: found neither its image {first.image!r} nor any other that is labelled, under "
            f"{folder.image_root or folder.root}; name the folder of images with --images"
        )
    labelled = {record.path for record in usable if record.path}
    if not folder.file:  # one file of several is not expected to cover every image
        for image in folder.images:
            if image not in labelled:
                found.fault("images with no labels, left out", folder.name_of(image))
    return usable


def _group(records: list[Record], name_of: dict[Record, str], found: Annotations) -> dict[str, list[Record]]:
    """Each split's records, with no image twice."""
    in_a_split = {name_of[record] for record in records if record.splits}
    splits: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in records:
        name = name_of[record]
        if not record.splits and name in in_a_split:
            continue
        for split in record.splits or [names.OTHER if in_a_split else names.ALL]:
            first = splits[split].setdefault(name, record)
            if len(splits) > MAX_SPLITS:
                raise RcnnError(f"{record.source}: past the limit of {MAX_SPLITS:,} splits")
            if first is not record and first.objects != record.objects:
                where = f"{name} in {first.source.name} and {record.source.name}"
                found.fault("images labelled twice and differently, first labels kept", where)
    if "trainval" in splits:  # training takes it, so it must hold what another folder adds to train or val
        for name, record in [*splits.get("train", {}).items(), *splits.get("val", {}).items()]:
            splits["trainval"].setdefault(name, record)
    order = [split for split in names.STANDARD if split in splits] + sorted(splits.keys() - names.STANDARD)
    return {split: list(splits[split].values()) for split in order}


def _header(record: Record, found: Annotations) -> Header | None:
    """A damaged image stays in the data set, so that training stops on it and does not quietly go without."""
    if record.path:
        try:
            return read_header(record.path)
        except RcnnError as error:
            found.unreadable.append(str(error))
    return None


def _place(source_name: str, record: Record) -> str:
    """The label file, and the image too where the file's name does not tell it."""
    return source_name if record.image.startswith(record.source.stem) else f"{source_name}: {record.image}"
