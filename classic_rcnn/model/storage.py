"""A saved model: a folder with ``model.json`` and one safetensors file. Nothing in it is pickled."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from classic_rcnn.errors import RcnnError
from classic_rcnn.files import write_file

FORMAT = 1
DOCUMENT = "model.json"
_MARK = "classic_rcnn_model"


def write_model(folder: Path, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The weights are named by their hash and written first, so a reader finds the old model or the new, whole."""
    if (folder / DOCUMENT).exists() and _MARK.encode() not in (folder / DOCUMENT).read_bytes():
        raise RcnnError(f"{folder / DOCUMENT} belongs to another program; save the model in another folder")
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    weights = folder / _weights_name(content)
    write_file(weights, content)
    document = {_MARK: FORMAT, "weights": weights.name, **document}
    write_file(folder / DOCUMENT, json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    for earlier in set(folder.glob(f"weights-{'[0-9a-f]' * 16}.safetensors")) - {weights}:
        earlier.unlink()


def read_document(path: Path) -> tuple[Path, dict[str, Any]]:
    """The folder and the ``model.json`` of a saved model, or of the model in a run folder."""
    folder = next((place for place in (path, path / "model") if (place / DOCUMENT).is_file()), None)
    if folder is None:
        cause = "give the folder of a saved model or of a run" if path.exists() else "no such folder"
        if (path / "run.json").exists():
            cause = "this run has not finished; run its train command again"
        raise RcnnError(f"{path}: no model here: {cause}")
    try:
        document = json.loads((folder / DOCUMENT).read_bytes())
        newer = document[_MARK] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise RcnnError(f"{folder / DOCUMENT}: damaged, or not a classic_rcnn model") from None
    if newer:
        raise RcnnError(f"{folder}: the model has format {document[_MARK]}, newer than {FORMAT}; upgrade classic_rcnn")
    return folder, document


def read_arrays(folder: Path, document: dict[str, Any]) -> dict[str, np.ndarray]:
    path = folder / Path(document["weights"]).name
    content = path.read_bytes() if path.is_file() else b""
    if _weights_name(content) != path.name:
        raise RcnnError(f"{path}: the model's weights are missing or damaged")
    return safetensors.numpy.load(content)


def _weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
