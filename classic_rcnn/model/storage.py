"""A saved model: a folder with ``model.json`` and one safetensors file. Nothing in it is pickled."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors.numpy

from classic_rcnn.data.pixels import DepthRule
from classic_rcnn.errors import RcnnError, message_of
from classic_rcnn.files import write_file
from classic_rcnn.outputs import check_output, first_bytes
from classic_rcnn.recipe.recipe import Recipe

FORMAT = 2
DOCUMENT = "model.json"
_MARK = "classic_rcnn_model"
_WEIGHTS = f"weights-{'[0-9a-f]' * 16}.safetensors"


class _Document(msgspec.Struct):
    """What every ``model.json`` holds. Format 1 lacks the keys that have defaults."""

    weights: str
    classes: Annotated[list[str], msgspec.Meta(min_length=1)]
    min_score: float | dict[str, float]
    recipe: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    extractor: dict[str, Any]
    trained_on: list[str] = []
    depth: DepthRule = "full-range"  # which is how every model of format 1 saw 16 bits

    def __post_init__(self) -> None:
        Recipe().override(self.recipe)  # which checks every setting


def write_model(folder: Path, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The weights are named by their hash and written first, so a reader finds the old model or the new, whole."""
    check_output(folder / DOCUMENT, _is_ours, "belongs to another program; save the model in another folder")
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    weights = folder / _weights_name(content)
    write_file(weights, content)
    document = {_MARK: FORMAT, "weights": weights.name, **document}
    write_file(folder / DOCUMENT, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    for earlier in set(folder.glob(_WEIGHTS)) - {weights}:
        earlier.unlink()


def _is_ours(path: Path) -> bool:
    """A damaged ``model.json`` may have lost its mark. It is then known by its weights, or by the run around it."""
    start, folder = first_bytes(path), path.parent
    is_in_run = folder.name == "model" and (folder.parent / "run.json").exists()
    return not start or _MARK.encode() in start or any(folder.glob(_WEIGHTS)) or is_in_run


def read_document(path: Path) -> tuple[Path, dict[str, Any]]:
    """The folder and the ``model.json`` of a saved model, or of the model in a run folder."""
    folder = next((place for place in (path, path / "model") if (place / DOCUMENT).is_file()), None)
    if folder is None:
        cause = "give the folder of a saved model or of a run" if path.exists() else "no such folder"
        if (path / "run.json").exists():
            cause = "this run has not finished; run its train command again"
        raise RcnnError(f"{path}: no model here: {cause}")
    with naming_damage(folder):
        document = json.loads((folder / DOCUMENT).read_bytes())
        if document[_MARK] <= FORMAT:
            return folder, document | msgspec.structs.asdict(msgspec.convert(document, _Document))
    raise RcnnError(f"{folder}: the model has format {document[_MARK]}, newer than {FORMAT}; upgrade classic_rcnn")


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    """Around code that reads a model's document: a key that is missing, or of the wrong type, names the file."""
    try:
        yield
    except RcnnError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RcnnError(f"{folder / DOCUMENT}: damaged, or not a classic_rcnn model ({message_of(error)})") from None


def read_arrays(folder: Path, document: dict[str, Any]) -> dict[str, np.ndarray]:
    path = folder / Path(document["weights"]).name
    content = path.read_bytes() if path.is_file() else b""
    if _weights_name(content) != path.name:
        raise RcnnError(f"{path}: the model's weights are missing or damaged")
    return safetensors.numpy.load(content)


def _weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
