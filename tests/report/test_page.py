import re

import numpy as np

from classic_rcnn import Dataset, Detections
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.voc import pr_curves
from classic_rcnn.report.page import write_report

IMAGE = np.zeros((40, 60, 3), np.uint8)


def report(folder, boxes, **parts):
    dataset = Dataset.from_arrays([IMAGE], [boxes], [[0] * len(boxes)], classes=["<b>café", "owl"])
    detections = [Detections(dataset[0].boxes[:1], np.ones(len(boxes))[:1], dataset[0].labels[:1])]
    nothing = {"title": "run", "pictures": [], "losses": [], "seconds": {}, "notes": [], "recipe_toml": ""}
    write_report(
        folder / "report.html",
        metrics=compute_metrics(dataset, detections),
        curves=pr_curves(dataset, detections),
        **nothing | parts,
    )
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_page_holds_everything_escaped_and_needs_no_other_file(tmp_path):
    page = report(
        tmp_path,
        [[0, 0, 10, 10], [20, 20, 30, 30]],
        title="cats & <dogs>",
        pictures=[('a "photo"', IMAGE)],
        losses=[2.0, 1.0],
        seconds={"proposals": 90, "svm": 0.5},
        notes=["a note"],
        recipe_toml="seed = 7",
    )
    shown = ["cats &amp; &lt;dogs&gt;", "&lt;b&gt;café", "54.5", "90 s", "a note", "owl", "seed = 7"]
    assert [text for text in shown if text not in page] == []
    assert "<dogs>" not in page
    assert re.findall(r'(?:src|href)="(.{11})', page) == ["data:image/"] * 3


def test_sections_with_nothing_to_show_are_left_out(tmp_path):
    page = report(tmp_path, [], seconds={"cached": 0})
    assert re.findall("<h2>(.*)</h2>", page) == ["Notes", "Time per stage"]
