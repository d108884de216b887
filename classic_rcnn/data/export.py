"""Writing samples as a data set that this package and labelling tools can read."""

import json
import re
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from classic_rcnn.boxes import centres, sizes
from classic_rcnn.data import names
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.images import is_image, needs_converting
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path, write_file
from classic_rcnn.outputs import check_output

_UNSAFE = re.compile(r'[<>:"|?*\x00-\x1f\ud800-\udfff]')
# Windows' device names, and the stems of YOLO's class lists.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|classes|labels", re.IGNORECASE)
_MAX_STEM_BYTES = 180


def check_export(format: str, folder: Path) -> None:
    """Raise if :func:`export_labels` would refuse."""
    if format not in _WRITERS:
        raise RcnnError(f"cannot export {format!r}; the formats are: {', '.join(_WRITERS)}")
    check_output(
        folder, None, "already holds files, which may be corrected labels; export to a new folder", is_folder=True
    )


def export_labels(dataset: Dataset, format: str, folder: Path) -> Path:
    """Write images and ``coco``, ``voc`` or ``yolo`` labels into a new or empty folder, and return it."""
    check_export(format, folder)
    image_folder, write_labels = _WRITERS[format]
    files = _file_names(dataset)
    try:
        for sample, name in zip(dataset, files, strict=True):
            _write_image(sample, folder / image_folder / name)
        write_labels(dataset, files, folder)
    except OSError as error:
        raise RcnnError(f"{folder}: cannot export: {error}") from None
    return folder


def _file_names(dataset: Dataset) -> list[Path]:
    """Flat file names, as labelling tools expect: safe anywhere, and distinct in any case or suffix."""
    taken: set[str] = set()
    files = []
    for sample in dataset:
        name = Path(_UNSAFE.sub("_", "_".join(names.path_parts(sample.name))).strip(". ") or "image")
        base = (name.stem if is_image(name) else name.name).encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
        base = f"_{base}" if _RESERVED.fullmatch(base) or base.startswith(".") else base
        stems = (f"{base}-{number}" if number > 1 else base for number in count(1))
        stem = next(stem for stem in stems if names.image_stem(stem) not in taken)
        taken.add(names.image_stem(stem))
        original = sample.path or name
        suffix = ".jpg" if sample.path and needs_converting(sample.path) else original.suffix
        files.append(Path(stem + (suffix if is_image(original) else ".png")))
    return files


def _write_image(sample: Sample, path: Path) -> None:
    with atomic_path(path) as partial:
        if sample.path and is_image(sample.path) and not needs_converting(sample.path):
            shutil.copyfile(sample.path, partial)
        else:
            Image.fromarray(sample.image()).save(partial, quality=95)


def _short(value: float) -> float:
    """A coordinate to a thousandth of a pixel; a whole one as an integer."""
    rounded = round(float(value), 3)
    return int(rounded) if rounded.is_integer() else rounded


def _write_coco(dataset: Dataset, files: list[Path], folder: Path) -> None:
    images, annotations = [], []
    for sample, file in zip(dataset, files, strict=True):
        images.append({"id": sample.id, "file_name": file.name, "width": sample.width, "height": sample.height})
        for row, bbox in enumerate(np.hstack([sample.boxes[:, :2], sizes(sample.boxes)])):
            annotation = {
                "image_id": sample.id,
                "category_id": dataset.category_ids[sample.labels[row]],
                "bbox": [_short(value) for value in bbox],
                "area": _short(sample.areas[row]),
                "iscrowd": int(sample.crowd[row]),
                "segmentation": [],
            }
            annotations.append(annotation | ({"difficult": 1} if sample.difficult[row] else {}))
    document = {
        "info": {},
        "licenses": [],
        "images": images,
        "categories": [
            {"id": number, "name": name, "supercategory": ""}
            for number, name in zip(dataset.category_ids, dataset.classes, strict=True)
        ],
        "annotations": [{"id": number, **item} for number, item in enumerate(annotations, start=1)],
    }
    write_file(folder / "annotations" / "instances_default.json", json.dumps(document))


def _write_voc(dataset: Dataset, files: list[Path], folder: Path) -> None:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    for sample, file in zip(dataset, files, strict=True):
        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = file.name
        add(root, "size", width=sample.width, height=sample.height, depth=3)
        for (x1, y1, x2, y2), label, difficult in zip(sample.boxes, sample.labels, sample.difficult, strict=True):
            name = dataset.classes[label]
            item = add(root, "object", name=name, pose="Unspecified", truncated=0, difficult=int(difficult))
            # The minima are 1-based. They stay below the maxima, or a box one pixel wide would have no area.
            xmin, ymin = min(x1 + 1, x2 - 0.01), min(y1 + 1, y2 - 0.01)
            add(item, "bndbox", xmin=_short(xmin), ymin=_short(ymin), xmax=_short(x2), ymax=_short(y2))
        ElementTree.indent(root)
        write_file(folder / "Annotations" / file.with_suffix(".xml"), ElementTree.tostring(root, "unicode"))
    write_file(folder / "ImageSets" / "Main" / "default.txt", "".join(f"{file.stem}\n" for file in files))
    # Without this list, CVAT's importer expects VOC's own twenty classes. Its syntax cannot hold every name.
    if not any(":" in name or name.startswith("#") for name in dataset.classes):
        write_file(folder / "labelmap.txt", "".join(f"{name}:::\n" for name in dataset.classes))


def _write_yolo(dataset: Dataset, files: list[Path], folder: Path) -> None:
    for sample, file in zip(dataset, files, strict=True):
        boxes = sample.boxes[~sample.crowd].astype(np.float64)
        rows = np.hstack([centres(boxes), sizes(boxes)]) / ([sample.width, sample.height] * 2)
        lines = [
            f"{label} {' '.join(f'{value:.8f}' for value in row)}\n"
            for label, row in zip(sample.labels[~sample.crowd], rows, strict=True)
        ]
        write_file(folder / "labels" / "default" / file.with_suffix(".txt"), "".join(lines))
    for home in (folder, folder / "labels" / "default"):  # LabelImg wants the list beside the labels
        write_file(home / "classes.txt", "".join(f"{name}\n" for name in dataset.classes))
    # CVAT drops two folders from each image's path, and would import every box twice if `val` repeated `train`.
    config = {"train": "images/default", "names": dict(enumerate(dataset.classes))}
    write_file(folder / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


_WRITERS: dict[str, tuple[str, Callable[[Dataset, list[Path], Path], None]]] = {
    "coco": ("images", _write_coco),
    "voc": ("JPEGImages", _write_voc),
    "yolo": ("images/default", _write_yolo),
}
