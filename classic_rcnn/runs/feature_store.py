"""Parts that stand in for a model's own, and read from the cache what those would compute.

Whatever is missing, evicted or damaged is computed when it is asked for.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.views import SampleView
from classic_rcnn.model.backbones import WholeImageBackbone
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.parts import Backbone, FeatureMap, Maps, RegionFeatures
from classic_rcnn.model.proposers import Search, SearchProposer
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.ops.batching import joined
from classic_rcnn.proposals.for_recipe import typical_count
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs import packing
from classic_rcnn.runs.cache import Cache, fingerprint

_PACKED_BYTES = 0.55  # for each number of pool5, most of which are zero


class FeatureStore:
    def __init__(self, model: RCNN, search: Search, cache: Cache, code: str = "", writes: bool = True) -> None:
        """``code`` is a fingerprint of a researcher's own backbone, whose weights alone do not say what it computes."""
        self.cache, self.writes, network = cache, writes, model.network
        precision = network.settings.precision
        self._network = network.digest + code
        self._arithmetic = (
            precision,
            model.device.type,
            network.notes.get("ranges", {}) if precision == "int8" else {},
        )
        parts: dict[str, object] = {}
        self.stored: _CachedBackbone | _CachedRows | None = None
        if isinstance(model.proposer, SearchProposer):
            parts["proposer"] = SearchProposer(search)
        # A card computes features sooner than a disk gives them back.
        if model.device.type == "cpu" and isinstance(model.backbone, WholeImageBackbone):
            parts["backbone"] = self.stored = _CachedBackbone(model.backbone, self)
        elif model.device.type == "cpu" and isinstance(model.features, WarpedFeatures):
            parts["features"] = self.stored = _CachedRows(model.features, search, self)
        self.model = model.replaced(**parts)

    def key(self, settings: object, image: InputImage, boxes: np.ndarray | None = None) -> str:
        return fingerprint("features", 1, (self._network, settings, *self._arithmetic), image.content, boxes)

    def fill(self, image: InputImage) -> None:
        """See that the cache has all that is stored of this view."""
        for key, compute in self.entries(image).items():
            if not self.cache.has(key):
                self.cache.write(key, compute())

    def entries(self, image: InputImage) -> dict[str, Callable[[], Arrays]]:
        """The keys of what is stored of this view, each with the function that computes it."""
        return {} if self.stored is None else self.stored.entries(image)


def feature_bytes(model: RCNN, views: Iterable[SampleView], recipe: Recipe, device: torch.device) -> float:
    """About how much room the features of these views take in the cache."""
    rows = model.features.is_per_box * typical_count(recipe) * model.features.pool5_width * _PACKED_BYTES
    sizes = Counter(view.view.size for view in views if device.type == "cpu")
    return sum(count * (2 * model.backbone.map_size(size) + rows) for size, count in sizes.items())


class _CachedBackbone(Backbone):
    def __init__(self, backbone: WholeImageBackbone, store: FeatureStore) -> None:
        super().__init__()
        self.backbone, self.store = backbone, store

    def entries(self, image: InputImage) -> dict[str, Callable[[], Arrays]]:
        def compute() -> Arrays:
            [feature_map] = self.backbone([image])
            return {name: value.numpy() for name, value in feature_map._asdict().items() if value is not None}

        return {self.store.key((type(self.backbone).__name__, self.backbone.size), image): compute}

    def forward(self, images: Images) -> Maps:
        entries = [
            self.store.cache.fetch(*entry, self.store.writes) for one in images for entry in self.entries(one).items()
        ]
        return [FeatureMap(**{name: torch.from_numpy(array) for name, array in entry.items()}) for entry in entries]


class _CachedRows(RegionFeatures):
    """A view's proposals are one entry and its objects another, so that editing a label leaves the first one valid."""

    def __init__(self, features: WarpedFeatures, search: Search, store: FeatureStore) -> None:
        super().__init__()
        self.features, self.search, self.store = features, search, store
        self.dense, self.pool5_width = features.dense, features.pool5_width

    def entries(self, image: InputImage) -> dict[str, Callable[[], Arrays]]:
        return {key: compute for _, key, compute in self._groups(image)}

    def pool5(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        return joined([self._rows(image, some.numpy()) for image, some in zip(images, boxes, strict=True)])

    def _groups(self, image: InputImage) -> Iterator[tuple[np.ndarray, str, Callable[[], Arrays]]]:
        def compute(boxes: np.ndarray) -> Arrays:
            return packing.pack(self.features.pool5([image], [], [torch.from_numpy(boxes)]))

        for boxes in (self.search(image), image.objects):
            if boxes is not None:
                yield boxes, self.store.key(self.features.settings, image, boxes), partial(compute, boxes)

    def _rows(self, image: InputImage, boxes: np.ndarray) -> Tensor:
        """Each of ``boxes`` must be one of the view's proposals or objects."""
        rows, missing = np.empty((len(boxes), self.pool5_width), np.float32), dict(enumerate(map(bytes, boxes)))
        for stored, key, compute in self._groups(image):
            place_of = {bytes(box): place for place, box in enumerate(stored)}
            if found := {row: place_of[missing.pop(row)] for row, box in list(missing.items()) if box in place_of}:
                entry = self.store.cache.fetch(key, compute, self.store.writes)
                packing.unpack(entry, np.array(list(found.values())), rows, np.array(list(found)))
        assert not missing
        return torch.from_numpy(rows)
