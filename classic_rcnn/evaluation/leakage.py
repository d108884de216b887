"""Whether a model is being scored on images that it learned from."""

import json
from collections.abc import Sequence
from pathlib import Path

from classic_rcnn.data.dataset import Dataset


def leakage_notes(trained_on: Sequence[str], data: Dataset) -> list[str]:
    """The warning that belongs beside the figures, if any. ``trained_on`` is :attr:`Detector.trained_on`."""
    if not trained_on:
        return ["The model does not list the images that it learned from. If any are here, its figures are too high."]
    digests = set(trained_on)
    seen = sum(sample.digest[:16] in digests for sample in data)
    note = f"The model was trained on {seen:,} of these {len(data):,} images, so its figures will flatter it."
    return [note] if seen else []


def recorded_training_images(model: Path) -> list[str]:
    """The digests in the ``run.json`` of a run folder, or of the run around a model. Older models hold none themselves.

    Until a run has saved its model, the record is about other training than the model that lies in the folder.
    """
    folder = model.resolve()
    try:
        record = json.loads(((folder.parent if folder.name == "model" else folder) / "run.json").read_bytes())
        return list(record["train_digests"]) if "model" in record["stages"] else []
    except (OSError, ValueError, LookupError, TypeError):
        return []
