"""The original R-CNN object detector: faithful, readable and fast.

The public names are imported on first use, so that ``import classic_rcnn`` does not load torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from classic_rcnn.boxes import box_iou as box_iou
    from classic_rcnn.data.dataset import Dataset as Dataset
    from classic_rcnn.data.images import load_image as load_image
    from classic_rcnn.data.loading import load_dataset as load_dataset
    from classic_rcnn.detections import Detections as Detections
    from classic_rcnn.detector import Detector as Detector
    from classic_rcnn.errors import RcnnError as RcnnError
    from classic_rcnn.experiments.api import ablate as ablate
    from classic_rcnn.ops.nms import nms as nms
    from classic_rcnn.ops.warping import warp as warp
    from classic_rcnn.proposals.search import selective_search as selective_search
    from classic_rcnn.recipe.recipe import Recipe as Recipe
    from classic_rcnn.report.explain.api import explain as explain
    from classic_rcnn.runs.api import train as train
    from classic_rcnn.runs.evaluating import evaluate as evaluate

__version__ = "0.3.0"

# torch's threads wait for each other by spinning for milliseconds. When another program has one of the cores, that
# makes training tens of times slower. A short spin costs nothing on an idle machine. OpenMP reads this as it loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

_HOMES = {
    "ablate": "experiments.api",
    "box_iou": "boxes",
    "explain": "report.explain.api",
    "nms": "ops.nms",
    "Dataset": "data.dataset",
    "Detections": "detections",
    "Detector": "detector",
    "RcnnError": "errors",
    "Recipe": "recipe.recipe",
    "evaluate": "runs.evaluating",
    "load_dataset": "data.loading",
    "load_image": "data.images",
    "selective_search": "proposals.search",
    "train": "runs.api",
    "warp": "ops.warping",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
