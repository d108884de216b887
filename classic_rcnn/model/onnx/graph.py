"""``RCNN.forward`` for one image, in a form that can be traced: no size and no count is ever a Python number."""

import torch
from torch import Tensor, nn

from classic_rcnn.boxes import area
from classic_rcnn.model.onnx.parts import TRACEABLE, Looking, clipped
from classic_rcnn.model.postprocess import VOTE_TEMPERATURE, Prediction, one_class_an_object
from classic_rcnn.model.rcnn import RCNN, joint_margins
from classic_rcnn.ops.nms import suppress, vote_at_once
from classic_rcnn.recipe.settings import resolved


class Graph(nn.Module):
    def __init__(self, model: RCNN) -> None:
        super().__init__()
        self.looking = Looking(model)
        self.proposer, self.features = (TRACEABLE[type(part)](part) for part in (model.proposer, model.features))
        self.classifier, self.refiner = model.classifier, model.refiner
        self.nms, self.rescores = model.nms, model.rescores

    def forward(
        self, image: Tensor, min_score: Tensor, nms_iou: Tensor, own_min_scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, scores and labels, best first. A ``min_score`` under 0 stands for ``own_min_scores``."""
        sight = self.looking(image)
        boxes = self.proposer(sight)
        features = self.features(sight, boxes)
        margins = self.classifier(features)

        if self.rescores:
            best, labels = margins.max(dim=1)
            rows = best.argsort(descending=True, stable=True)[: resolved(self.nms.max_candidates)]
            boxes = clipped(self.refiner(features, boxes, rows, labels[rows]), sight.corners)
            features = self.features(sight, boxes)
            margins = joint_margins(margins[rows], self.classifier(features))

        labels, rows = self._candidates(margins)
        boxes = clipped(self.refiner(features, boxes, rows, labels), sight.corners)
        inside = (area(boxes) > 0).nonzero()[:, 0]
        boxes, margins, labels = self._suppressed(boxes[inside], margins[rows, labels][inside], labels[inside], nms_iou)

        scores = self.classifier.scores(margins, labels).float()
        kept = (scores >= torch.where(min_score < 0, own_min_scores, min_score)[labels]).nonzero()[:, 0]
        kept = kept[scores[kept].argsort(descending=True, stable=True)]
        return boxes[kept], scores[kept], labels[kept]

    def _candidates(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's best boxes: the class, and the row of ``margins``."""
        best, rows = margins.T.sort(dim=1, descending=True, stable=True)
        least = -torch.inf if self.nms.min_margin == "none" else resolved(self.nms.min_margin)
        labels, ranks = (best[:, : resolved(self.nms.max_candidates)] > least).nonzero().unbind(1)
        return labels, rows[labels, ranks]

    def _suppressed(self, boxes: Tensor, margins: Tensor, labels: Tensor, iou: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """NMS within each class, any voting, and then any second guesses between classes."""
        kept, margins = suppress(boxes, margins, iou, labels), margins.double()
        if (vote_iou := resolved(self.nms.vote_iou)) < 1:
            # A survivor's votes count from its own margin. That scales them all alike, and keeps them finite.
            weights = ((margins - margins[kept][:, None]) / VOTE_TEMPERATURE).clamp(-100, 100).exp()
            boxes = vote_at_once(kept, boxes, weights, labels, vote_iou)
        else:
            boxes = boxes[kept]
        margins, labels = margins[kept], labels[kept]
        if self.nms.between_classes < 1:
            found = Prediction(
                boxes, margins, self.classifier.scores(margins, labels), labels, images=0 * kept, origins=kept
            )
            margins = one_class_an_object(found, self.classifier.sharing, self.nms.between_classes)
        return boxes, margins, labels
