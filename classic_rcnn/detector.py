"""The trained detector: detect, save, export, load.

Whatever needs torch is imported where it is used, so that an ONNX file runs without it.
"""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.boxes import checked_boxes
from classic_rcnn.data.images import DepthRule, ImageSource, load_image
from classic_rcnn.data.inputs import each_image
from classic_rcnn.data.tiles import view_for_each, views_of
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.leakage import recorded_training_images
from classic_rcnn.model import storage
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.onnx import file as onnx_file
from classic_rcnn.outputs import check_output
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN, Precision
from classic_rcnn.threads import default_jobs, stream

if TYPE_CHECKING:
    import torch

    from classic_rcnn.model.own_parts import ProposerFunction
    from classic_rcnn.model.rcnn import RCNN

BUNDLED = Path(__file__).parent / "bundled" / "voc07"


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Make one with :func:`classic_rcnn.train` or :meth:`load`. Several threads may share it."""

    classes: list[str]
    recipe: Recipe
    model: "RCNN"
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
        [found] = self._named(self._detect_in([whole], least, workers=None))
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
        return self._named(self._detect_in(images, least, workers))

    def job_of(self, images: int) -> AbstractContextManager[None]:
        """Around detection in so many images. On a card, a long job is then compiled from its start."""
        from classic_rcnn.model.warped_features import job_on_images

        return job_on_images(images, self.recipe)

    def _detect_in(
        self, images: Iterable[InputImage], min_scores: np.ndarray, workers: int | None
    ) -> Iterator[tuple[InputImage, Detections]]:
        """With no ``workers`` there is one image, which has all of torch's threads. Its tiles share them out."""
        import torch

        from classic_rcnn.model.tiling import detect_in

        if workers is None:
            [whole] = images = list(images)
            workers = torch.get_num_threads() if len(views_of(*whole.size, self.recipe)) > 1 else None
        return detect_in(self.model, images, self.recipe, min_scores, workers)

    def _named(self, results: Iterable[tuple[InputImage, Detections]]) -> Iterator[Detections]:
        return (replace(found, classes=self.classes, image=image.pixels) for image, found in results)

    def features(self, image: ImageSource, boxes: ArrayLike) -> np.ndarray:
        """Float32 ``(N, F)``: the row that the classifier reads for each box."""
        from classic_rcnn.ops.batching import upload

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
        return replace(self._with_nms(recipe), min_score=min_score)

    def _with_nms(self, recipe: Recipe) -> "Detector":
        return replace(self, recipe=recipe, model=self.model.replaced(nms=recipe.nms))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model into a folder, as JSON and float safetensors. Code is never stored.

        A name that ends in ``.onnx`` gives that file, as in :meth:`export`.
        """
        if onnx_file.is_onnx(Path(folder)):
            return self.export(folder)
        self._require_arrays()
        storage.write_model(Path(folder), self._document() | {"extractor": self.model.network.notes}, self.weights)

    def export(self, out: str | PathLike[str], *, int8: bool = False) -> None:
        """Write all that the model needs, its backbone too: as one file if ``out`` ends in .onnx, else as a folder.

        ``int8`` makes a transformer backbone in an ONNX file smaller and faster, and a little less exact.
        """
        path = Path(out)
        check_export(path, int8)
        self._require_arrays()
        if not onnx_file.is_onnx(path):
            return self.with_backbone().save(path)
        onnx_file.check_exportable(self.recipe, path)
        onnx_file.require_extra(path, "onnx", "onnxruntime")

        from classic_rcnn.model.build import build_trained
        from classic_rcnn.model.onnx.export import export_onnx
        from classic_rcnn.model.own_parts import NO_OWN_PARTS
        from classic_rcnn.ops.precision import choose_device

        plain = replace(self, recipe=self.recipe.override({"features.precision": "fp32"}))
        notes, cpu = self.model.network.notes, choose_device("cpu")
        model = build_trained(plain.recipe, len(self.classes), self.weights, notes, cpu, NO_OWN_PARTS)
        export_onnx(path, model, plain._document(), int8)

    def _document(self) -> dict[str, Any]:
        """What a folder and an ONNX file both say of their model."""
        return {
            "classes": self.classes,
            "min_score": self.min_score,
            "recipe": self.recipe.flat(),
            "trained_on": list(self.trained_on),
            "depth": self.depth,
        }

    def _require_arrays(self) -> None:
        if not self.can_be_saved:
            raise RcnnError(
                "this detector cannot be saved: its classifier is not linear, so it could be stored only by pickling, "
                "which a model never is. Use an estimator with coef_ and intercept_, such as LogisticRegression"
            )

    def with_backbone(self) -> "Detector":
        """The same detector, holding a published backbone's weights too, so that once saved it needs no download."""
        from classic_rcnn.model.build import build
        from classic_rcnn.ops.seeding import seeded

        if self.recipe.features.backbone == OWN:  # its weights are always held
            return self
        # Only the network is wanted, so any search can stand in for a proposer whose code is not at hand.
        recipe = self.recipe.override({"proposals.engine": "native"} if self.recipe.proposals.engine == OWN else {})
        with seeded(0):
            network = build(recipe, len(self.classes)).network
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
        proposer: "ProposerFunction | None" = None,
        backbone: "torch.nn.Module | None" = None,
    ) -> "Detector":
        """Open a saved model, a run folder or an ONNX file; with no path, the bundled model of VOC's 20 classes.

        It computes in the precision that it was trained in where this machine has instructions for that, and
        otherwise as ``auto`` would here. ``precision`` overrides both. A model that was trained with a ``proposer``
        or a ``backbone`` of your own needs it again; the backbone's weights come from the model.
        """
        if path is not None and onnx_file.is_onnx(Path(path)):
            from classic_rcnn.onnx_detector import OnnxDetector

            return OnnxDetector.open(Path(path), device, precision=precision, proposer=proposer, backbone=backbone)
        folder, document = storage.read_document(BUNDLED if path is None else Path(path))

        from classic_rcnn.model.build import build_trained
        from classic_rcnn.model.own_parts import OwnParts
        from classic_rcnn.ops.precision import choose_device, resolve_precision, runs_well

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
        return Detector(classes, recipe, model, weights, document["min_score"], trained_on, document["depth"])


def check_export(out: Path, int8: bool) -> None:
    """Refuse, before any work, an export that would write over a file of the user's."""
    if onnx_file.is_onnx(out):
        onnx_file.check_destination(out)
    elif int8:
        raise RcnnError(f"{out}: int8 is for an ONNX file; give an --out that ends in .onnx")
    else:
        check_output(out, None, "already holds files; choose another --out", is_folder=True)
