"""Region features as the paper computes them (section 2.1): every box is warped and passed through the network."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.convnet import ConvNet
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.network import Network
from classic_rcnn.model.parts import Maps, RegionFeatures
from classic_rcnn.ops import int8
from classic_rcnn.ops.batching import BatchSize, joined
from classic_rcnn.ops.card_warping import DeviceImages
from classic_rcnn.ops.compiling import job_of
from classic_rcnn.ops.precision import byte_levels
from classic_rcnn.ops.warping import fill_colours, place, warp
from classic_rcnn.proposals.for_recipe import typical_count
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Warp

# Crops of 227 pixels in a batch. On a CPU, 16 keep each layer's maps within the processor's cache.
BATCH = {"cpu": 16, "cuda": 512}


def job_on_images(count: int, recipe: Recipe) -> AbstractContextManager[None]:
    """Around a pass over so many images: a long one is compiled, if it warps boxes on a card."""
    return job_of(count * typical_count(recipe) // BATCH["cuda"] * recipe.reads("warp"))


def pool5_shape(convnet: ConvNet, size: int) -> tuple[int, ...]:
    try:
        return convnet.map_shape(size)
    except (RuntimeError, AssertionError) as error:
        raise RcnnError(f"warp.size={size} does not suit the backbone, which says: {error}") from None


class WarpedFeatures(RegionFeatures):
    is_per_box = True

    def __init__(self, network: Network, shape: tuple[int, ...], settings: Warp) -> None:
        """``shape`` is that of one crop's pool5."""
        super().__init__()
        self.network, self.dense, self.settings = network, network.dense, settings
        self.pool5_shape, self.pool5_width = shape, int(np.prod(shape))
        self.batch = {name: BatchSize(max(n * 227**2 // settings.size**2, 1), least=8) for name, n in BATCH.items()}

    def pool5(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        counts, batch = [len(some) for some in boxes], self.batch[self.device.type]
        rows = torch.empty((sum(counts), self.pool5_width), device=self.device)

        def fill(crops: Callable[[slice], Tensor], out: Tensor, numbers: range) -> None:
            place = slice(numbers.start, numbers.stop)
            out[place] = self._rounded_pool5(crops(place))[: len(numbers)]

        if self.device.type == "cpu":
            for image, some, out in zip(images, boxes, rows.split(counts), strict=True):
                batch.map(
                    partial(fill, partial(self._cut_on_host, image.pixels, some), out), range(len(out)), self.device
                )
        elif len(rows):  # a card cuts the crops of all the images from one buffer
            owners, on_host = np.repeat(np.arange(len(images)), counts), joined(boxes).cpu().numpy()
            held = DeviceImages([one.pixels for one in images], np.array([one.size for one in images]), self.device)
            colours = [self.fill_colours(one.pixels, on_host[owners == n]) for n, one in enumerate(images)]
            plan = self.plan(held, owners, on_host, np.vstack(colours))
            batch.map(partial(fill, partial(self._cut_on_card, held, plan), rows), range(len(rows)), self.device)
        return rows

    def prepare(self, image: InputImage) -> None:
        image.once("pixels", image.read)

    def crops(self, pixels: np.ndarray, boxes: np.ndarray, **changes: Any) -> np.ndarray:
        """The crops that the network sees, in fine-tuning and in detection alike."""
        options = {name: getattr(self.settings, name) for name in ("mode", "size", "context", "fill")} | changes
        return warp(pixels, boxes, mean=self.network.backbone.mean_colour, **options)

    def fill_colours(self, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return fill_colours(pixels, boxes, self.settings.fill, self.network.backbone.mean_colour)

    def plan(self, held: DeviceImages, owners: np.ndarray, boxes: np.ndarray, colours: np.ndarray) -> Tensor:
        """What ``held.warp`` needs to cut the same crops on a card. ``owners`` has each box's image."""
        mode, size, context = self.settings.mode, self.settings.size, self.settings.context
        return held.plan(owners, place(boxes, held.sizes[owners], mode=mode, size=size, context=context), colours)

    def _cut_on_host(self, pixels: np.ndarray, boxes: Tensor, place: slice) -> Tensor:
        return torch.from_numpy(self.crops(pixels, boxes[place].numpy()))

    def _cut_on_card(self, held: DeviceImages, plan: Tensor, place: slice) -> Tensor:
        """A short batch is filled up, so that cuDNN meets few sizes, and compiled code only one."""
        some, count = plan[place], self.batch["cuda"].count
        filling = -len(some) % (count if held.is_compiled else min(count, 128))
        return held.warp(torch.cat([some, some[:1].expand(filling, -1)]), self.settings.size)

    def _rounded_pool5(self, crops: Tensor) -> Tensor:
        """pool5 is rounded to 8 bits whether it is cached or not, so that detection sees what training saw."""
        levels, low, step = byte_levels(self.network.backbone(crops).flatten(1).float())
        return (levels * step).add_(low)

    def calibrate_int8(self, images: Images, boxes: Iterable[np.ndarray]) -> None:
        def run() -> None:
            for image, some in zip(images, boxes, strict=True):
                self.network.backbone(torch.from_numpy(self.crops(image.pixels, some)))

        self.network.notes["ranges"] = int8.calibrate(self.network.backbone.body, run)

    def illustrate(self, image: InputImage, box: np.ndarray, pool5: np.ndarray) -> Arrays:
        return {"crops": self.crops(image.pixels, box)[0], "pool5": pool5.reshape(self.pool5_shape).transpose(1, 2, 0)}
