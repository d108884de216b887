import re
from pathlib import Path

import numpy as np

from classic_rcnn import Dataset, Detections, Recipe
from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.report.advice import Origin
from classic_rcnn.report.page import write_report

IMAGE, BOXES = np.zeros((40, 60, 3), np.uint8), [[0, 0, 10, 10], [20, 20, 30, 30]]
MARKUP = r'<b id="x">$\café{$' + "long" * 30


def report(path, data, found, title="run", min_score=0.5, **parts):
    proposals, metrics = [as_boxes(BOXES[:1])] * len(data), compute_metrics(data, found, min_score)
    parts["origin"] = Origin(Path("run"), ["data"], data)
    write_report(
        path, title=title, data=data, proposals=proposals, found=found, metrics=metrics, recipe=Recipe(), **parts
    )
    return path


def headings(path):
    return re.findall("<h2>(.*)</h2>", path.read_text(encoding="utf-8"))


def test_the_page_holds_everything_with_names_as_text_and_fits_a_phone(tmp_path, open_page):
    data = Dataset.from_arrays([IMAGE] * 15, [BOXES] * 15, [[0, 1]] * 15, classes=[MARKUP, "猫"])
    found = [Detections(as_boxes(BOXES), np.array([0.9, 0.8]), np.array([0, 0]))] * 15
    parts = {"losses": [2.0, 1.0], "mining": [(9, 4, 1)], "seconds": {"proposals": 90}, "notes": ["a <note>"]}
    page = open_page(report(tmp_path / "report.html", data, found, "cats & <dogs>", **parts))

    assert page.locator("h2").all_inner_texts() == [
        "Notes", "AP by class", "AP by size", "Precision and recall", "Choosing a threshold", "Confusion matrix",
        "False positives by cause", "Misses by cause",
        "The worst mistakes", "Some test images", "Fine-tuning loss", "Hard-negative mining", "Time per stage",
        "Recipe", "What to do next",
    ]  # fmt: skip
    text = page.inner_text("body")
    shown = ["cats & <dogs>", "a <note>", "90 s", "seed = 0", "is found: 猫.", "猫 AP\xa00.0"]
    assert [part for part in shown if part not in text] == []
    assert page.locator("#x").count() == 0
    assert page.locator("#false-positives td:last-child").all_inner_texts() == ["0", "0", "15", "0", "15"]
    assert page.locator("#misses td:last-child").all_inner_texts() == ["15", "0", "0", "0", "0", "15"]
    assert page.locator("#confusion td").all_inner_texts() == ["15", "", "", "15", "", "", "", "", ""]
    row = page.locator("#thresholds tr").nth(1).locator("td").all_inner_texts()
    assert row == [MARKUP, "0.5", "15", "30", "50.0", "100.0", "0.86", "0.86"]
    caption = page.locator("#gallery figcaption").first.inner_text()
    assert caption.splitlines() == ["Another class", f"{MARKUP}, score 0.80", "猫, IoU 1.00", data[0].name]
    ending = page.inner_text("main > :last-child")
    assert "Label more images" in ending
    assert "rcnn detect photos --model run" in ending


def test_sections_with_nothing_to_show_are_left_out(tmp_path):
    data = Dataset.from_arrays([IMAGE], [[]], [[]], classes=["owl", "elk"])
    path = report(tmp_path / "report.html", data, [Detections.empty()], min_score={"owl": 0.1}, seconds={"cached": 0})
    assert headings(path) == ["Notes", "Some test images", "Time per stage", "Recipe", "What to do next"]
    assert "Label more images" in path.read_text(encoding="utf-8")
