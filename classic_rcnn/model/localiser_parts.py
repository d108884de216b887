"""The localiser as parts of a detector: its dense head proposes, its box head refines, and both help to score."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import iou
from classic_rcnn.data.resizing import ImageSize, in_whole_cells, smoothly_resized, zoom_between
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.localiser import CELL, Localiser, Located
from classic_rcnn.model.network import load_arrays
from classic_rcnn.model.parts import FeatureMap, Features, Maps, Part, Proposer, Refiner
from classic_rcnn.model.pooled_features import PooledFeatures
from classic_rcnn.ops.batching import joined, upload
from classic_rcnn.ops.nms import suppress
from classic_rcnn.recipe.settings import Pooling

LEAST_INPUT = 2 * CELL  #: the shortest side of the localiser's input

# Saved models depend on these numbers: to change one, make it a setting whose default is this value.
_BEST_CELLS = 2000  # of the edge map, whose boxes are considered
_NMS_IOU = 0.75
_AGREEMENT = 4  # a cell's word on a box counts as its own box's IoU with that box, to this power
_QUALITY_POWER, _OBJECTNESS_POWER = 2, 0.2  # the box head has seen the whole box, and judges it better than a cell


class ImageLocaliser(Part):
    """Runs the localiser once on an image, for all the parts that read it."""

    def __init__(self, channels: int, classes: int, size: int) -> None:
        super().__init__()
        self.network, self.size = Localiser(channels, classes).to(memory_format=torch.channels_last), size

    def load(self, arrays: Arrays) -> None:
        if any(name.startswith("localiser.") for name in arrays):
            with torch.no_grad():
                load_arrays(self.network, arrays, "localiser")

    def input_size(self, size: ImageSize) -> ImageSize:
        return in_whole_cells(size, self.size, CELL, LEAST_INPUT)

    def prepare(self, image: InputImage) -> None:
        self.pixels(image)

    def pixels(self, image: InputImage) -> np.ndarray:
        size = self.input_size(image.size)
        return image.once(f"pixels at {size}", lambda: smoothly_resized(image.pixels, size, self.size))

    def cells(self, image: InputImage, feature_map: FeatureMap) -> Tensor:
        """The map, resampled to cells of 14 pixels if the backbone has another stride."""
        width, height = (side // CELL for side in self.input_size(image.size))
        cells = feature_map.cells
        return cells if cells.shape[:2] == (height, width) else resampled(cells, height, width)

    def zoom(self, image: InputImage) -> Tensor:
        """What multiplies a box in the image to give the box in the localiser's input."""
        return upload(zoom_between(image.size, self.input_size(image.size)), self.device)

    def forward(self, image: InputImage, feature_map: FeatureMap) -> Located:
        """The edge map, and the rows of its best cells, best first. Their boxes are in the image's pixels."""

        def locate() -> Located:
            pixels = upload(self.pixels(image), self.device)
            [located] = self.network(self.cells(image, feature_map).float()[None], pixels[None])
            image.keep("edge map", lambda: located.edges.permute(1, 2, 0))
            image.keep("objectness map", lambda: located.objectness.sigmoid().view(located.edges.shape[1:]))
            return best_cells(located, self.zoom(image), located.boxes.new_tensor(image.size * 2))

        return image.once("located", locate)


def resampled(cells: Tensor, height: int, width: int) -> Tensor:
    maps = functional.interpolate(cells.float().permute(2, 0, 1)[None], (height, width), mode="bilinear")
    return maps[0].permute(1, 2, 0).contiguous()


def best_cells(located: Located, zoom: Tensor, corners: Tensor) -> Located:
    """The rows of the best cells, best first. Their boxes are divided by ``zoom``, and clipped to ``corners``."""
    best = located.objectness.argsort(descending=True, stable=True)[:_BEST_CELLS]
    boxes = torch.minimum(located.boxes[best].relu() / zoom, corners)
    return Located(located.edges, boxes, located.objectness[best], located.classes[best])


class DenseProposer(Proposer):
    """The boxes of the cells with the highest objectness that survive NMS."""

    def __init__(self, localiser: ImageLocaliser, limit: int) -> None:
        super().__init__()
        self.localiser, self.limit = localiser, limit

    def forward(self, images: Images, maps: Maps) -> list[Tensor]:
        return [self.best_boxes(located) for located in map(self.localiser, images, maps)]

    def best_boxes(self, located: Located) -> Tensor:
        return located.boxes[suppress(located.boxes, located.objectness, _NMS_IOU, limit=self.limit)]


class LocalisedFeatures(PooledFeatures):
    """Beside a box's pooled row: the row that the box head reads, and what the localiser takes the box for."""

    def __init__(self, channels: int, settings: Pooling, localiser: ImageLocaliser, refines_pool5: bool) -> None:
        super().__init__(channels, settings)
        self.localiser, self.refines_pool5 = localiser, refines_pool5

    def prepare(self, image: InputImage) -> None:
        self.localiser.prepare(image)

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        self.localiser.load(arrays)

    def forward(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Features:
        pool5, rows, priors = self.pool5(images, maps, boxes), [], []
        for image, feature_map, some in zip(images, maps, boxes, strict=True):
            described, prior = self.judged(self.localiser(image, feature_map), some, self.localiser.zoom(image))
            rows.append(described)
            priors.append(prior)
            image.keep("localiser scores", prior.exp)
        return Features(pool5, pool5 if self.refines_pool5 else joined(rows), joined(priors))

    def judged(self, located: Located, boxes: Tensor, zoom: Tensor) -> tuple[Tensor, Tensor]:
        """For the boxes of one image: the rows that the box head reads, and the log priors."""
        rows = self.localiser.network.describe(located.edges, boxes * zoom)
        return rows, log_priors(located, boxes, self.localiser.network.quality(rows))


def log_priors(located: Located, boxes: Tensor, quality: Tensor) -> Tensor:
    """``(N, classes)``: the log of the localiser's own score. The cell that agrees best with a box speaks for it."""
    support = located.objectness.sigmoid() * iou(boxes, located.boxes).float() ** _AGREEMENT
    objectness, cells = support.max(dim=1)
    is_object = _QUALITY_POWER * functional.logsigmoid(quality) + _OBJECTNESS_POWER * (objectness + 1e-9).log()
    return is_object[:, None] + located.classes[cells].log_softmax(dim=1)


class BoxHead(Refiner):
    """The localiser's, which is the same for every class."""

    def __init__(self, localiser: ImageLocaliser) -> None:
        super().__init__()
        self.localiser = localiser

    def forward(self, features: Features, boxes: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
        return self.localiser.network.moved(features.for_refiner, boxes)[rows]
