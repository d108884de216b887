"""Region features by way of the cache."""

from dataclasses import dataclass

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import as_boxes
from classic_rcnn.extractors import Extractor, Regions
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import Cache, fingerprint
from classic_rcnn.runs.patches import Patch, proposals_of, search_key
from classic_rcnn.successors.extractor import RoiExtractor

ENCODING_VERSION = 1


def features_key(identity: object, patch: Patch, boxes: np.ndarray | None = None) -> str:
    return fingerprint("features", ENCODING_VERSION, identity, patch.content, boxes)


@dataclass(frozen=True)
class RegionStore:
    """Whatever is missing from the cache, evicted or damaged, is computed when it is asked for."""

    extractor: Extractor
    recipe: Recipe
    cache: Cache

    def boxes(self, patch: Patch, store: bool = True) -> np.ndarray:
        """The patch's proposals."""
        if not self.recipe.has_rpn:
            return proposals_of(patch, self.recipe, self.cache)
        extractor = self.extractor
        assert isinstance(extractor, RoiExtractor)
        return self.cache.fetch(
            self._proposals_key(patch),
            lambda: {"boxes": extractor.propose(self._encoded(patch, as_boxes([]), store), patch.view.size)},
        )["boxes"]

    def training_boxes(self, patch: Patch) -> np.ndarray:
        """The patch's objects, then its proposals."""
        return np.vstack([patch.truth.boxes, self.boxes(patch)])

    def proposals(self, patch: Patch, store: bool = True) -> Regions:
        return self._regions(patch, self.boxes(patch, store), store)

    def objects(self, patch: Patch) -> Regions:
        """Ground-truth boxes are stored apart: editing a label leaves the proposals' rows valid."""
        return self._regions(patch, patch.truth.boxes)

    def rows(self, patch: Patch, which: np.ndarray) -> np.ndarray:
        """pool5 for sorted numbers among the patch's training boxes."""
        if len(which) == 0:
            return np.zeros((0, self.extractor.pool5_width), np.float32)
        if not self.extractor.per_box:
            return self._regions(patch, self.training_boxes(patch)).pool5(which)
        objects = len(patch.truth.boxes)
        own, found = which[which < objects], which[which >= objects] - objects
        parts = [
            regions(patch).pool5(rows) for regions, rows in ((self.objects, own), (self.proposals, found)) if len(rows)
        ]
        return np.vstack(parts)

    def fill(self, patch: Patch) -> None:
        """See that the cache has the features of the patch's proposals and objects."""
        for boxes in (self.boxes(patch), patch.truth.boxes):
            if not self.cache.has(self._key(patch, boxes)):
                self._encoded(patch, boxes, store=True)

    def bytes_of(self, patch: Patch) -> int:
        """What the patch's proposals and features take in the cache now."""
        keys = {self._key(patch, patch.truth.boxes), self._proposals_key(patch)}
        if self.extractor.per_box:
            keys.add(self._key(patch, self.boxes(patch)))
        return sum(map(self.cache.size_of, keys))

    def _proposals_key(self, patch: Patch) -> str:
        if not self.recipe.has_rpn:
            return search_key(patch, self.recipe)
        return fingerprint("proposals", self._key(patch, as_boxes([])), self.recipe.proposals, self.recipe.rpn)

    def _key(self, patch: Patch, boxes: np.ndarray) -> str:
        return features_key(self.extractor.identity, patch, boxes if self.extractor.per_box else None)

    def _encoded(self, patch: Patch, boxes: np.ndarray, store: bool) -> Arrays:
        return self.cache.fetch(self._key(patch, boxes), lambda: self.extractor.encode(patch.image(), boxes), store)

    def _regions(self, patch: Patch, boxes: np.ndarray, store: bool = True) -> Regions:
        return self.extractor.regions(self._encoded(patch, boxes, store), boxes, patch.view.size)
