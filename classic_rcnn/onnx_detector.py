"""The detector that :meth:`Detector.load` gives for an ONNX file. It runs without torch."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NoReturn

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.data.images import ImageSource
from classic_rcnn.detections import Detections, MinScore
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.onnx import file
from classic_rcnn.model.onnx.runtime import OnnxModel
from classic_rcnn.recipe.recipe import Recipe


@dataclass(frozen=True, eq=False, repr=False)
class OnnxDetector(Detector):
    model: OnnxModel  # type: ignore[assignment]

    @classmethod
    def open(cls, path: Path, device: str, **unused: object) -> "OnnxDetector":
        """``unused`` holds the arguments of :meth:`Detector.load` that only a model's folder takes."""
        if device not in ("auto", "cpu"):
            raise RcnnError(f"{path}: an ONNX file is run on the CPU, so the device must be auto or cpu, not {device}")
        if given := [f"{name}=" for name, value in unused.items() if value is not None]:
            raise RcnnError(f"{path}: an ONNX file is fixed when it is exported, so it takes no {' or '.join(given)}")
        model = OnnxModel(path)
        known, recipe = model.metadata, Recipe().override(model.metadata.recipe)
        return cls(known.classes, recipe, model, {}, known.min_score, known.trained_on, known.depth)

    def refuse(self, wish: str) -> NoReturn:
        raise RcnnError(
            f"{self.model.path}: an ONNX file gives only its final boxes, so it cannot {wish}; "
            "use the model that it was exported from"
        )

    def detect(
        self, image: ImageSource, min_score: MinScore | None = None, *, proposals: ArrayLike | None = None
    ) -> Detections:
        return super().detect(image, min_score) if proposals is None else self.refuse("score proposals=")

    def features(self, image: ImageSource, boxes: ArrayLike) -> np.ndarray:
        self.refuse("give features")

    def job_of(self, images: int) -> AbstractContextManager[None]:
        return nullcontext()

    def with_backbone(self) -> Detector:
        return self

    def save(self, folder: str | PathLike[str]) -> None:
        """The same as :meth:`export`: it takes the name of an ONNX file."""
        self.export(folder)

    def export(self, out: str | PathLike[str], *, int8: bool = False) -> None:
        """Copy the file, with this detector's thresholds."""
        if int8 or not file.is_onnx(Path(out)):
            self.refuse("be made int8" if int8 else "become a folder")
        file.require_extra(Path(out), "onnx")
        import onnx

        metadata = msgspec.structs.replace(self.model.metadata, **self._document())
        file.write_onnx(Path(out), onnx.load(self.model.path), metadata)

    def _detect_in(
        self, images: Iterable[InputImage], min_scores: np.ndarray, workers: int | None
    ) -> Iterator[tuple[InputImage, Detections]]:
        return self.model.detect_in(images, self.recipe, min_scores, workers)

    def _with_nms(self, recipe: Recipe) -> Detector:
        return replace(self, recipe=recipe)
