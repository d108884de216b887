"""What an export to ONNX needs beyond torch's own translations, above all NMS with an overlap that is an input.

A translation takes the graph ``g`` and the arguments of one of torch's operators, and adds ONNX's operators for it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from classic_rcnn.ops.nms import suppress

OPSET = 20  # the first with GELU as one operator
_NO_LIMIT = 2**31 - 1
_LEAST_SCORE = -3e38


def suppress_in_graph(boxes: Tensor, scores: Tensor, iou: float | Tensor, groups: Tensor | None, limit: int) -> Tensor:
    """``suppress``, by way of ONNX's operator. That takes a row of scores for each group, with -inf for other boxes."""
    rows = scores.float()[None]
    if groups is not None:
        count = torch.cat([groups, groups.new_zeros(1)]).max() + 1
        rows = torch.where(groups == torch.arange(count)[:, None], rows, -torch.inf)  # type: ignore[call-overload]
    overlap = iou if isinstance(iou, Tensor) else torch.tensor(iou)
    kept = torch.ops.classic_rcnn.survivors(boxes, rows, overlap, limit or _NO_LIMIT)
    return kept if groups is None else kept[scores[kept].argsort(descending=True, stable=True)][: limit or None]


# As an operator of its own, this is one step of a trace, whose insides are not recorded.
torch.library.define("classic_rcnn::survivors", "(Tensor boxes, Tensor rows, Tensor iou, int limit) -> Tensor")


@torch.library.impl("classic_rcnn::survivors", "cpu")
def _survivors(boxes: Tensor, rows: Tensor, iou: Tensor, limit: int) -> Tensor:
    scores, groups = rows.max(dim=0)
    return suppress(boxes, scores, iou, groups, limit)


def _non_max_suppression(g: Any, boxes: Any, rows: Any, iou: Any, limit: Any) -> Any:
    """ONNX takes a batch, and gives the image, the group and the box of each survivor."""
    boxes, rows, limit, iou = (g.op("Unsqueeze", value, _constant(g, [0])) for value in (boxes, rows, limit, iou))
    survivors = g.op("NonMaxSuppression", boxes, rows, limit, iou, _constant(g, [_LEAST_SCORE]))
    return g.op("Gather", survivors, _constant(g, 2), axis_i=1)


def _sort(g: Any, values: Any, stable: Any, dim: Any, descending: Any) -> Any:
    """TopK puts the earlier of two equal values first, as a stable sort does."""
    count = g.op("Gather", g.op("Shape", values), _constant(g, [_number(dim)]))
    return g.op("TopK", values, count, axis_i=_number(dim), largest_i=_number(descending), outputs=2)


def _hstack(g: Any, tensors: Any) -> Any:
    """For matrices. torch's own translation holds a branch, which slows a runtime and hides the shapes from it."""
    return g.op("Concat", *tensors.node().inputs(), axis_i=1)


def _diff(g: Any, values: Any, n: Any, dim: Any, *ends: Any) -> Any:
    axis = _constant(g, [_number(dim)])
    later = g.op("Slice", values, _constant(g, [1]), _constant(g, [_NO_LIMIT]), axis)
    return g.op("Sub", later, g.op("Slice", values, _constant(g, [0]), _constant(g, [-1]), axis))


def _expm1(g: Any, values: Any) -> Any:
    return g.op("Sub", g.op("Exp", values), g.op("CastLike", _constant(g, 1.0), values))


def _log_sigmoid(g: Any, values: Any) -> Any:
    """The log of a sigmoid, which is torch's own translation, is -inf where the sigmoid rounds to 0."""
    return g.op("Neg", g.op("Softplus", g.op("Neg", values)))


def _smooth_bicubic(g: Any, maps: Any, size: Any, *unused: Any) -> Any:
    """How a transformer fits its position embeddings to an image."""
    unchanged = g.op("Gather", g.op("Shape", maps), _constant(g, [0, 1]))
    shape, none = g.op("Concat", unchanged, size, axis_i=0), _constant(g, [])
    settings = {"mode_s": "cubic", "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
    return g.op("Resize", maps, none, none, shape, **settings)


def _constant(g: Any, value: object) -> Any:
    return g.op("Constant", value_t=torch.tensor(value))


def _number(constant: Any) -> int:
    return int(constant.node().t("value"))


_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "classic_rcnn::survivors": _non_max_suppression,
    "aten::sort": _sort,
    "aten::argsort": lambda *arguments: _sort(*arguments)[1],
    "aten::hstack": _hstack,
    "aten::diff": _diff,
    "aten::expm1": _expm1,
    "aten::log_sigmoid": _log_sigmoid,
    "aten::_upsample_bicubic2d_aa": _smooth_bicubic,
}


@contextmanager
def translations() -> Iterator[None]:
    """They cover only our uses of these operators, so that other exports in the process must not get them."""
    for name, translation in _TRANSLATIONS.items():
        torch.onnx.register_custom_op_symbolic(name, translation, OPSET)
    try:
        yield
    finally:
        for name in _TRANSLATIONS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
