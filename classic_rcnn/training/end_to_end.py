"""Training Fast and Faster R-CNN: the scores, the box offsets and the RPN learn together, under one loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import encode
from classic_rcnn.heads import Linear
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.successors.network import RoiNetwork
from classic_rcnn.training.finetuning import SoftmaxModel
from classic_rcnn.training.matching import Truth, best_match
from classic_rcnn.training.rois import Scene, Targets, sample_anchors, sample_rois

_DEVIATIONS = (0.1, 0.1, 0.2, 0.2)  # of the offsets, where the proposals are not known beforehand
_LEAST_PAIRS, _LEAST_DEVIATION = 20, 0.02
_RPN_KNEE = 1 / 9


def detection_loss(
    logits: torch.Tensor, offsets: torch.Tensor, classes: torch.Tensor, wanted: torch.Tensor
) -> torch.Tensor:
    """Fast R-CNN, equation 1: cross-entropy, and smooth L1 on the true class's offsets of the foreground boxes.

    ``offsets`` is ``(N, classes, 4)``; ``classes`` has the background as 0; ``wanted`` has a row a foreground box.
    """
    foreground = classes.nonzero()[:, 0]
    boxes = functional.smooth_l1_loss(offsets[foreground, classes[foreground] - 1], wanted, reduction="sum")
    return (functional.cross_entropy(logits, classes, reduction="sum") + boxes) / max(len(classes), 1)


def proposal_loss(logits: torch.Tensor, offsets: torch.Tensor, targets: Targets) -> torch.Tensor:
    """Faster R-CNN, equation 1, as its code weighs it: both terms are divided by the number of sampled anchors."""
    rows, positive, wanted = (
        torch.from_numpy(array).to(logits.device) for array in (targets.rows, targets.classes > 0, targets.offsets)
    )
    scores = functional.binary_cross_entropy_with_logits(logits[rows], positive.float(), reduction="sum")
    boxes = functional.smooth_l1_loss(offsets[rows[: len(wanted)]], wanted, reduction="sum", beta=_RPN_KNEE)
    return (scores + boxes) / max(len(rows), 1)


def offset_statistics(
    proposals: Sequence[np.ndarray], truths: Sequence[Truth], classes: int, min_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ``(classes, 4)`` mean and deviation of each class's offsets; fixed ones where it has few proposals."""
    offsets, labels = [], []
    for boxes, truth in zip(proposals, truths, strict=True):
        index, overlap = best_match(boxes, truth.boxes)
        near = overlap >= min_iou
        offsets.append(encode(boxes[near], truth.boxes[index[near]]))
        labels.append(truth.labels[index[near]])
    every, label_of = np.vstack(offsets), np.concatenate(labels)
    mean, deviation = np.zeros((classes, 4), np.float32), np.tile(np.array(_DEVIATIONS, np.float32), (classes, 1))
    for label in np.flatnonzero(np.bincount(label_of) >= _LEAST_PAIRS):
        own = every[label_of == label]
        mean[label], deviation[label] = own.mean(axis=0), np.maximum(own.std(axis=0), _LEAST_DEVIATION)
    return mean, deviation


class JointModel(SoftmaxModel):
    """The network with its two sibling layers: N + 1 scores, and four offsets for each class."""

    network: RoiNetwork

    def __init__(self, network: RoiNetwork, mean: np.ndarray, deviation: np.ndarray, recipe: Recipe) -> None:
        """The offsets are learned less ``mean`` and over ``deviation``, which have a row for each class."""
        super().__init__(network, len(mean))
        self.recipe, self.mean, self.deviation = recipe, mean, deviation
        self.offsets = nn.Linear(network.top_width, mean.size)
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.bias)

    def loss(self, *scenes: Scene) -> torch.Tensor:
        network, recipe, device = self.network, self.recipe, self.offsets.weight.device
        rpn_losses, pooled, samples = [], [], []
        for scene in scenes:
            feature_map, boxes = network.backbone(torch.from_numpy(scene.pixels)[None].to(device)), scene.proposals
            if network.rpn is not None:
                anchors, (logits, offsets) = network.rpn.anchors(*feature_map.shape[2:]), network.rpn(feature_map)
                rpn_losses.append(proposal_loss(logits, offsets, sample_anchors(anchors, scene, recipe)))
                # Approximate joint training: no gradient passes through the proposals' corners.
                least = resolved(recipe.proposals.min_size)
                boxes = network.rpn.proposals(anchors, logits, offsets, scene.size, least, recipe.rpn.train_limit)
            boxes = np.vstack([scene.truth.boxes, boxes])
            samples.append(sample_rois(boxes, scene, recipe))
            pooled.append(network.pool5(feature_map, network.to_cells(boxes[samples[-1].rows])))

        classes = np.concatenate([sample.classes for sample in samples])
        labels = classes[classes > 0] - 1
        wanted = (np.vstack([sample.offsets for sample in samples]) - self.mean[labels]) / self.deviation[labels]
        fc7 = network.top(torch.cat(pooled))
        outputs = self.softmax(fc7).float(), self.offsets(fc7).float().unflatten(1, (-1, 4))
        targets = (torch.from_numpy(array).to(device) for array in (classes, wanted))
        return detection_loss(*outputs, *targets) + sum(rpn_losses) / len(scenes)

    def heads(self) -> Arrays:
        """The statistics are folded into the weights, which then give plain offsets."""
        learned, scale = Linear.of_layer(self.offsets), self.deviation.ravel()
        regressors = Linear(learned.weights * scale[:, None], learned.bias * scale + self.mean.ravel())
        return super().heads() | regressors.arrays("regressors")
