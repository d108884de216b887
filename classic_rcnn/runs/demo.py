"""The demo: every stage of the paper on generated shapes, and the bundled model on photographs."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from classic_rcnn.data.demo import write_demo_data
from classic_rcnn.data.images import load_image
from classic_rcnn.detector import Detector
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.report.drawing import draw_detections, save_image, sheet
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source

_SHORTER = {"proposals.limit": 150, "finetune.iterations": 60, "finetune.foreground": 16, "finetune.background": 48}


def run_demo(folder: Path, machine: Machine, overwrite: bool = False) -> dict[str, Any]:
    """Train and evaluate; leave the data in ``folder/data`` and the pictures in ``folder/pictures``."""
    recipe, kept = Recipe.preset("small", _SHORTER), folder / "data"
    # The data waits elsewhere until the run has made sure that the folder holds nothing of the user's.
    with TemporaryDirectory() as scratch:
        splits = Source.of(write_demo_data(Path(scratch))).splits()
        with Run(folder, splits, recipe, machine, source=Source.of(kept), overwrite=overwrite) as run:
            shutil.copytree(scratch, kept, dirs_exist_ok=True)
            metrics, detector = run.evaluate(), run.train()
        images = [sample.image() for sample in splits.test.samples[:12]]
    save_image(folder / "pictures" / "shapes.jpg", _sheet_of_detections(detector, images, columns=4))
    return metrics


def draw_photographs(folder: Path, machine: Machine) -> None:
    """The bundled model, which needs no training, on the photographs that come with scikit-image."""
    from skimage import data

    detector = Detector.load(device=machine.device_name)
    photographs = [data.astronaut(), data.chelsea(), load_image(data.camera()), data.stereo_motorcycle()[0]]
    save_image(folder / "pictures" / "photographs.jpg", _sheet_of_detections(detector, photographs, columns=2))


def _sheet_of_detections(detector: Detector, images: list[np.ndarray], columns: int) -> np.ndarray:
    return sheet(
        [draw_detections(image, detector.detect(image), detector.classes) for image in images], columns=columns
    )
