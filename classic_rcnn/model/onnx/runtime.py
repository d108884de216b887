"""Running an ONNX file of ours with ONNX Runtime, on whole images and on their tiles. This needs no torch."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.onnx.file import OUTPUTS, read_metadata, require_extra
from classic_rcnn.model.onnx.merging import merged
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.threads import default_jobs, stream

_ONLY_FATAL = 4  # of ONNX Runtime's levels of logging; its errors reach us as exceptions


class OnnxModel:
    """Several threads may run it at once."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise RcnnError(f"{path}: no such file")
        require_extra(path, "onnxruntime")
        try:
            self._session = new_session(path)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise RcnnError(f"{path}: damaged, or not an ONNX file ({_cause(error)})") from None
        self.path = path.absolute()
        self.metadata = read_metadata(path, self._session.get_modelmeta().custom_metadata_map)

    def run(self, pixels: np.ndarray, min_score: float, nms_iou: float) -> Detections:
        """One pass of the graph, on an RGB array."""
        settings = {"min_score": np.array(max(min_score, 0), np.float32), "nms_iou": np.array(nms_iou, np.float32)}
        try:
            boxes, scores, labels = self._session.run(OUTPUTS, {"image": np.ascontiguousarray(pixels), **settings})
        except Exception as error:
            raise RcnnError(f"{self.path}: ONNX Runtime could not run this file ({_cause(error)})") from None
        return Detections(boxes, scores.astype(np.float64), labels)

    def detect_in(
        self, images: Iterable[InputImage], recipe: Recipe, min_scores: np.ndarray, workers: int | None
    ) -> Iterator[tuple[InputImage, Detections]]:
        """Each whole image with its detections, best first. The ``workers`` take one view each; None is one worker."""
        iou = resolved(recipe.nms.iou)

        def in_view(task: tuple[InputImage, View]) -> tuple[InputImage, View, Detections]:
            image, view = task
            return image, view, self.run(view.crop(image.pixels), min_scores.min(), iou)

        tasks = ((image, view) for image in images for view in views_of(*image.size, recipe))
        for image, results in groupby(stream(in_view, tasks, workers or 1), key=lambda result: result[0]):
            _, views, parts = zip(*results, strict=True)
            found = parts[0] if len(parts) == 1 else merged(views, parts, recipe.nms, self.metadata)
            yield image, found.select(found.scores >= min_scores[found.labels])


def new_session(model: Path | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, _thread_count()
    # An idle thread that spins would take its core from the workers that decode, draw and run other images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _thread_count() -> int:
    """One for each core, or what ``OMP_NUM_THREADS`` says, as in torch."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return default_jobs(int(asked) or None if asked.isdecimal() else None)


def _cause(error: Exception) -> str:
    """The end of ONNX Runtime's message. The start has its codes, and the file's name again."""
    return str(error).strip().rpartition("failed:")[2].rpartition(" : ")[2].strip()
