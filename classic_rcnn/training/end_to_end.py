"""Training Fast and Faster R-CNN: the scores, the box offsets and the RPN learn together, under one loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import encode
from classic_rcnn.data.resizing import input_size, input_zoom
from classic_rcnn.data.views import Truth
from classic_rcnn.model.backbones import SharedBackbone
from classic_rcnn.model.heads import Linear
from classic_rcnn.model.parts import Maps
from classic_rcnn.model.proposers import AnchorOutputs, RegionProposalNetwork
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.threads import stream
from classic_rcnn.training.finetuning import Task, new_layer
from classic_rcnn.training.matching import anchor_labels, best_match, window_labels
from classic_rcnn.training.sampling import (
    UNUSED,
    Targets,
    TrainingImage,
    concatenated,
    image_order,
    sample_boxes,
    training_image,
)
from classic_rcnn.training.state import Training

_DEVIATIONS = (0.1, 0.1, 0.2, 0.2)  # of the offsets, where the proposals are not known beforehand
_LEAST_PAIRS, _LEAST_DEVIATION = 20, 0.02
_RPN_KNEE = 1 / 9


def detection_loss(logits: Tensor, offsets: Tensor, targets: Targets) -> Tensor:
    """Fast R-CNN, equation 1: cross-entropy, and smooth L1 on the true class's offsets of the foreground boxes.

    ``offsets`` is ``(N, classes, 4)``.
    """
    classes = targets.classes
    own = offsets[torch.arange(len(classes), device=classes.device), (classes - 1).relu()]
    boxes = functional.smooth_l1_loss(own, targets.offsets, reduction="none").sum(dim=1) * (classes > 0)
    scores = functional.cross_entropy(logits, classes, ignore_index=UNUSED, reduction="sum")
    return (scores + boxes.sum()) / (classes != UNUSED).sum().clamp(min=1)


def proposal_loss(logits: Tensor, offsets: Tensor, targets: Targets) -> Tensor:
    """Faster R-CNN, equation 1, as its code weighs it: both terms are divided by the number of sampled anchors."""
    used, positive = targets.classes != UNUSED, targets.classes > 0
    scores = functional.binary_cross_entropy_with_logits(logits[targets.rows], positive.float(), reduction="none")
    boxes = functional.smooth_l1_loss(offsets[targets.rows], targets.offsets, reduction="none", beta=_RPN_KNEE)
    return (scores * used + boxes.sum(dim=1) * positive).sum() / used.sum().clamp(min=1)


def offset_statistics(
    proposals: Sequence[np.ndarray], truths: Sequence[Truth], classes: int, min_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ``(classes, 4)`` mean and deviation of each class's offsets; fixed ones where it has few proposals."""
    offsets, labels = [np.zeros((0, 4), np.float32)], [np.zeros(0, int)]
    for boxes, truth in zip(proposals, truths, strict=False):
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


class JointTask(Task):
    """The network with its two sibling layers: N + 1 scores, and four offsets for each class."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: RCNN, training: Training) -> None:
        super().__init__(model, training)
        recipe, classes = training.recipe, len(training.data.classes)
        self.new_layer_rate, self.warm_up = resolved(recipe.roi.head_rate), resolved(recipe.roi.warm_up)
        self.max_gradient = resolved(recipe.roi.max_gradient)
        rpn_layers = (name for name, _ in self.named_modules() if name.startswith("network.rpn"))
        self.layer_rates = dict.fromkeys(rpn_layers, resolved(recipe.rpn.rate))
        with seeded(recipe.seed + 1):
            self.offsets = new_layer(model.network.dense.width, 4 * classes, deviation=0.001)

        #: The search's proposals in each view; none where the RPN makes them.
        self.proposals = list(map(training.proposals, range(len(self.views)))) if model.network.rpn is None else []
        truths = [view.truth for view in self.views]
        mean, deviation = offset_statistics(self.proposals, truths, classes, recipe.finetune.positive_iou)
        # The offsets are learned less their class's mean, and over its deviation.
        self.register_buffer("mean", torch.from_numpy(mean), persistent=False)
        self.register_buffer("deviation", torch.from_numpy(deviation), persistent=False)

    def get_ready(self, new_layers: list[str], device: torch.device) -> None:
        super().get_ready(new_layers, device)
        self.model.to(device).train().network.backbone.eval()  # batch norms keep their pretrained statistics
        assert isinstance(self.model.backbone, SharedBackbone)
        self.model.backbone.freeze([name.removeprefix("backbone.body.") for name in new_layers])

    def batches(self, iterations: range) -> Iterator[tuple[list[TrainingImage]]]:
        def read(drawn: list[tuple[int, bool]]) -> tuple[list[TrainingImage]]:
            batch = [
                training_image(self.views[n], self.proposals[n] if self.proposals else None, flip) for n, flip in drawn
            ]
            for one in batch:
                self.model.backbone.prepare(one.image)
            return (batch,)

        order = image_order(len(self.views), iterations, self.recipe)
        # A card would wait for its images, and a CPU has no core to spare for reading ahead.
        return stream(read, order, min(self.jobs, 3) + 1) if self.mean.is_cuda else map(read, order)

    def loss(self, batch: Sequence[TrainingImage]) -> Tensor:
        images, device, settings = [one.image for one in batch], self.mean.device, self.recipe.finetune
        truths = [Truth(*(upload(column, device) for column in vars(one.truth).values())) for one in batch]
        maps = self.model.backbone(images)
        proposals, rpn_loss = self._propose(batch, truths, maps)

        # Each image gives its share of the batch, and its objects are among the boxes (Fast R-CNN, section 2.3).
        foreground = math.ceil(settings.foreground / self.recipe.roi.images)
        total = math.ceil((settings.foreground + settings.background) / self.recipe.roi.images)
        samples, drawn = [], []
        for truth, found in zip(truths, proposals, strict=True):
            boxes = torch.cat([truth.boxes, found])
            labels = window_labels(boxes, truth, settings.positive_iou, self.recipe.roi.background_iou)
            samples.append(sample_boxes(boxes, labels, truth.boxes, foreground, total))
            drawn.append(boxes[samples[-1].rows])

        fc7, targets = self.model.features(images, maps, drawn).for_classifier, concatenated(samples)
        labels = (targets.classes - 1).relu()
        targets = targets._replace(offsets=(targets.offsets - self.mean[labels]) / self.deviation[labels])
        offsets = self.offsets(fc7).float().unflatten(1, (-1, 4))
        return detection_loss(self.softmax(fc7).float(), offsets, targets) + rpn_loss

    def _propose(
        self, batch: Sequence[TrainingImage], truths: list[Truth], maps: Maps
    ) -> tuple[list[Tensor], Tensor | float]:
        """Each image's proposals, and the proposer's own loss."""
        rpn, images = self.model.proposer, [one.image for one in batch]
        if not isinstance(rpn, RegionProposalNetwork):
            return self.model.propose(images, maps), 0.0
        scored = list(zip(rpn.score_anchors(maps), (image.size for image in images), strict=True))
        losses = [self._rpn_loss(*outputs, truth) for outputs, truth in zip(scored, truths, strict=True)]
        return [rpn.proposals(*outputs) for outputs in scored], torch.stack(losses).mean()

    def _rpn_loss(self, outputs: AnchorOutputs, size: tuple[int, int], truth: Truth) -> Tensor:
        """On a sample of the anchors, of which up to half are positive (Faster R-CNN, section 3.1.3)."""
        settings, side = self.recipe.rpn, resolved(self.recipe.roi.size)
        zoom = upload(input_zoom(size, side), self.mean.device)
        truth = replace(truth, boxes=truth.boxes * zoom, ignored=truth.ignored * zoom)
        thresholds = (settings.positive_iou, settings.negative_iou)
        labels = anchor_labels(outputs.anchors, truth, input_size(size, side), *thresholds)
        targets = sample_boxes(outputs.anchors, labels, truth.boxes, settings.batch // 2, settings.batch)
        return proposal_loss(outputs.logits, outputs.offsets, targets)

    def heads(self) -> Arrays:
        """The statistics are folded into the weights, which then give plain offsets."""
        scale, shift = self.deviation.flatten(), self.mean.flatten()
        regressors = Linear(self.offsets.weight.detach() * scale[:, None], self.offsets.bias.detach() * scale + shift)
        return super().heads() | regressors.arrays("regressors")
