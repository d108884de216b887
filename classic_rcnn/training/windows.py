"""Drawing fine-tuning's batches of warped windows (paper, section 2.3)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from classic_rcnn.errors import RcnnError
from classic_rcnn.features.device_warping import DeviceImages
from classic_rcnn.features.network import RegionNetwork
from classic_rcnn.features.warped import warp_for
from classic_rcnn.ops.warping import fill_colours, place
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.threads import stream
from classic_rcnn.training.matching import BACKGROUND, Truth, window_labels

_CHUNK_BYTES = 400_000_000

Batch = tuple[torch.Tensor, torch.Tensor]  #: uint8 crops, and their targets with background as 0


@dataclass(frozen=True)
class Images:
    """The training images, read on demand."""

    read: Callable[[int], np.ndarray]
    sizes: np.ndarray  #: int (images, 2): width, height


class WindowSampler:
    """Two pools over the whole data set, foreground and background, drawn from with replacement."""

    def __init__(self, proposals: Sequence[np.ndarray], truths: Sequence[Truth], recipe: Recipe) -> None:
        self.recipe = recipe
        boxes = [np.vstack([truth.boxes, found]) for truth, found in zip(truths, proposals, strict=True)]
        threshold = recipe.finetune.positive_iou
        self.boxes = np.vstack(boxes)
        self.images = np.repeat(np.arange(len(boxes)), [len(windows) for windows in boxes])
        self.labels = np.concatenate([window_labels(b, t, threshold) for b, t in zip(boxes, truths, strict=True)])
        self._foreground = np.flatnonzero(self.labels >= 0)
        self._background = np.flatnonzero(self.labels == BACKGROUND)
        if len(self._background) == 0:
            raise RcnnError("no proposal lies on the background; for tiny images, lower proposals.min_size")

    def draw(self, iteration: int) -> tuple[np.ndarray, np.ndarray]:
        """The windows of a batch, and which to flip. They depend on the seed and the iteration alone."""
        rng, settings = np.random.default_rng([self.recipe.seed, iteration]), self.recipe.finetune
        windows = np.concatenate(
            [rng.choice(self._foreground, settings.foreground), rng.choice(self._background, settings.background)]
        )
        return windows, rng.random(len(windows)) < 0.5

    def batches(
        self, iterations: range, images: Images, network: RegionNetwork, device: torch.device, workers: int
    ) -> Iterator[Batch]:
        """One batch for each iteration, on the device."""
        on_card = device.type == "cuda" and 3 * images.sizes.prod(axis=1).sum() < torch.cuda.mem_get_info()[0] / 2
        if on_card:
            warped = self.warp_on_device(iterations, images, network, device, workers)
        else:
            warped = self.warp_on_host(iterations, images, network, workers)
        for iteration, crops in zip(iterations, warped, strict=True):
            windows, flips = self.draw(iteration)
            crops, flip = crops.to(device), torch.from_numpy(flips).to(device, non_blocking=True)
            targets = torch.from_numpy(self.labels[windows] + 1).to(device, non_blocking=True)
            yield torch.where(flip[:, None, None, None], crops.flip(2), crops), targets

    def warp_on_host(
        self, iterations: range, images: Images, network: RegionNetwork, workers: int
    ) -> Iterator[torch.Tensor]:
        """Warp many batches at a time, so that an image is decoded once for all of its windows in them."""
        size, per_batch = self.recipe.warp.size, len(self.draw(0)[0])
        count = max(_CHUNK_BYTES // (per_batch * size * size * 3), 1)
        for start in range(0, len(iterations), count):
            windows = np.concatenate([self.draw(iteration)[0] for iteration in iterations[start : start + count]])
            yield from torch.from_numpy(self._warp(windows, images, network, workers)).split(per_batch)

    def _warp(self, windows: np.ndarray, images: Images, network: RegionNetwork, workers: int) -> np.ndarray:
        settings, owners = self.recipe.warp, self.images[windows]
        crops = np.empty((len(windows), settings.size, settings.size, 3), np.uint8)

        def fill(image: int) -> None:
            own = owners == image
            crops[own] = warp_for(network, images.read(image), self.boxes[windows[own]], settings)

        list(stream(fill, np.unique(owners).tolist(), workers))
        return crops

    def warp_on_device(
        self, iterations: range, images: Images, network: RegionNetwork, device: torch.device, workers: int
    ) -> Iterator[torch.Tensor]:
        """Upload every image once. After that the CPU only picks boxes, so the card never waits for it."""
        settings, colours = self.recipe.warp, np.empty((len(self.boxes), 3), np.uint8)

        def read(index: int) -> np.ndarray:
            image, own = images.read(index), slice(*np.searchsorted(self.images, [index, index + 1]))
            colours[own] = fill_colours(image, self.boxes[own], settings.fill, network.backbone.mean_colour)
            return image

        held = DeviceImages(stream(read, range(len(images.sizes)), workers), images.sizes, device)
        for iteration in iterations:
            windows, _ = self.draw(iteration)
            owners, boxes = self.images[windows], self.boxes[windows]
            placement = place(
                boxes, images.sizes[owners], mode=settings.mode, size=settings.size, context=settings.context
            )
            yield held.warp(owners, placement, colours[windows], settings.size)
