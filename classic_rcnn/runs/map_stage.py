"""The frozen backbone's stage: one map for each view of each image, and the PCA of those maps."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.features.pooled import FrozenBackbone, PooledExtractor, Projection
from classic_rcnn.files import digest_of
from classic_rcnn.model.weights import find_weights
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch
from classic_rcnn.runs.regions import ENCODING_VERSION, features_key
from classic_rcnn.training.projection import fit_projection

VERSION = 1
_PCA_CELLS = 40_000


class MapStage:
    name = "maps"

    def __init__(self, patches: Sequence[Patch], recipe: Recipe, machine: Machine) -> None:
        self.patches, self.recipe, self.machine = patches, recipe, machine
        features = recipe.features
        maps = (features.backbone, digest_of(find_weights(features)), features.precision, machine.device.type)
        pca = ([patch.content for patch in patches], recipe.pooling.size, recipe.pooling.channels, recipe.seed)
        #: Of this stage's result, and of the rows that the later stages read.
        self.key = fingerprint(self.name, VERSION, ENCODING_VERSION, maps, pca)
        self.rows_key = fingerprint("rows", self.key, recipe.pooling)

    @cached_property
    def backbone(self) -> FrozenBackbone:
        return FrozenBackbone.pretrained(self.recipe, self.machine.device)

    def bytes_a_patch(self) -> float:
        return self.backbone.largest_map_bytes

    def encoder(self) -> Callable[[Patch], Arrays]:
        """What gives a patch's map, by way of the cache. The backbone is loaded now, before any thread needs it."""
        backbone, cache = self.backbone, self.machine.cache
        return lambda patch: cache.fetch(features_key(backbone.identity, patch), lambda: backbone.encode(patch.image()))

    def compute(self) -> Arrays:
        count, encode = -(-_PCA_CELLS // len(self.patches)), self.encoder()

        def sample(patch: Patch) -> tuple[np.ndarray, np.ndarray]:
            encoded = encode(patch)
            cells = encoded["map"].reshape(-1, len(encoded["scene"]))
            rng = np.random.default_rng([self.recipe.seed, int(patch.sample.digest, 16), *patch.view.window])
            return cells[rng.permutation(len(cells))[:count]], encoded["scene"]

        cells, scenes = zip(*self.machine.map(sample, self.patches, self.name), strict=True)
        return fit_projection(np.vstack(cells), np.vstack(scenes), self.recipe.pooling.channels).arrays()

    def extractor(self, result: Arrays | None) -> PooledExtractor:
        assert result is not None
        return PooledExtractor(self.backbone, Projection.from_arrays(result), self.recipe)
