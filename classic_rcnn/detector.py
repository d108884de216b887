"""The trained detector: detect, save, load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from classic_rcnn import postprocess
from classic_rcnn.boxes import as_boxes
from classic_rcnn.data.images import ImageSource, load_image
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.detections import Detections
from classic_rcnn.extractors import EXTRACTORS, Extractor, Regions
from classic_rcnn.features.pooled import PooledRegions
from classic_rcnn.heads import Heads, Rows
from classic_rcnn.model import storage as model_file
from classic_rcnn.ops.canny import snap_to_edges
from classic_rcnn.ops.precision import choose_device, resolve_precision, runs_well
from classic_rcnn.proposals import for_recipe as proposals
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Precision
from classic_rcnn.stopwatch import Stopwatch
from classic_rcnn.successors.extractor import RoiExtractor, RoiRegions
from classic_rcnn.threads import stream

BUNDLED = Path(__file__).parent / "bundled" / "voc07"


class Scored(NamedTuple):
    boxes: np.ndarray
    features: Rows  #: the rows that the box regressors read
    margins: np.ndarray  #: (boxes, classes)


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Make one with :func:`classic_rcnn.train` or :meth:`load`. Several threads may share it."""

    classes: list[str]
    recipe: Recipe
    extractor: Extractor
    heads: Heads
    min_score: float = 0.5  #: the threshold that training chose, on images that the SVMs had not seen
    trained_on: Sequence[str] = ()  #: the first 16 digits of each training image's digest

    def __repr__(self) -> str:
        return f"Detector(classes={self.classes}, backbone={self.recipe.features.backbone!r})"

    def detect(self, image: ImageSource, min_score: float | None = None, watch: Stopwatch | None = None) -> Detections:
        """The objects in a file, an RGB array or a PIL image, best first.

        ``min_score`` is the model's own threshold by default; 0 keeps every detection, as evaluation needs.
        ``watch`` is told the time of each step: proposals, convolutions, regions and suppression.
        """
        pixels, timed = load_image(image), watch or Stopwatch()
        least = self.min_score if min_score is None else min_score
        views = views_of(pixels.shape[1], pixels.shape[0], self.recipe)

        def look(view: View) -> Detections:
            regions = self.regions(view.crop(pixels), timed)
            with timed("regions"):
                # One tile's weak boxes may vote on another's strong one, so tiles keep every class.
                return self.candidates(regions, view, least if len(views) == 1 else 0)

        parts = [look(views[0])] if len(views) == 1 else list(stream(look, views, torch.get_num_threads()))
        with timed("suppression"):
            return self.merge(parts, lambda: pixels).above(least)

    def regions(self, pixels: np.ndarray, watch: Stopwatch | None = None) -> Regions:
        """The proposals in an RGB array, with all that the convolutions make of them."""
        extractor, size, timed = self.extractor, (pixels.shape[1], pixels.shape[0]), watch or Stopwatch()
        boxes = as_boxes([])
        if not self.recipe.has_rpn:
            with timed("proposals"):
                boxes = proposals.choose(proposals.search(pixels, self.recipe), self.recipe)
        with timed("convolutions"):
            encoded = extractor.encode(pixels, boxes)
        if self.recipe.has_rpn:
            assert isinstance(extractor, RoiExtractor)
            with timed("proposals"):
                boxes = extractor.propose(encoded, size)
        with timed("regions"):
            return extractor.regions(encoded, boxes, size)

    def scored(self, regions: Regions, size: tuple[int, int]) -> Scored:
        """Each box's margins. ``regression.rescore`` first moves the best boxes, in a view of this size."""
        first = self._scored(regions)
        if not (self.recipe.regression.rescore and self.recipe.refinement == "ridge"):
            return first
        assert isinstance(regions, PooledRegions)
        found, rows = postprocess.most_promising(first.boxes, first.margins, self.recipe.nms)
        again = self._scored(regions.moved_to(postprocess.regress(found, rows, first.features, self.heads, size).boxes))
        return again._replace(margins=(first.margins[rows] + again.margins) / 2)

    def _scored(self, regions: Regions) -> Scored:
        if isinstance(regions, RoiRegions) and self.recipe.refinement != "ridge":
            assert isinstance(self.extractor, RoiExtractor)
            fc7 = self.extractor.top_of(regions)
            return Scored(regions.boxes, fc7, self.heads.margins(fc7))
        pool5 = regions.pool5(np.arange(len(regions.boxes)))
        return Scored(regions.boxes, pool5, self.heads.margins(self.extractor.top(pool5)))

    def candidates(self, regions: Regions, view: View, min_score: float = 0) -> Detections:
        """Each class's best boxes in a view, regressed, with their margins for scores.

        A class whose best box would score under ``min_score`` is left out.
        """
        boxes, features, margins = self.scored(regions, view.size)
        found, rows = postprocess.candidates(boxes, margins, self.recipe.nms)
        wanted = np.isin(found.labels, found.labels[self.heads.scores(found.scores, found.labels) >= min_score])
        return view.report(postprocess.regress(found.select(wanted), rows[wanted], features, self.heads, view.size))

    def merge(self, parts: Sequence[Detections], read_image: Callable[[], np.ndarray]) -> Detections:
        """An image's detections from its views' candidates: NMS, then scores from 0 to 1, best first."""
        found = postprocess.suppress(parts, self.recipe.nms)
        boxes = snap_to_edges(read_image(), found.boxes) if self.recipe.refinement == "canny" else found.boxes
        scored = Detections(boxes, self.heads.scores(found.scores, found.labels), found.labels)
        return scored.select(np.argsort(-scored.scores, kind="stable"))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into a folder, as JSON and float safetensors."""
        description, arrays = self.extractor.state()
        document = {
            "classes": self.classes,
            "min_score": self.min_score,
            "recipe": self.recipe.flat(),
            "extractor": description,
            "trained_on": list(self.trained_on),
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
        heads, trained_on = Heads.from_arrays(arrays), document.get("trained_on", ())
        return cls(document["classes"], recipe, extractor, heads, document["min_score"], trained_on)
