"""Drawing the successors' batches: a few whole images, and a sample of the boxes and the anchors in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from classic_rcnn.boxes import encode
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.successors.trunk import input_zoom, resized
from classic_rcnn.threads import stream
from classic_rcnn.training.matching import BACKGROUND, Truth, anchor_labels, best_match, roi_labels
from classic_rcnn.training.windows import Images


@dataclass(frozen=True)
class Scene:
    """One image of a batch, resized and perhaps mirrored, with its boxes in its own pixels."""

    pixels: np.ndarray
    truth: Truth
    proposals: np.ndarray  #: selective search's; none where the RPN makes them
    rng: np.random.Generator

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


@dataclass(frozen=True)
class Targets:
    """What the network should say about some of a scene's boxes or anchors."""

    rows: np.ndarray  #: which of them; the foreground first
    classes: np.ndarray  #: int64, for each row; 0 is the background
    offsets: np.ndarray  #: (foreground, 4), that reach each one's object


def scene_batches(
    iterations: range,
    images: Images,
    truths: Sequence[Truth],
    proposals: Sequence[np.ndarray],
    recipe: Recipe,
    workers: int = 1,
) -> Iterator[list[Scene]]:
    """Go through every image and its mirror image in a random order, which the seed alone fixes, and then again.

    Several ``workers`` read and resize the images ahead of their use.
    """
    count, size, per_batch = 2 * len(truths), resolved(recipe.roi.size), recipe.roi.images

    @lru_cache(maxsize=2)
    def order(turn: int) -> np.ndarray:
        return np.random.default_rng([recipe.seed, 0, turn]).permutation(count)

    def scene(position: int) -> Scene:
        index, mirrored = divmod(int(order(position // count)[position % count]), 2)
        pixels, truth = resized(images.read(index), size), truths[index]
        zoom = input_zoom(tuple(images.sizes[index]), size)

        def placed(boxes: np.ndarray) -> np.ndarray:
            x1, y1, x2, y2 = (boxes * zoom).T
            left, right = (pixels.shape[1] - x2, pixels.shape[1] - x1) if mirrored else (x1, x2)
            return np.column_stack([left, y1, right, y2])

        return Scene(
            cv2.flip(pixels, 1) if mirrored else pixels,
            replace(truth, boxes=placed(truth.boxes), ignored=placed(truth.ignored)),
            placed(proposals[index]),
            np.random.default_rng([recipe.seed, 1, position]),
        )

    def batch(iteration: int) -> list[Scene]:
        return [scene(iteration * per_batch + n) for n in range(per_batch)]

    # A lone worker of stream's would reset torch's threads, and with them its caches, before every step.
    return map(batch, iterations) if workers == 1 else stream(batch, iterations, workers)


def sample_rois(boxes: np.ndarray, scene: Scene, recipe: Recipe) -> Targets:
    """This image's share of the batch (Fast R-CNN, section 2.3). ``boxes`` should include its objects."""
    settings, images = recipe.finetune, recipe.roi.images
    labels = roi_labels(boxes, scene.truth, settings.positive_iou, recipe.roi.background_iou)
    total = -(-(settings.foreground + settings.background) // images)
    return _sample(boxes, labels, scene, -(-settings.foreground // images), total)


def sample_anchors(anchors: np.ndarray, scene: Scene, recipe: Recipe) -> Targets:
    """Up to half of them positive (Faster R-CNN, section 3.1.3)."""
    settings = recipe.rpn
    labels = anchor_labels(anchors, scene.truth, scene.size, settings.positive_iou, settings.negative_iou)
    return _sample(anchors, labels, scene, settings.batch // 2, settings.batch)


def _sample(boxes: np.ndarray, labels: np.ndarray, scene: Scene, most_foreground: int, total: int) -> Targets:
    """Without replacement. Background makes up what the foreground lacks."""
    foreground = scene.rng.permutation(np.flatnonzero(labels >= 0))[:most_foreground]
    background = scene.rng.permutation(np.flatnonzero(labels == BACKGROUND))[: total - len(foreground)]
    objects = scene.truth.boxes[best_match(boxes[foreground], scene.truth.boxes)[0]]
    rows = np.concatenate([foreground, background])
    return Targets(rows, labels[rows] + 1, encode(boxes[foreground], objects))
