"""``explain``, for Python and for the command."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from classic_rcnn.data.images import ImageSource
from classic_rcnn.detections import MinScore
from classic_rcnn.report.explain.destination import check_destination

if TYPE_CHECKING:
    from classic_rcnn.detector import Detector
    from classic_rcnn.report.explain.trace import Trace


def explain(
    image: ImageSource,
    out: str | PathLike[str],
    *,
    model: "Detector | str | PathLike[str] | None" = None,
    min_score: MinScore | None = None,
    device: str = "auto",
) -> "Trace":
    """Follow one image through a model, step by step, and write that as one HTML page.

    ``model`` is a detector, or the folder of a run or of a saved model; by default it is the bundled one.
    """
    check_destination(Path(out))  # before the slow imports, so that a mistake is told at once
    title = Path(image).name if isinstance(image, str | PathLike) else "An image"

    from classic_rcnn.detector import Detector
    from classic_rcnn.onnx_detector import OnnxDetector

    if isinstance(model, Detector):
        detector, name = model, "the model"
    else:
        detector = Detector.load(model, device=device)
        name = "the bundled VOC model" if model is None else f"the model “{Path(model).resolve().name}”"
    if isinstance(detector, OnnxDetector):
        detector.refuse("be explained step by step")

    from classic_rcnn.report.explain.page import write_explanation
    from classic_rcnn.report.explain.trace import follow

    trace = follow(detector, detector.read(image), min_score)
    write_explanation(Path(out), trace, title=title, model=name)
    return trace
