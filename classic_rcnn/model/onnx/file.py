"""What an ONNX file of ours holds beside its graph, and which models can become one. This needs no torch."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np

from classic_rcnn import __version__
from classic_rcnn.data.pixels import DepthRule
from classic_rcnn.detections import thresholds
from classic_rcnn.errors import RcnnError, message_of
from classic_rcnn.files import write_file
from classic_rcnn.outputs import check_output, first_bytes
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN, resolved

if TYPE_CHECKING:
    from onnx import ModelProto

FORMAT = 1
OUTPUTS = ("boxes", "scores", "labels")
_MARK = "classic_rcnn_onnx"
_PRODUCER = "classic_rcnn"
AS_FOLDER = "Export it as a folder, which holds all that it needs: give an --out that does not end in .onnx"


class Metadata(msgspec.Struct):
    """Each field is one entry of the file's metadata, as JSON."""

    classes: Annotated[list[str], msgspec.Meta(min_length=1)]
    min_score: float | dict[str, float]
    recipe: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    trained_on: list[str]
    depth: DepthRule
    # Merging tiles needs these two. Each has an entry for each class.
    sharing: list[list[int]]  #: the classes that may share a box with it
    second_guess_scores: list[float]  #: the most that it scores on a box that a better class has taken

    def __post_init__(self) -> None:
        resolved(Recipe().override(self.recipe).nms.iou)  # which checks every setting
        thresholds(self.classes, self.min_score)
        if not len(self.classes) == len(self.sharing) == len(self.second_guess_scores):
            raise ValueError(f"it names {len(self.classes)} classes, and the model has {len(self.sharing)}")


def is_onnx(path: Path) -> bool:
    """Whether a path names an ONNX file, in place of a model's folder."""
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def require_extra(path: Path, *packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise RcnnError(
            f"{path}: an ONNX file needs {' and '.join(missing)}, from the extra onnx. "
            'In a clone of classic_rcnn, run pip install ".[onnx]"'
        )


def check_exportable(recipe: Recipe, path: Path) -> None:
    """Refuse a model that has a step which no ONNX graph can hold."""
    own = {"proposer": recipe.proposals.engine, "backbone": recipe.features.backbone}
    if parts := [part for part, setting in own.items() if setting == OWN]:
        raise RcnnError(
            f"{path}: this model cannot be an ONNX file, since it has a {' and a '.join(parts)} of its maker's own, "
            "and code is never stored. Export it as a folder: in Python, load it with that code, and call "
            "detector.export(FOLDER)"
        )
    if recipe.reads("proposals.mode"):
        reason = "its boxes come from selective search, which is not a network"
    elif recipe.refinement == "canny":
        reason = "it moves its boxes to Canny's edges, which no network finds"
    else:
        return
    raise RcnnError(f"{path}: this model cannot be an ONNX file, since {reason}. {AS_FOLDER}")


def check_destination(path: Path) -> None:
    """The name of the program that wrote an ONNX file stands in its first few bytes."""

    def is_ours(path: Path) -> bool:
        start = first_bytes(path)[:32]
        return not start or bytes([0x12, len(_PRODUCER)]) + _PRODUCER.encode() in start

    check_output(path, is_ours, "was not written by rcnn export; choose another --out")


def write_onnx(path: Path, model: "ModelProto", metadata: Metadata) -> None:
    """Write the graph, with this metadata and its thresholds. An input that has an initializer may be left out."""
    from onnx import helper, numpy_helper

    values = {
        "min_score": -1,  # which stands for own_min_scores, since one number cannot hold each class's threshold
        "own_min_scores": thresholds(metadata.classes, metadata.min_score),
        "nms_iou": metadata.recipe["nms.iou"],
    }
    for earlier in [tensor for tensor in model.graph.initializer if tensor.name in values]:
        model.graph.initializer.remove(earlier)
    model.graph.initializer.extend(numpy_helper.from_array(np.array(values[name], np.float32), name) for name in values)
    entries = {_MARK: FORMAT, **msgspec.structs.asdict(metadata)}
    helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in entries.items()})
    model.producer_name, model.producer_version = _PRODUCER, __version__
    check_destination(path)
    write_file(path, model.SerializeToString())


def read_metadata(path: Path, entries: Mapping[str, str]) -> Metadata:
    if _MARK not in entries:
        raise RcnnError(f"{path}: this ONNX file was not written by rcnn export, or has lost its metadata")
    try:
        if (version := json.loads(entries[_MARK])) <= FORMAT:
            known = {key: json.loads(entries[key]) for key in Metadata.__struct_fields__ if key in entries}
            return msgspec.convert(known, Metadata)
    except (ValueError, TypeError) as error:
        raise RcnnError(f"{path}: its metadata is damaged ({message_of(error)}); export the model again") from None
    raise RcnnError(f"{path}: the file has format {version}, newer than {FORMAT}; upgrade classic_rcnn")
