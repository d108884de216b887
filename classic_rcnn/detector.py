"""The trained detector: detect, save, load."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from classic_rcnn import model_file, postprocess
from classic_rcnn.data.images import ImageSource, load_image
from classic_rcnn.detections import Detections
from classic_rcnn.features.extractor import EXTRACTORS, Extractor, Regions
from classic_rcnn.features.hardware import choose_device, resolve_precision, runs_well
from classic_rcnn.features.pooled import PooledRegions
from classic_rcnn.features.views import View, views_of
from classic_rcnn.heads import Heads
from classic_rcnn.proposals import for_recipe as proposals
from classic_rcnn.recipe import Recipe
from classic_rcnn.settings import Precision
from classic_rcnn.threads import stream

BUNDLED = Path(__file__).parent / "bundled" / "voc07"


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Make one with :func:`classic_rcnn.train` or :meth:`load`. Several threads may share it."""

    classes: list[str]
    recipe: Recipe
    extractor: Extractor
    heads: Heads
    min_score: float = 0.5  #: the threshold that training chose, on images that the SVMs had not seen

    def __repr__(self) -> str:
        return f"Detector(classes={self.classes}, backbone={self.recipe.features.backbone!r})"

    def detect(self, image: ImageSource, min_score: float | None = None) -> Detections:
        """The objects in a file, an RGB array or a PIL image, best first.

        ``min_score`` is the model's own threshold by default; 0 keeps every detection, as evaluation needs.
        """
        pixels = load_image(image)

        def look(view: View) -> Detections:
            part = view.crop(pixels)
            boxes = proposals.choose(proposals.search(part, self.recipe), self.recipe)
            return self.candidates(self.extractor.regions(self.extractor.encode(part, boxes), boxes, view.size), view)

        views = views_of(pixels.shape[1], pixels.shape[0], self.recipe)
        parts = [look(views[0])] if len(views) == 1 else list(stream(look, views, torch.get_num_threads()))
        return self.merge(parts).above(self.min_score if min_score is None else min_score)

    def candidates(self, regions: Regions, view: View) -> Detections:
        """Each class's best boxes in a view, regressed, with their margins for scores."""
        pool5, margins = self._scored(regions)
        if self.recipe.regression.rescore and self.recipe.refinement == "ridge":
            assert isinstance(regions, PooledRegions)
            found, rows = postprocess.most_promising(regions.boxes, margins, self.recipe.nms)
            regions = regions.moved_to(postprocess.regress(found, rows, pool5, self.heads, view.size).boxes)
            pool5, again = self._scored(regions)
            margins = (margins[rows] + again) / 2
        found, rows = postprocess.candidates(regions.boxes, margins, self.recipe.nms)
        return view.report(postprocess.regress(found, rows, pool5, self.heads, view.size))

    def _scored(self, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        pool5 = regions.pool5(np.arange(len(regions.boxes)))
        return pool5, self.heads.margins(self.extractor.top(pool5))

    def merge(self, parts: Sequence[Detections]) -> Detections:
        """An image's detections from its views' candidates: NMS, then scores from 0 to 1, best first."""
        found = postprocess.suppress(parts, self.recipe.nms)
        scored = Detections(found.boxes, self.heads.scores(found.scores, found.labels), found.labels)
        return scored.select(np.argsort(-scored.scores, kind="stable"))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into a folder, as JSON and float safetensors."""
        description, arrays = self.extractor.state()
        document = {
            "classes": self.classes,
            "min_score": self.min_score,
            "recipe": self.recipe.flat(),
            "extractor": description,
        }
        model_file.write_model(Path(folder), document, arrays | self.heads.arrays())

    @classmethod
    def load(
        cls, path: str | PathLike[str] | None = None, *, device: str = "auto", precision: Precision | None = None
    ) -> "Detector":
        """Open a saved model or a run folder; with no path, the bundled model of VOC's 20 classes.

        It computes in the precision that it was trained in where this machine has instructions for that, and
        otherwise as ``auto`` would here. ``precision`` overrides both.
        """
        folder, document = model_file.read_document(BUNDLED if path is None else Path(path))
        arrays = model_file.read_arrays(folder, document)
        recipe, where = Recipe().override(document["recipe"]), choose_device(device)
        trained = recipe.features.precision
        asked = precision or (trained if runs_well(trained, where) else "auto")
        recipe = recipe.override({"features.precision": resolve_precision(asked, recipe.features, where)})
        extractor = EXTRACTORS[recipe.features.method].from_state(document["extractor"], arrays, recipe, where)
        return cls(document["classes"], recipe, extractor, Heads.from_arrays(arrays), document["min_score"])
