"""The five parts of a detector, and what passes between them. Each kind of part has a module of its own.

Boxes are in the pixels of their image. Tensors stay on the model's device.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.resizing import ImageSize
from classic_rcnn.model.images import Images, InputImage


class FeatureMap(NamedTuple):
    """What all the boxes of an image share."""

    cells: Tensor  #: ``(h, w, C)``
    scene: Tensor | None = None  #: ``(C,)``, a summary of the whole image


Maps = Sequence[FeatureMap]


class Features(NamedTuple):
    """Float32 rows, one for each box of the batch."""

    for_classifier: Tensor
    for_refiner: Tensor
    log_priors: Tensor | None = None  #: ``(N, classes)``: what a localiser takes each box for


class Part(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_here", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_here").device

    def prepare(self, image: InputImage) -> None:
        """Do this part's work on the host, such as decoding or resizing. It is done later if this is not called."""

    def load(self, arrays: Arrays) -> None:
        """Take what training has learned for this part so far, apart from the network's weights."""


class Backbone(Part):
    """One map for each image. R-CNN itself shares nothing between its boxes, so this base gives none."""

    channels = 0

    def forward(self, images: Images) -> Maps:
        return []

    def map_size(self, size: ImageSize) -> int:
        """How many numbers the map of such an image has."""
        return 0


class Proposer(Part):
    def forward(self, images: Images, maps: Maps) -> list[Tensor]:
        """``(N, 4)`` for each image, best first."""
        raise NotImplementedError


class RegionFeatures(Part):
    """A row of numbers for each box: pool5, and then any dense layers."""

    #: Whether each box costs a pass of the network, so that its row is worth storing.
    is_per_box = False
    dense: nn.Module
    pool5_width: int

    @property
    def width(self) -> int:
        """Of the rows that the classifier reads."""
        return getattr(self.dense, "width", self.pool5_width)

    def forward(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Features:
        pool5 = self.pool5(images, maps, boxes)
        return Features(self.dense(pool5), pool5)

    def pool5(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def calibrate_int8(self, images: Images, boxes: Iterable[np.ndarray]) -> None:
        """Let convolutions that run on each box learn their inputs' ranges from these boxes."""

    def illustrate(self, image: InputImage, box: np.ndarray, pool5: np.ndarray) -> Arrays:
        """For ``explain``: the named arrays that one ``(1, 4)`` box goes through. Maps have their channels last."""
        raise NotImplementedError


class Classifier(Part):
    calibration: Tensor  #: ``(classes, 2)``: a score is ``sigmoid(slope * margin + intercept)``, with a positive slope
    sharing: Tensor  #: bool ``(classes, classes)``: whether one object may be of both classes

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("calibration", torch.tensor([[1.0, 0.0]] * classes, dtype=torch.float64))
        self.register_buffer("sharing", torch.eye(classes, dtype=torch.bool))

    def forward(self, features: Features) -> Tensor:
        """``(N, classes)`` margins. They are -inf for a class that had no examples."""
        raise NotImplementedError

    def load(self, arrays: Arrays) -> None:
        for name in {"calibration", "sharing"} & arrays.keys():
            setattr(self, name, torch.tensor(arrays[name], device=self.device))

    def scores(self, margins: Tensor, labels: Tensor) -> Tensor:
        """Float64 scores from 0 to 1, in the margins' order within each class."""
        slope, intercept = self.calibration.to(margins.device)[labels].unbind(-1)
        odds = slope * margins + intercept
        # Far out, the odds grow logarithmically, so that scores do not all round to 0 or 1 and tie.
        return (odds.clamp(-15, 15) + odds.sign() * (odds.abs() - 15).relu().log1p()).sigmoid()


class Refiner(Part):
    """Moves boxes towards their objects. This base leaves them where they are."""

    def forward(self, features: Features, boxes: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
        """Where each of ``boxes[rows]`` goes, if it holds an object of the class in ``labels``."""
        return boxes[rows]

    def after_nms(self, image: InputImage, boxes: np.ndarray) -> np.ndarray:
        """A last change to the kept boxes of a whole image, on the host."""
        return boxes
