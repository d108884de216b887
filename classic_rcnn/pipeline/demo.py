"""The demo: every stage of the paper on generated shapes, in about a minute."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from classic_rcnn.data.demo import write_demo_data
from classic_rcnn.detector import Detector
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.run import Run
from classic_rcnn.pipeline.source import Source
from classic_rcnn.recipe import Recipe
from classic_rcnn.report.drawing import draw_detections, save_image, sheet

_SHORTER = {"proposals.limit": 150, "finetune.iterations": 60}


def run_demo(folder: Path, machine: Machine, overwrite: bool = False) -> dict[str, Any]:
    """Train and evaluate; leave the data in ``folder/data`` and the pictures in ``folder/pictures``."""
    recipe, kept = Recipe.preset("small", _SHORTER), folder / "data"
    # The data waits elsewhere until the run has made sure that the folder holds nothing of the user's.
    with TemporaryDirectory() as scratch:
        splits = Source.of(write_demo_data(Path(scratch))).splits()
        run = Run(folder, splits, recipe, machine, source=Source.of(kept), overwrite=overwrite)
        shutil.copytree(scratch, kept, dirs_exist_ok=True)
        metrics = run.evaluate()
        detector = Detector.load(folder, device=machine.device_name)
        images = [sample.image() for sample in splits.test.samples[:12]]
    drawn = [draw_detections(image, detector.detect(image), detector.classes) for image in images]
    save_image(folder / "pictures" / "shapes.jpg", sheet(drawn, columns=4))
    return metrics
