"""The region proposal network (Faster R-CNN, section 3.1): at each cell, a score and four offsets for nine anchors."""

import numpy as np
import torch
from torch import nn

from classic_rcnn.boxes import clip, decode, from_centres, sizes
from classic_rcnn.settings import Rpn, resolved
from classic_rcnn.successors.trunk import STRIDE
from classic_rcnn.suppression import nms

_RATIOS = np.array([0.5, 1, 2])  # height over width
_BEFORE_NMS = {"training": 12_000, "test": 6000}


def anchor_shapes(settings: Rpn) -> np.ndarray:
    """Nine widths and heights. The original rounds each ratio's shape within one cell, and then enlarges it."""
    widths = np.rint(STRIDE / np.sqrt(_RATIOS))
    shapes = np.column_stack([widths, np.rint(widths * _RATIOS)]) / STRIDE
    sides = np.geomspace(resolved(settings.smallest_anchor), resolved(settings.largest_anchor), 3)
    return (shapes[:, None] * sides[:, None]).reshape(-1, 2).round(3)


class ProposalNetwork(nn.Module):
    def __init__(self, channels: int, settings: Rpn) -> None:
        from torchvision.models.detection.rpn import AnchorGenerator, RPNHead

        super().__init__()
        self.settings, shapes = settings, anchor_shapes(settings)
        self.head = RPNHead(channels, len(shapes))  # one logit an anchor: the same as the paper's two-way softmax
        self._generator = AnchorGenerator()
        self._generator.cell_anchors = [torch.from_numpy(from_centres(np.full_like(shapes, STRIDE / 2), shapes))]

    def anchors(self, height: int, width: int) -> np.ndarray:
        """``(height * width * 9, 4)``, for a map of so many cells, in the pixels of the network's input."""
        return self._generator.grid_anchors([[height, width]], [[STRIDE, STRIDE]])[0].numpy()

    def forward(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A ``(1, C, h, w)`` map to each anchor's logit ``(h * w * 9,)`` and offsets ``(h * w * 9, 4)``."""
        [logits], [offsets] = self.head([feature_map])
        return logits.permute(0, 2, 3, 1).reshape(-1).float(), offsets.permute(0, 2, 3, 1).reshape(-1, 4).float()

    def proposals(
        self,
        anchors: np.ndarray,
        logits: torch.Tensor,
        offsets: torch.Tensor,
        size: tuple[int, int],
        min_size: int,
        limit: int,
    ) -> np.ndarray:
        """Move the anchors, clip them, drop the small ones, and take the best that survive NMS; best first."""
        scores = logits.detach().cpu().numpy()
        boxes = clip(decode(anchors, offsets.detach().cpu().numpy()), *size)
        large = np.flatnonzero((sizes(boxes) >= max(min_size, 1)).all(axis=1))
        best = large[np.argsort(-scores[large], kind="stable")[: _BEFORE_NMS["training" if self.training else "test"]]]
        return boxes[best[nms(boxes[best], scores[best], self.settings.nms_iou, limit)]]
