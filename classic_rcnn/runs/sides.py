"""What a folder of results remembers of its images: whether they are the same set, and which were held out."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.splits import HELD_OUT, Splits, is_drawn


class _Digests(msgspec.Struct):
    """The part that the records of runs, sweeps and comparisons have in common."""

    train_digests: list[str]
    held_out: dict[str, bool] = {}  #: by digest, for every image that was ever given a side; version 0.2 has none
    splits: tuple[str, str] = ("", "")  #: in sweeps and comparisons


class _Names(msgspec.Struct):
    """A run's ``splits.json``."""

    test_split: str
    train: list[str]
    test: list[str]


def mostly_remain(old: Collection[str], new: Collection[str], subset: int | None = None) -> bool:
    """Whether the new digests hold over half of the old, which makes them the same set of images, edited."""
    # A subset is the lowest digests, so new images push the highest out of it. Those have not left the data.
    highest = max(new)
    expected = {digest for digest in old if subset is None or digest <= highest}
    return 2 * len(expected.intersection(new)) > len(expected)


def sides_to_record(folder: Path, splits: Splits) -> dict[str, bool]:
    """For a record's ``held_out``. Images that are absent now stay in it, since they may come back."""
    sides = _read_digests(folder).held_out
    if splits.test_name == HELD_OUT:
        sides |= {s.digest[:16]: data is splits.test for data in (splits.train, splits.test) for s in data}
    return sides


def earlier_sides(folder: Path, data: Dataset) -> list[bool | None]:
    """Whether the work in ``folder`` held each image out, or None for an image that it has not met."""
    record, digests = _read_digests(folder), [sample.digest[:16] for sample in data]
    by_digest, by_name = record.held_out, {}
    # A file that was saved again is still known by its name, unless these are other images altogether.
    with suppress(OSError, msgspec.DecodeError):
        names = msgspec.json.decode((folder / "splits.json").read_bytes(), type=_Names)
        if names.test_split == HELD_OUT and (not record.train_digests or mostly_remain(record.train_digests, digests)):
            by_name = dict.fromkeys(names.train, False) | dict.fromkeys(names.test, True)
            by_digest = by_digest or dict.fromkeys(record.train_digests, False)
    if record.splits[1] == HELD_OUT and not by_digest:
        # Version 0.2 lists a sweep's training images alone. It held out those drawn, or else the lowest digest.
        lowest = min(record.train_digests, default="")
        by_digest = {digest: True for digest in digests if digest < lowest and not is_drawn(digest)}
        by_digest |= dict.fromkeys(record.train_digests, False)
    return [by_digest.get(digest, by_name.get(sample.name)) for digest, sample in zip(digests, data, strict=True)]


def _read_digests(folder: Path) -> _Digests:
    for kind in ("run", "sweep", "comparison"):
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((folder / f"{kind}.json").read_bytes(), type=_Digests)
    return _Digests([])
