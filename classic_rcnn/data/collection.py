"""Everything that one path holds: its splits, and what was noticed in reading them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from classic_rcnn.data import names
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.errors import RcnnError


@dataclass(frozen=True, eq=False)
class Collection:
    """The splits of a data set. They share one class list."""

    format: str
    classes: list[str]
    splits: dict[str, Dataset]
    problems: list[str] = field(default_factory=list)  #: faults in the data, and what was done about each
    notes: list[str] = field(default_factory=list)  #: choices that were made in reading it

    def split_name(self, name: str) -> str:
        """The key in ``splits`` that a name or an alias stands for. ``all`` is always there."""
        key = names.split_alias(name)
        if key != names.ALL and key not in self.splits:
            raise RcnnError(f"the data has no split {name!r}; its splits are: {', '.join(self.splits)}")
        return key

    def dataset(self, split: str | None = None) -> Dataset:
        """One split; or, for None or ``all``, every image once."""
        key = names.ALL if split is None else self.split_name(split)
        return self.splits[key] if key in self.splits else join(list(self.splits.values()))


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Splits of one collection as one data set, with each image once. The first one's ids prevail."""
    if len(datasets) == 1:
        return datasets[0]
    samples: dict[str, Sample] = {}
    for dataset in datasets:
        for sample in dataset:
            samples.setdefault(sample.name, sample)
    return replace(datasets[0], samples=with_unique_ids(list(samples.values())))


def with_unique_ids(samples: list[Sample]) -> list[Sample]:
    """Give new ids to samples that repeat an earlier one's, as images from separate COCO files may."""
    unused = count(max((sample.id for sample in samples if isinstance(sample.id, int)), default=0) + 1)
    by_id: dict[int | str, Sample] = {}
    for sample in samples:
        if sample.id in by_id:
            sample = replace(sample, id=next(unused))
        by_id[sample.id] = sample
    return list(by_id.values())
