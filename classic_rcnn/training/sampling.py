"""Drawing the successors' batches: a few whole images, and a sample of the boxes and the anchors in each."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from classic_rcnn.boxes import encode
from classic_rcnn.data.views import SampleView, Truth
from classic_rcnn.model.images import InputImage
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.training.matching import BACKGROUND, best_match

UNUSED = -1  #: the class of a row that only fills a sample up to its fixed size


class TrainingImage(NamedTuple):
    """One image of a batch, perhaps mirrored. It carries the search's proposals, where there is no RPN."""

    image: InputImage
    truth: Truth


class Targets(NamedTuple):
    """What the network should say about some of an image's boxes or anchors."""

    rows: Tensor  #: which of them
    classes: Tensor  #: 0 is the background
    offsets: Tensor  #: that reach the object; zero but for the foreground


def image_order(count: int, iterations: range, recipe: Recipe) -> Iterator[list[tuple[int, bool]]]:
    """For each iteration, its views' numbers and whether each is mirrored.

    Each pass goes through every image and its mirror image, in a random order that the seed alone fixes.
    """

    @lru_cache(maxsize=2)
    def order(turn: int) -> np.ndarray:
        return np.random.default_rng([recipe.seed, 0, turn]).permutation(2 * count)

    for iteration in iterations:
        places = range(iteration * recipe.roi.images, (iteration + 1) * recipe.roi.images)
        drawn = (int(order(place // (2 * count))[place % (2 * count)]) for place in places)
        yield [(number // 2, number % 2 == 1) for number in drawn]


def training_image(view: SampleView, proposals: np.ndarray | None, mirrored: bool) -> TrainingImage:
    if not mirrored:
        return TrainingImage(InputImage.of(view.image(), proposals), view.truth)

    def flipped(boxes: np.ndarray) -> np.ndarray:
        x1, y1, x2, y2 = boxes.T
        return np.column_stack([view.view.size[0] - x2, y1, view.view.size[0] - x1, y2])

    truth = view.truth
    image = InputImage.of(cv2.flip(view.image(), 1), None if proposals is None else flipped(proposals))
    return TrainingImage(image, Truth(flipped(truth.boxes), truth.labels, flipped(truth.ignored), truth.ignored_labels))


def sample_boxes(boxes: Tensor, labels: Tensor, objects: Tensor, most_foreground: int, total: int) -> Targets:
    """Draw ``total`` boxes without replacement, the foreground first. Background makes up what the foreground lacks.

    Each box gets a random key, and the highest keys win. So the host need not learn how many of each kind there are.
    """
    keys = torch.rand(len(labels), device=labels.device)
    best, foreground = torch.where(labels >= 0, keys + 1, -1).topk(min(most_foreground, len(keys)))
    keys = torch.where(labels == BACKGROUND, keys, -1)
    keys, rows = keys.scatter(0, foreground, torch.maximum(best, keys[foreground])).topk(min(total, len(keys)))
    classes, drawn = torch.where(keys >= 0, labels[rows] + 1, UNUSED), boxes[rows]
    offsets = encode(drawn, objects[best_match(drawn, objects)[0]] if len(objects) else drawn)
    return Targets(rows, classes, torch.where(classes[:, None] > 0, offsets, 0))


def concatenated(samples: Sequence[Targets]) -> Targets:
    return Targets(*map(torch.cat, zip(*samples, strict=True)))
