"""Running the model over many images of any size: each is cut into views, and their candidates meet in one NMS."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.detections import Detections
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.postprocess import Prediction
from classic_rcnn.model.proposers import SearchProposer
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.ops.batching import BatchSize
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.threads import Item, Result, stream

_IMAGES_ON_CARD = 8
_BOXES_IN_NMS = 25_000  # past so many, torchvision's NMS waits for the card after each class of each image
_card = threading.RLock()  # threads that share a model take turns there, and prepare their own images meanwhile


class _View(NamedTuple):
    """One view of a whole image, on its way through the model."""

    image: InputImage
    view: View
    input: InputImage
    is_alone: bool


def in_batches(
    function: Callable[[Sequence[Item]], Result],
    items: Iterable[Item],
    prepare: Callable[[Item], object],
    device: torch.device,
    workers: int | None,
    most: int = _IMAGES_ON_CARD,
) -> Iterator[Result]:
    """Call ``function`` on batches of items, in order and in bounded memory.

    On a CPU each of the ``workers`` takes one item at a time; with None, one item has all of torch's threads.
    A card takes ``most`` items at once, while the workers ``prepare`` the next ones.
    """
    if device.type == "cpu":
        alone = ([item] for item in items)
        yield from map(function, alone) if workers is None else stream(function, alone, workers)
        return
    size = BatchSize(most)

    def prepared(item: Item) -> Item:
        prepare(item)
        return item

    ready = map(prepared, items) if workers is None else stream(prepared, items, workers, ahead=2 * _IMAGES_ON_CARD)
    while batch := list(islice(ready, size.count)):
        with _card:
            results = size.map(function, batch, device)
        yield from results


def detect_in(
    model: RCNN, images: Iterable[InputImage], recipe: Recipe, min_scores: np.ndarray | None, workers: int | None
) -> Iterator[tuple[InputImage, Detections]]:
    """Each whole image with its detections, best first. ``min_scores`` has a threshold for each class."""

    def views(image: InputImage) -> list[_View]:
        every = views_of(*image.size, recipe)
        return [_View(image, view, image.cropped(view), is_alone=len(every) == 1) for view in every]

    def predict(batch: Sequence[_View]) -> Iterable[tuple[_View, Prediction, bool]]:
        # One tile's weak boxes may vote on another's strong one, so tiles keep all their candidates.
        is_final = all(view.is_alone for view in batch)
        found = model([view.input for view in batch], min_scores if is_final else None, suppress=is_final)
        return [(view, own, is_final) for view, own in zip(batch, found.by_image(len(batch)), strict=True)]

    every_view = chain.from_iterable(map(views, images))
    candidates = len(model.classifier.calibration) * resolved(model.nms.max_candidates)
    most = int(np.clip(_BOXES_IN_NMS // candidates, 1, _IMAGES_ON_CARD))
    results = in_batches(predict, every_view, lambda view: model.prepare(view.input), model.device, workers, most)
    for image, group in groupby(chain.from_iterable(results), key=lambda result: result[0].image):
        own, parts, is_final = zip(*((view.view, found, final) for view, found, final in group), strict=True)
        found = parts[0] if is_final[0] else model.suppress(gather(own, parts))[0]
        if min_scores is not None:
            found = found[found.scores >= torch.from_numpy(min_scores)[found.labels]]
        yield image, finish(model, image, found[found.scores.argsort(descending=True, stable=True)])


def finish(model: RCNN, image: InputImage, survivors: Prediction) -> Detections:
    """The survivors of NMS in a whole image, as users get them."""
    boxes = model.refiner.after_nms(image, survivors.boxes.numpy())
    return Detections(boxes, survivors.scores.numpy(), survivors.labels.numpy())


def gather(views: Sequence[View], candidates: Sequence[Prediction]) -> Prediction:
    """The candidates that each view answers for, in the pixels of the whole image, which they number as 0."""
    parts = []
    for view, found in zip(views, candidates, strict=True):
        own = found[torch.from_numpy(view.answers_for(found.boxes.numpy()))]
        parts.append(replace(own, boxes=own.boxes + torch.from_numpy(view.origin), images=0 * own.images))
    return Prediction.concatenate(parts)


def proposals_in(model: RCNN, views: Iterable[InputImage], workers: int) -> Iterator[np.ndarray]:
    """The boxes that the model would score in each view, on the host."""
    if isinstance(model.proposer, SearchProposer):  # which needs no map
        return stream(model.proposer.search, views, workers)

    def propose(batch: Sequence[InputImage]) -> list[np.ndarray]:
        return [boxes.cpu().numpy() for boxes in model.propose(batch, model.backbone(batch))]

    return chain.from_iterable(in_batches(propose, views, model.prepare, model.device, workers))
