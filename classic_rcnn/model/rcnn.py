"""The detector: five parts, and non-maximum suppression. :meth:`RCNN.forward` is the only detection code."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import area
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.network import Network
from classic_rcnn.model.parts import Backbone, Classifier, Features, Maps, Part, Proposer, Refiner, RegionFeatures
from classic_rcnn.model.postprocess import (
    Prediction,
    best_rows,
    clip_to_images,
    non_maximum_suppression,
    one_class_an_object,
)
from classic_rcnn.ops.batching import joined, upload
from classic_rcnn.recipe.settings import Nms, resolved


class RCNN(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        proposer: Proposer,
        features: RegionFeatures,
        classifier: Classifier,
        refiner: Refiner,
        *,
        network: Network,
        nms: Nms,
        rescores: bool = False,
    ) -> None:
        """``network`` holds the parts' pretrained layers. ``rescores`` moves the best boxes and scores them again."""
        super().__init__()
        self.backbone, self.proposer, self.features = backbone, proposer, features
        self.classifier, self.refiner = classifier, refiner
        self.network, self.nms, self.rescores = network, nms, rescores

    def forward(self, images: Images, min_scores: np.ndarray | None = None, suppress: bool = True) -> Prediction:
        """The detections in a batch of images. Without ``suppress`` they are the candidates, before NMS.

        A class whose best box in an image scores under its entry in ``min_scores`` is spared further work there.
        """
        maps = self.backbone(images)
        proposals = self.propose(images, maps)
        features = self.features(images, maps, proposals)
        margins = self.classifier(features)
        boxes, counts = joined(proposals), [len(some) for some in proposals]
        origins = torch.arange(len(boxes), device=boxes.device)
        _keep(images, maps=maps, proposals=boxes, margins=margins)

        if self.rescores:
            moved, origins = self._move_best(images, features, boxes, margins, counts)
            features = self.features(images, maps, moved)
            margins = joint_margins(margins[origins], self.classifier(features))
            boxes, counts = joined(moved), [len(some) for some in moved]
            _keep(images, **{"moved boxes": boxes, "mean margins": margins, "moved from": origins})

        _keep(images, features=features)
        numbers, labels, rows = self._candidates(margins, counts, min_scores)
        refined = clip_to_images(self.refiner(features, boxes, rows, labels), numbers, [one.size for one in images])
        chosen = margins[rows, labels].double()
        found = Prediction(refined, chosen, self.classifier.scores(chosen, labels), labels, numbers, origins[rows])
        found = found[(area(refined) > 0).nonzero()[:, 0]]  # clipping leaves nothing of a box that left the image
        return self.suppress(found)[0] if suppress else found

    def propose(self, images: Images, maps: Maps) -> list[Tensor]:
        """The boxes that came with the images, or else the proposer's."""
        given = [image.proposals for image in images if image.proposals is not None]
        if len(given) == len(images):
            return [upload(boxes, self.device) for boxes in given]
        return self.proposer(images, maps)

    def suppress(self, candidates: Prediction) -> tuple[Prediction, Tensor]:
        """The survivors of NMS, and their rows among the candidates."""
        kept, rows = non_maximum_suppression(candidates, len(self.classifier.calibration), self.nms)
        if self.nms.between_classes < 1:
            sharing = self.classifier.sharing.to(rows.device)
            margins = one_class_an_object(kept, sharing, self.nms.between_classes)
            kept = replace(kept, margins=margins, scores=self.classifier.scores(margins, kept.labels))
        return kept, rows

    def _candidates(self, margins: Tensor, counts: list[int], min_scores: np.ndarray | None) -> tuple[Tensor, ...]:
        """Each class's best boxes in each image: the number of the image, the class, and the row of ``margins``."""
        best, rows = best_rows(margins, counts, resolved(self.nms.max_candidates))
        wanted = best > (-torch.inf if self.nms.min_margin == "none" else resolved(self.nms.min_margin))
        if min_scores is not None and self.nms.between_classes == 1:  # else a hidden class may still beat another
            classes = torch.arange(margins.shape[1], device=margins.device)[:, None]
            wanted &= self.classifier.scores(best[:, :, :1], classes) >= upload(min_scores, self.device)[:, None]
        numbers, labels, ranks = wanted.nonzero().unbind(1)
        return numbers, labels, rows[numbers, labels, ranks]

    def _move_best(
        self, images: Images, features: Features, boxes: Tensor, margins: Tensor, counts: list[int]
    ) -> tuple[Sequence[Tensor], Tensor]:
        """Each image's best boxes, each moved by its best class's regressor; and their rows."""
        most, (best, labels) = resolved(self.nms.max_candidates), margins.max(dim=1)
        kept = [min(count, most) for count in counts]
        ranked = best_rows(best[:, None], counts, most)[1][:, 0]
        rows = torch.cat([some[:count] for some, count in zip(ranked, kept, strict=True)])
        numbers = upload(np.repeat(np.arange(len(images)), kept), self.device)
        moved = self.refiner(features, boxes, rows, labels[rows])
        return clip_to_images(moved, numbers, [image.size for image in images]).split(kept), rows

    @property
    def parts(self) -> list[Part]:
        return [self.backbone, self.proposer, self.features, self.classifier, self.refiner]

    @property
    def device(self) -> torch.device:
        return self.classifier.device

    def prepare(self, image: InputImage) -> InputImage:
        """Do all of the parts' work on the host: decode, resize and search."""
        for part in self.parts:
            part.prepare(image)
        return image

    def load_heads(self, arrays: Arrays) -> None:
        for part in self.parts:
            part.load(arrays)

    def accelerate(self, device: torch.device) -> "RCNN":
        """Give up learning for speed, on this device and in the recipe's precision. This changes the model."""
        self.eval().requires_grad_(False).to(device).network.accelerate(device)
        return self

    def replaced(self, **changes: Any) -> "RCNN":
        """A model with some other parts or settings, which shares the rest with this one."""
        names = ("backbone", "proposer", "features", "classifier", "refiner", "network", "nms", "rescores")
        parts = {name: getattr(self, name) for name in names} | changes
        return RCNN(**parts).eval().to(self.device)


def joint_margins(before: Tensor, after: Tensor) -> Tensor:
    """A rescored box's margins, from those before and after it was moved."""
    return (before + after) / 2


def _keep(images: Images, **values: object) -> None:
    """Intermediates are kept for a batch of one image, if that image asks for them."""
    if len(images) == 1 and images[0].intermediates is not None:
        images[0].intermediates.update(values)
