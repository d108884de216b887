"""R-CNN's fine-tuning (paper, section 2.3): the network learns to classify warped windows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.errors import RcnnError
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.ops.batching import free_memory, upload
from classic_rcnn.ops.card_warping import DeviceImages
from classic_rcnn.threads import stream
from classic_rcnn.training.finetuning import Task
from classic_rcnn.training.matching import BACKGROUND, window_labels
from classic_rcnn.training.state import Training

_CHUNK_BYTES = 400_000_000  # of crops, that the host warps at once
_PLANNED_AT_ONCE = 200  # iterations, on a card


class WindowTask(Task):
    """Windows are drawn with replacement from two pools over the whole data set: foreground and background."""

    def __init__(self, model: RCNN, training: Training) -> None:
        super().__init__(model, training)

        def labelled(number: int) -> tuple[np.ndarray, ...]:
            boxes, threshold = training.boxes(number), self.recipe.finetune.positive_iou
            return boxes, np.full(len(boxes), number), window_labels(boxes, self.views[number].truth, threshold)

        windows = training.map(labelled, range(len(self.views)), "labelling")
        self.boxes, self.owners, self.labels = map(np.concatenate, zip(*windows, strict=True))
        self._foreground, self._background = np.flatnonzero(self.labels >= 0), np.flatnonzero(self.labels == BACKGROUND)
        if len(self._background) == 0:
            raise RcnnError("no proposal lies on the background; for tiny images, lower proposals.min_size")

    @property
    def features(self) -> WarpedFeatures:
        assert isinstance(self.model.features, WarpedFeatures)
        return self.model.features

    def loss(self, crops: Tensor, targets: Tensor) -> Tensor:
        logits = self.softmax(self.network.dense(self.network.backbone(crops).flatten(1)))
        return nn.functional.cross_entropy(logits.float(), targets)

    def draw(self, iteration: int) -> tuple[np.ndarray, np.ndarray]:
        """The windows of a batch, and which of them to mirror."""
        rng, settings = np.random.default_rng([self.recipe.seed, iteration]), self.recipe.finetune
        windows = np.concatenate(
            [rng.choice(self._foreground, settings.foreground), rng.choice(self._background, settings.background)]
        )
        return windows, rng.random(len(windows)) < 0.5

    def batches(self, iterations: range) -> Iterator[tuple[Tensor, Tensor]]:
        """Uint8 crops, and their classes with the background as 0, on the device."""
        device, size, per_batch = self.softmax.weight.device, self.recipe.warp.size, len(self.draw(0)[0])
        sizes = np.array([view.view.size for view in self.views])
        # Images are held on a card only while they fit, with room to spare for the network.
        is_held = device.type == "cuda" and 3 * sizes.prod(axis=1).sum() < free_memory() / 2
        held, colours = self._upload_images(sizes, device) if is_held else (None, np.empty(0))
        count = _PLANNED_AT_ONCE if is_held else max(_CHUNK_BYTES // (per_batch * size * size * 3), 1)

        def drawn(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            windows, flips = map(np.concatenate, zip(*map(self.draw, iterations[start : start + count]), strict=True))
            return windows, flips, np.empty(0) if is_held else self._warp_on_host(windows)

        # While a card learns from one chunk, the cores prepare the next. A CPU has no core to spare for that.
        starts = range(0, len(iterations), count)
        chunks = stream(drawn, starts, 2, ahead=0) if device.type == "cuda" else map(drawn, starts)
        for windows, flips, warped in chunks:
            if held is None:
                crops = (upload(some, device) for some in np.split(warped, len(windows) // per_batch))
            else:
                plans = self.features.plan(held, self.owners[windows], self.boxes[windows], colours[windows])
                crops = (held.warp(plan, size) for plan in plans.split(per_batch))
            mirrored = upload(flips, device).split(per_batch)
            targets = upload(self.labels[windows] + 1, device).split(per_batch)
            for some, flip, classes in zip(crops, mirrored, targets, strict=True):
                yield torch.where(flip[:, None, None, None], some.flip(2), some), classes

    def _warp_on_host(self, windows: np.ndarray) -> np.ndarray:
        """Many batches at a time, so that an image is decoded once for all of its windows in them."""
        owners, size = self.owners[windows], self.recipe.warp.size
        crops = np.empty((len(windows), size, size, 3), np.uint8)

        def fill(number: int) -> None:
            crops[owners == number] = self.features.crops(
                self.views[number].image(), self.boxes[windows[owners == number]]
            )

        list(stream(fill, np.unique(owners).tolist(), self.jobs))
        return crops

    def _upload_images(self, sizes: np.ndarray, device: torch.device) -> tuple[DeviceImages, np.ndarray]:
        """Every image, and each window's fill. After this the host only picks boxes, so the card never waits for it."""
        colours = np.empty((len(self.boxes), 3), np.uint8)

        def read(number: int) -> np.ndarray:
            image, own = self.views[number].image(), slice(*np.searchsorted(self.owners, [number, number + 1]))
            colours[own] = self.features.fill_colours(image, self.boxes[own])
            return image

        return DeviceImages(stream(read, range(len(sizes)), self.jobs), sizes, device), colours
