"""A training in progress: its images, its model, and what its stages have learned so far."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import as_boxes
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.views import SampleView, sample_views
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.build import build, build_search
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.own_parts import NO_OWN_PARTS, OwnParts
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.tiling import in_batches, proposals_in
from classic_rcnn.model.weights import find_weights
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.precision import auto_takes_int8, resolve_precision
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.progress import track
from classic_rcnn.recipe.auto import derive
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN
from classic_rcnn.threads import Item, Result, stream

_INT8_IMAGES, _INT8_BOXES = 8, 31

#: Given a view's number and its training boxes: the rows of those that are wanted, and a target for each.
Choice = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Examples(NamedTuple):
    """Some boxes of one or more views, a row for each."""

    origins: np.ndarray  #: int ``(N, 2)``: the view's number, and the box's among that view's training boxes
    targets: np.ndarray
    features: Tensor  #: float32, on the device


class Training:
    """This class keeps nothing on disk. ``runs.stages.Stages`` adds the cache, by way of the last five methods."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        device: torch.device,
        jobs: int = 1,
        own: OwnParts = NO_OWN_PARTS,
        earlier: "Training | None" = None,
    ) -> None:
        """``earlier`` is a training on some of these images. A localiser goes on from it, and keeps its calibration."""
        if not data.has_objects:
            raise RcnnError("the training images have no boxes")
        recipe = own.applied_to(recipe)
        own.require(proposer=recipe.proposals.engine, backbone=recipe.features.backbone, classifier=recipe.svm.solver)
        self.derived = derive(data, recipe, device.type == "cuda")  #: the values of the settings that were ``auto``
        precision = resolve_precision(recipe.features.precision, recipe.features, device)
        self.recipe = recipe.override(self.derived | {"features.precision": precision})
        self.data, self.device, self.jobs, self.own = data, device, jobs, own
        self.earlier = earlier if "localiser" in self.recipe.stages else None
        self.views = sample_views(data, self.recipe)
        self.search = build_search(self.recipe, own)
        self.results: dict[str, Arrays] = {}  #: of each stage that is done
        self._weights: Arrays = {}

    @cached_property
    def pretrained(self) -> tuple[RCNN, list[str]]:
        """The model in floats with its pretrained weights, and the names of the layers that start new."""
        settings, tunes = self.recipe.features, "finetuning" in self.recipe.stages
        with seeded(self.recipe.seed):
            recipe = self.recipe.override({"features.layer": "fc7"} if tunes else {})
            model = build(recipe, len(self.data.classes), self.own)
            new = model.network.load_pretrained()
        if new and not tunes:
            source = "your backbone" if settings.backbone == OWN else find_weights(settings)
            is_dense = all(name.startswith("dense.") for name in new)
            raise RcnnError(
                f"{source}: has no weights for {plain_names(new)}, so with finetune.iterations=0 the features of "
                f"{settings.layer} would be random. "
                + ("Fine-tune, or use features.layer=pool5" if is_dense else "Give a file that has them all")
            )
        return model, new

    @cached_property
    def bare_model(self) -> RCNN:
        """The model with its final network, made fast, and with the heads that have been learned so far."""
        if "finetuning" in self.recipe.stages:
            with seeded(0):
                model = build(self.recipe, len(self.data.classes), self.own)
            model.network.load(self.results["finetuning"], model.network.notes)
        else:
            model = self.pretrained[0]
        vars(self).pop("pretrained", None)
        # A model that was trained in floats may yet be opened on a machine where ``auto`` means int8.
        if self.recipe.features.precision == "int8" or auto_takes_int8(self.recipe.features):
            # These are picked by their content, so that adding other images seldom changes them. Only a network that
            # runs on each box asks for their boxes.
            images = list(map(InputImage.of_view, sorted(self.views, key=lambda view: view.content)[:_INT8_IMAGES]))
            boxes = (np.vstack([[0, 0, *image.size], self.search(image)[:_INT8_BOXES]]) for image in images)
            model.features.calibrate_int8(images, boxes)
        self._weights = model.network.arrays()
        model.load_heads(self.learned)
        return model.accelerate(self.device)

    @cached_property
    def model(self) -> RCNN:
        """The same model, with whatever cache there is behind its parts."""
        return self.with_cache(self.bare_model)

    @property
    def learned(self) -> Arrays:
        """What the stages have learned so far. Of two arrays of one name, the later stage's counts."""
        return {name: array for result in self.results.values() for name, array in result.items()}

    @property
    def weights(self) -> dict[str, Any]:
        """All that a saved model holds."""
        curves = {"calibration": self.bare_model.classifier.calibration.cpu().numpy()}
        heads = ("projection.", "localiser.", "classifier.", "regressors.", "sharing")
        return self._weights | curves | {name: array for name, array in self.learned.items() if name.startswith(heads)}

    @property
    def min_score(self) -> float:
        """The threshold that calibration chose. A softmax's scores are probabilities, and need none."""
        return float(self.learned.get("min_score", 0.5))

    def learn(self, stage: str, result: Arrays) -> None:
        self.results[stage] = result
        if "bare_model" in vars(self):
            self.bare_model.load_heads(result)

    def proposals(self, number: int) -> np.ndarray:
        """The proposals in one view, on the host."""
        if "proposals" in self.recipe.stages:
            return self.search(InputImage.of_view(self.views[number]))
        return self._networks_proposals[number]

    def have_proposals(self) -> None:
        """Let a network propose for all the views now, before the workers ask it to."""
        self.proposals(0)

    @cached_property
    def _networks_proposals(self) -> list[np.ndarray]:
        return list(proposals_in(self.model, map(InputImage.of_view, self.views), self.jobs))

    def boxes(self, number: int) -> np.ndarray:
        """A view's training boxes: its objects, and then its proposals."""
        return np.vstack([self.views[number].truth.boxes, self.proposals(number)])

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """Run ``function`` on every item in parallel, for results that are small enough to keep."""
        return list(track(stream(function, items, self.jobs, ahead=64), len(items), description))

    def examples(self, choose: Choice, numbers: Iterable[int], dense: bool = True) -> Iterator[Examples]:
        """The chosen boxes of these views, batch by batch, with ``features.layer`` or else pool5."""
        model = self.model

        def choice(number: int, image: InputImage) -> tuple[np.ndarray, ...]:
            def compute() -> tuple[np.ndarray, ...]:
                rows, targets = choose(number, boxes := self.boxes(number))
                return np.column_stack([np.full(len(rows), number), rows]), targets, as_boxes(boxes[rows])

            return image.once("choice", compute)

        def prepare(item: tuple[int, InputImage]) -> None:
            if len(choice(*item)[0]):
                model.backbone.prepare(item[1])
                model.features.prepare(item[1])

        def describe(batch: Sequence[tuple[int, InputImage]]) -> Examples | None:
            if not (batch := [item for item in batch if len(choice(*item)[0])]):
                return None
            origins, targets, boxes = zip(*(choice(*item) for item in batch), strict=True)
            images = [image for _, image in batch]
            rows = model.features.pool5(images, model.backbone(images), [upload(some, self.device) for some in boxes])
            return Examples(np.vstack(origins), np.concatenate(targets), model.features.dense(rows) if dense else rows)

        self.have_proposals()
        items = ((number, InputImage.of_view(self.views[number])) for number in numbers)
        return filter(None, in_batches(describe, items, prepare, self.device, self.jobs))

    def sample(self, total: int, count: int, *salt: int) -> np.ndarray:
        """At most ``count`` of the numbers below ``total``, sorted, and drawn by the recipe's seed."""
        return np.sort(np.random.default_rng([self.recipe.seed, *salt]).permutation(total)[:count])

    def remember(self, stage: str, compute: Callable[[], Arrays]) -> Arrays:
        """A stage's result."""
        return compute()

    def with_cache(self, model: RCNN) -> RCNN:
        return model

    def store_features(self, views: Sequence[SampleView]) -> None:
        """Compute ahead whatever is worth keeping of these views. Here that is nothing."""

    def read_checkpoint(self) -> Arrays | None:
        return None

    def write_checkpoint(self, arrays: Arrays) -> None:
        """Keep the state of fine-tuning, to go on from."""


def plain_names(layers: Sequence[str]) -> str:
    names = [name.removeprefix("dense.").removeprefix("backbone.body.") for name in layers]
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
