"""Tracing a model into one ONNX graph, from an image's pixels to its final boxes.

This uses torch's tracing exporter. The newer one, ``dynamo=True``, reasons about every size as a symbol, which takes
a minute for these graphs.
"""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from classic_rcnn.errors import RcnnError, message_of
from classic_rcnn.model.onnx.file import AS_FOLDER, OUTPUTS, Metadata, write_onnx
from classic_rcnn.model.onnx.graph import Graph
from classic_rcnn.model.onnx.int8 import quantised
from classic_rcnn.model.onnx.runtime import new_session
from classic_rcnn.model.postprocess import SECOND_GUESS
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.ops.onnx_operators import OPSET, translations

_TRACED_SHAPE, _TRIED_SHAPE = (100, 370, 3), (330, 110, 3)  # narrow images are the least work


def export_onnx(path: Path, model: RCNN, document: dict[str, Any], int8: bool) -> None:
    """Write a model that is in float32 on the CPU. ``document`` is what a saved model says of itself."""
    graph, classifier = Graph(model), model.classifier
    if int8 and not any(isinstance(layer, nn.Linear) for layer in graph.looking.convnet.modules()):
        raise RcnnError(f"{path}: int8 is for a transformer, and this backbone has only convolutions; leave int8 out")
    labels = torch.arange(len(classifier.calibration))
    metadata = Metadata(
        **document,
        sharing=[labels[row].tolist() for row in classifier.sharing],
        second_guess_scores=classifier.scores(torch.tensor(-SECOND_GUESS), labels).tolist(),
    )
    try:
        traced = _traced(graph)
        # Some of timm's networks take other sizes only through Python's own arithmetic, which no trace records.
        trial = _inputs(_TRIED_SHAPE, len(labels))
        new_session(traced.SerializeToString()).run(None, trial)
    except Exception as error:  # neither torch nor ONNX Runtime has one class for its errors
        raise RcnnError(
            f"{path}: this model, on {model.network.settings.backbone}, could not be made into an ONNX graph for "
            f"images of any size ({message_of(error).splitlines()[0]:.200}). {AS_FOLDER}"
        ) from error
    traced = quantised(traced, module="looking") if int8 else traced
    del traced.graph.input[-1]  # own_min_scores is to be a constant
    write_onnx(path, traced, metadata)


def _inputs(shape: tuple[int, ...], classes: int) -> dict[str, np.ndarray]:
    return {
        "image": np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8),
        "min_score": np.array(0, np.float32),
        "nms_iou": np.array(0.5, np.float32),
        "own_min_scores": np.zeros(classes, np.float32),
    }


def _traced(graph: Graph) -> onnx.ModelProto:
    inputs, content = _inputs(_TRACED_SHAPE, len(graph.classifier.calibration)), io.BytesIO()
    free = {"image": {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS}
    with translations(), torch.no_grad(), warnings.catch_warnings(record=True, action="ignore") as faults:
        # Where our own code makes a Python value of a tensor, the example's value would be fixed in the graph.
        warnings.filterwarnings("always", "Converting|Using len", torch.jit.TracerWarning, "classic_rcnn")
        torch.onnx.export(
            graph.eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            content,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(OUTPUTS),
            dynamic_axes=free,
            opset_version=OPSET,
            dynamo=False,
        )
    for fault in faults:
        if fault.category is torch.jit.TracerWarning:
            raise RuntimeError(f"line {fault.lineno} of {Path(fault.filename).name} makes a Python value of a tensor")
    return onnx.load_from_string(content.getvalue())
