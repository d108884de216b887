"""The trained detector: detect, save, load."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from classic_rcnn.boxes import checked_boxes
from classic_rcnn.data.images import DepthRule, ImageSource, load_image
from classic_rcnn.data.inputs import each_image
from classic_rcnn.data.tiles import view_for_each, views_of
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.leakage import recorded_training_images
from classic_rcnn.model import storage
from classic_rcnn.model.build import build, build_trained
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.own_parts import OwnParts, ProposerFunction
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.tiling import detect_in
from classic_rcnn.model.warped_features import job_on_images
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.precision import choose_device, resolve_precision, runs_well
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN, Precision
from classic_rcnn.threads import default_jobs, stream

BUNDLED = Path(__file__).parent / "bundled" / "voc07"


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Make one with :func:`classic_rcnn.train` or :meth:`load`. Several threads may share it."""

    classes: list[str]
    recipe: Recipe
    model: RCNN
    weights: dict[str, Any]  #: in floats, as they are saved; ``model`` holds them in the form that is fastest here
    #: The threshold that training chose, on images that the SVMs had not seen; or one for each class, by name.
    min_score: float | dict[str, float] = 0.5
    trained_on: Sequence[str] = ()  #: the first 16 digits of each training image's digest
    depth: DepthRule = "contrast"  #: how the training images' 16 bits, if they had them, became 8

    def __repr__(self) -> str:
        return f"Detector(classes={reprlib.repr(self.classes)}, backbone={self.recipe.features.backbone!r})"

    def read(self, image: ImageSource) -> np.ndarray:
        """An image's pixels as this model sees them."""
        return load_image(image, self.depth)

    def detect(
        self, image: ImageSource, min_score: MinScore | None = None, *, proposals: ArrayLike | None = None
    ) -> Detections:
        """The objects in one image, best first.

        Args:
            min_score: the model's own threshold by default; 0 keeps every detection, as evaluation needs.
                A dictionary sets the thresholds of the classes that it names.
            proposals: ``(N, 4)`` boxes, all of which are scored in place of the model's own.
        """
        given = None if proposals is None else checked_boxes(proposals, "proposals")
        whole, least = InputImage.of(self.read(image), given), thresholds(self.classes, min_score, self.min_score)
        workers = torch.get_num_threads() if len(views_of(*whole.size, self.recipe)) > 1 else None
        [found] = self._named(detect_in(self.model, [whole], self.recipe, least, workers))
        return found

    def detect_many(
        self,
        sources: Iterable[ImageSource] | str | PathLike[str],
        min_score: MinScore | None = None,
        *,
        every: int = 1,
        jobs: int | None = None,
    ) -> Iterator[Detections]:
        """The objects in each image of a list, a folder or a video, in order. Only a few images are held at a time.

        Of a video, ``every`` takes every Nth frame. ``jobs`` images are worked on at once.
        """
        least, workers = thresholds(self.classes, min_score, self.min_score), default_jobs(jobs)
        images = stream(lambda source: InputImage.of(self.read(source)), each_image(sources, every), workers)
        return self._named(detect_in(self.model, images, self.recipe, least, workers))

    def job_of(self, images: int) -> AbstractContextManager[None]:
        """Around detection in so many images. On a card, a long job is then compiled from its start."""
        return job_on_images(images, self.recipe)

    def _named(self, results: Iterable[tuple[InputImage, Detections]]) -> Iterator[Detections]:
        return (replace(found, classes=self.classes, image=image.pixels) for image, found in results)

    def features(self, image: ImageSource, boxes: ArrayLike) -> np.ndarray:
        """Float32 ``(N, F)``: the row that the classifier reads for each box."""
        whole, boxes, model = InputImage.of(self.read(image)), checked_boxes(boxes), self.model
        views = views_of(*whole.size, self.recipe)
        owners, rows = view_for_each(boxes, views), np.empty((len(boxes), model.features.width), np.float32)
        for number in np.unique(owners):
            view = views[number]
            images, own = [whole.cropped(view)], upload(boxes[owners == number] - view.origin, model.device)
            rows[owners == number] = model.features(images, model.backbone(images), [own]).for_classifier.cpu().numpy()
        return rows

    def with_settings(self, *, min_score: MinScore | None = None, nms_iou: float | None = None) -> "Detector":
        """The same detector with other thresholds, or another overlap for NMS. It needs no training."""
        least = thresholds(self.classes, min_score, self.min_score).tolist()
        if not 0 <= min(least) <= max(least) <= 1:
            raise RcnnError(f"min_score must be from 0 to 1; got {min_score!r}")
        recipe = self.recipe.override({} if nms_iou is None else {"nms.iou": nms_iou})
        min_score = least[0] if len(set(least)) == 1 else dict(zip(self.classes, least, strict=True))
        return replace(self, recipe=recipe, model=self.model.replaced(nms=recipe.nms), min_score=min_score)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into a folder, as JSON and float safetensors. Code is never stored."""
        if not self.can_be_saved:
            raise RcnnError(
                "this detector cannot be saved: its classifier is not linear, so it could be stored only by pickling, "
                "which a model never is. Use an estimator with coef_ and intercept_, such as LogisticRegression"
            )
        document = {
            "classes": self.classes,
            "min_score": self.min_score,
            "recipe": self.recipe.flat(),
            "extractor": self.model.network.notes,
            "trained_on": list(self.trained_on),
            "depth": self.depth,
        }
        storage.write_model(Path(folder), document, self.weights)

    def with_backbone(self) -> "Detector":
        """The same detector, holding a published backbone's weights too, so that once saved it needs no download."""
        with seeded(0):
            network = build(self.recipe, len(self.classes), OwnParts()).network
        network.load(self.weights, self.model.network.notes)
        return replace(self, weights=self.weights | network.all_arrays())

    @property
    def can_be_saved(self) -> bool:
        return all(isinstance(array, np.ndarray) for array in self.weights.values())

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: Precision | None = None,
        proposer: ProposerFunction | None = None,
        backbone: torch.nn.Module | None = None,
    ) -> "Detector":
        """Open a saved model or a run folder; with no path, the bundled model of VOC's 20 classes.

        It computes in the precision that it was trained in where this machine has instructions for that, and
        otherwise as ``auto`` would here. ``precision`` overrides both. A model that was trained with a ``proposer``
        or a ``backbone`` of your own needs it again; the backbone's weights come from the model.
        """
        folder, document = storage.read_document(BUNDLED if path is None else Path(path))
        weights, own = storage.read_arrays(folder, document), OwnParts(proposer, backbone)
        recipe, where = Recipe().override(document["recipe"]), choose_device(device)
        if backbone is not None and recipe.features.backbone != OWN:
            raise RcnnError(f"{folder}: this model was trained on {recipe.features.backbone}, so it takes no backbone=")
        trained = recipe.features.precision
        asked = precision or (trained if runs_well(trained, where) else "auto")
        recipe = own.applied_to(recipe).override(
            {"features.precision": resolve_precision(asked, recipe.features, where)}
        )
        classes, trained_on = document["classes"], document["trained_on"] or recorded_training_images(folder)
        with storage.naming_damage(folder):
            model = build_trained(recipe, len(classes), weights, document["extractor"], where, own)
            if len(model.classifier.calibration) != len(classes):
                raise ValueError(
                    f"it names {len(classes)} classes, and has weights for {len(model.classifier.calibration)}"
                )
        return cls(classes, recipe, model, weights, document["min_score"], trained_on, document["depth"])
