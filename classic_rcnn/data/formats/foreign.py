"""Formats that are not read. They are recognised, so that a message can name them and say what to do."""

from pathlib import Path

from classic_rcnn.data.formats import parsing

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z", ".rar")

_NUMBER = rb"[-+]?[\d.]+"
_START = parsing.START

#: For each suffix, the formats that use it, each with a pattern that its files hold near their start.
_SIGNS: dict[str, dict[str, bytes]] = {
    ".json": {
        "Create ML labels": _START + rb'\[(?s:.*?)"coordinates"\s*:\s*\{',
        "VIA labels": rb'"(shape_attributes|_via_\w+)"',
        "Supervisely labels": rb'"classTitle"',
        "Datumaro labels": rb'"label_id"\s*:',
        "Labelbox labels": rb'"(data_row|Labeled Data)"',
        "VoTT labels": rb'"boundingBox"\s*:',
        "BDD100K labels": rb'"box2d"\s*:',
        "GeoJSON": rb'"FeatureCollection"',
        "a detector's COCO results, which are for `evaluate --detections`": _START + rb'\[\s*\{[^{}]*"image_id"',
    },
    ".jsonl": {"JSON Lines, as in a Hugging Face image folder": rb""},
    ".ndjson": {"JSON Lines": rb""},
    ".manifest": {"a SageMaker manifest": rb'"source-ref"'},
    ".txt": {
        "KITTI labels": _START + rb"[A-Za-z]\S*(?: +%s){14}" % _NUMBER,
        "DOTA labels": rb"(?m)^(?:%s +){8}[A-Za-z]" % _NUMBER,
        "MOT or VisDrone labels": _START + rb"\d+(?:, ?%s){7,9},?\s" % _NUMBER,
        "rows of an image's name and its boxes, as for Keras YOLO": rb"\.\w+ (?:\d+,){4}\d+\s",
        "rows in the order `x y width height class`, where YOLO has the class first": (
            _START + rb"(?:0?\.\d+ +){4}\d+\s*(?:[\r\n]|\Z)"
        ),
        "rows that start with a class's name, where YOLO has its number": (
            _START + rb"[A-Za-z][\w -]*?(?: +%s){4,5}\s*(?:[\r\n]|\Z)" % _NUMBER
        ),
    },
    ".csv": {
        "VIA labels": rb"region_shape_attributes",
        "Label Studio's CSV, where its JSON is read": rb'""original_width""',
    },
    ".xml": {"dlib labels": rb"<dataset>(?s:.*)<box "},
    ".xlsx": {"a spreadsheet, which can be saved as CSV": rb""},
    ".tfrecord": {"TFRecords": rb""},
    ".record": {"TFRecords": rb""},
    ".parquet": {"a Parquet table": rb""},
    ".mat": {"MATLAB data": rb""},
}

SUFFIXES = tuple(_SIGNS)
ADVICE = "export the labels as COCO, VOC or YOLO"


def format_of(path: Path) -> str | None:
    """What a file holds, if it is plainly in a format that is not read."""
    signs = _SIGNS.get(path.suffix.lower(), {})
    return next((name for name, pattern in signs.items() if parsing.begins_with(path, pattern)), None)
