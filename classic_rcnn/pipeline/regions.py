"""Region features by way of the cache."""

from dataclasses import dataclass

import numpy as np

from classic_rcnn.features.warped import WarpedExtractor, WarpedRegions
from classic_rcnn.pipeline.cache import Cache, fingerprint
from classic_rcnn.pipeline.patches import Patch, proposals_of
from classic_rcnn.recipe import Recipe


@dataclass(frozen=True)
class RegionStore:
    """Whatever is missing from the cache, evicted or damaged, is computed when it is asked for."""

    extractor: WarpedExtractor
    extractor_key: str
    recipe: Recipe
    cache: Cache

    def boxes(self, patch: Patch) -> np.ndarray:
        return proposals_of(patch, self.recipe, self.cache)

    def proposals(self, patch: Patch, store: bool = True) -> WarpedRegions:
        return self._regions(patch, self.boxes(patch), store)

    def objects(self, patch: Patch) -> WarpedRegions:
        """Ground-truth boxes are stored apart: editing a label leaves the proposals' rows valid."""
        return self._regions(patch, patch.truth.boxes, True)

    def rows(self, patch: Patch, which: np.ndarray) -> np.ndarray:
        """pool5 for sorted numbers among the patch's training boxes: its objects, then its proposals."""
        objects = len(patch.truth.boxes)
        own, found = which[which < objects], which[which >= objects] - objects
        parts = [np.zeros((0, self.extractor.pool5_width), np.float32)]
        parts += [self.objects(patch).pool5(own)] if len(own) else []
        parts += [self.proposals(patch).pool5(found)] if len(found) else []
        return np.vstack(parts)

    def training_boxes(self, patch: Patch) -> np.ndarray:
        return np.vstack([patch.truth.boxes, self.boxes(patch)])

    def is_cached(self, patch: Patch) -> bool:
        return all(self.cache.has(self._key(patch, boxes)) for boxes in (self.boxes(patch), patch.truth.boxes))

    def _key(self, patch: Patch, boxes: np.ndarray) -> str:
        return fingerprint("features", self.extractor_key, patch.content, boxes)

    def _regions(self, patch: Patch, boxes: np.ndarray, store: bool) -> WarpedRegions:
        encoded = self.cache.fetch(self._key(patch, boxes), lambda: self.extractor.encode(patch.image(), boxes), store)
        return self.extractor.regions(encoded, boxes)
