"""Making the linear layers of a transformer backbone int8, in an ONNX graph.

Each layer's input gets its own scale as the graph runs, so that no images are needed to find their ranges.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic


def _linear_layers(model: onnx.ModelProto, module: str) -> list[str]:
    """The names of the nodes that multiply by a fixed matrix, inside the module of this name."""
    weights = {tensor.name for tensor in model.graph.initializer}
    products = (node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights)
    return [node.name for node in products if node.name.startswith(f"/{module}/")]


def _transpose_dense_weights(model: onnx.ModelProto) -> None:
    """Older quantisers do this once for each use of a layer, and so undo it for the box head, which is used twice."""
    weights, done = {tensor.name: tensor for tensor in model.graph.initializer}, set()
    for node in model.graph.node:
        for attribute in node.attribute:
            if node.op_type == "Gemm" and attribute.name == "transB" and attribute.i and node.input[1] in weights:
                attribute.i = 0
                done.add(node.input[1])
    for name in done:
        weights[name].CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights[name]).T, name))


def quantised(model: onnx.ModelProto, module: str) -> onnx.ModelProto:
    """The graph with the linear layers of one of its modules in int8.

    The weights get only 7 bits. Without VNNI, an x86 processor adds pairs of products in 16 bits, which 8 overflow.
    """
    _transpose_dense_weights(model)
    with tempfile.TemporaryDirectory() as folder, _quietly():
        path = Path(folder) / "int8.onnx"
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=_linear_layers(model, module),
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )
        return onnx.load(path)


@contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser logs advice that a user of ours cannot follow."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
