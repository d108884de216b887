"""What a cluster's workers need to know of a run, as one cache entry. It names the images; it holds none of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.errors import RcnnError

_COLUMNS = ("boxes", "labels", "difficult", "crowd", "areas")


class JobSettings(msgspec.Struct):
    recipe: dict[str, Any]  #: with every ``auto`` resolved
    keys: dict[str, str]  #: a worker must arrive at the same fingerprints
    device: str
    threads: int  #: torch's, on which the last bits of a sum depend
    cache_limit: int


@dataclass(frozen=True)
class Job:
    settings: JobSettings
    train: Dataset
    other: Dataset  #: the images to work on, or to detect in

    def arrays(self) -> Arrays:
        document = msgspec.json.encode([self.settings, _names(self.train), _names(self.other)])
        columns = {
            f"{side}.{column}": np.concatenate([getattr(sample, column) for sample in data])
            for side, data in (("train", self.train), ("other", self.other))
            for column in _COLUMNS
        }
        return columns | {"document": np.frombuffer(document, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Job":
        settings, train, other = msgspec.json.decode(arrays["document"].tobytes())
        return cls(
            msgspec.convert(settings, JobSettings), _dataset(train, arrays, "train"), _dataset(other, arrays, "other")
        )


def _names(data: Dataset) -> object:
    if any(sample.path is None for sample in data):
        raise RcnnError("a cluster reads images from files, and some of these are arrays in memory")
    rows = [(s.id, s.name, str(s.path.absolute()), s.width, s.height, s.digest, len(s.boxes)) for s in data if s.path]
    return data.classes, data.category_ids, rows


def _dataset(names: Any, arrays: Arrays, side: str) -> Dataset:
    classes, category_ids, rows = names
    samples, start = [], 0
    for id_, name, path, width, height, digest, count in rows:
        columns = {column: arrays[f"{side}.{column}"][start : start + count] for column in _COLUMNS}
        samples.append(Sample(id_, name, Path(path), width, height, **columns))
        vars(samples[-1])["digest"] = digest  # or each worker would read every image to work it out
        start += count
    return Dataset(classes, samples, category_ids)
