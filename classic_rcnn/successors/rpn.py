"""The region proposal network (Faster R-CNN, section 3.1): at each cell, a score and four offsets for nine anchors."""

from functools import lru_cache

import numpy as np
import torch
from torch import nn

from classic_rcnn.boxes import clip, decode, from_centres, sizes
from classic_rcnn.ops.nms import nms
from classic_rcnn.recipe.settings import Rpn, resolved
from classic_rcnn.successors.trunk import STRIDE

_RATIOS = np.array([0.5, 1, 2])  # height over width
_BEFORE_NMS = {"training": 12_000, "test": 6000}


def anchor_shapes(settings: Rpn) -> np.ndarray:
    """Nine widths and heights. The original rounds each ratio's shape within one cell, and then enlarges it."""
    widths = np.rint(STRIDE / np.sqrt(_RATIOS))
    shapes = np.column_stack([widths, np.rint(widths * _RATIOS)]) / STRIDE
    sides = np.geomspace(resolved(settings.smallest_anchor), resolved(settings.largest_anchor), 3)
    return (shapes[:, None] * sides[:, None]).reshape(-1, 2).round(3)


@lru_cache(maxsize=64)
def _anchor_grid(settings: Rpn, height: int, width: int) -> np.ndarray:
    from torchvision.models.detection.rpn import AnchorGenerator

    shapes, generator = anchor_shapes(settings), AnchorGenerator()
    generator.cell_anchors = [torch.from_numpy(from_centres(np.full_like(shapes, STRIDE / 2), shapes))]
    anchors = _by_column(generator.grid_anchors([[height, width]], [[STRIDE, STRIDE]])[0])
    anchors.flags.writeable = False
    return anchors


def _by_column(boxes: torch.Tensor) -> np.ndarray:
    """The same ``(N, 4)`` numbers with each column contiguous, on which NumPy's box arithmetic is far quicker."""
    return boxes.detach().T.contiguous().cpu().numpy().T


class ProposalNetwork(nn.Module):
    def __init__(self, channels: int, settings: Rpn) -> None:
        from torchvision.models.detection.rpn import RPNHead

        super().__init__()
        self.settings = settings
        # One logit an anchor: the same as the paper's two-way softmax.
        self.head = RPNHead(channels, len(anchor_shapes(settings)))

    def anchors(self, height: int, width: int) -> np.ndarray:
        """``(height * width * 9, 4)``, for a map of so many cells, in the pixels of the network's input."""
        return _anchor_grid(self.settings, height, width)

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
        order = logits.detach().argsort(descending=True, stable=True).cpu().numpy()
        boxes = clip(decode(anchors, _by_column(offsets)), *size)
        large = sizes(boxes).min(axis=1) >= max(min_size, 1)
        best = boxes[order[large[order]][: _BEFORE_NMS["training" if self.training else "test"]]]
        return best[_survivors(best, self.settings.nms_iou, limit, logits.device)]


def _survivors(ranked: np.ndarray, threshold: float, limit: int, device: torch.device) -> np.ndarray:
    """NMS of boxes that stand best first. A CPU gains by stopping at the limit, a card by trying all pairs at once."""
    if device.type == "cpu":
        return nms(ranked, -np.arange(len(ranked)), threshold, limit)
    from torchvision.ops import nms as nms_on_card

    scores = -torch.arange(len(ranked), dtype=torch.float32, device=device)
    return nms_on_card(torch.from_numpy(ranked).to(device), scores, threshold)[: limit or None].cpu().numpy()
