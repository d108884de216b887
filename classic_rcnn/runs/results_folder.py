"""The folder of a sweep or a comparison, and the rule for what may be written over."""

from pathlib import Path

import msgspec

from classic_rcnn.data.splits import Splits
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK, write_file
from classic_rcnn.runs.run_folder import OVERWRITE_ADVICE, digests_of, holds_files, write_json


class _Record(msgspec.Struct):
    recipes: list[str]  #: a fingerprint of each row's
    splits: tuple[str, str]
    subset: int | None
    train_digests: list[str]


def claim_results(folder: Path, kind: str, recipes: list[str], splits: Splits, overwrite: bool) -> None:
    """Take an empty folder, or one whose table the new one will hold whole. ``kind`` names its record."""
    path = folder / f"{kind}.json"
    new = _Record(recipes, (splits.train_name, splits.test_name), splits.subset, digests_of(splits.train))
    is_users = holds_files(folder) and not (folder / OUTPUT_MARK).exists()
    if holds_files(folder) and not overwrite:
        try:
            old = msgspec.json.decode(path.read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            raise RcnnError(f"{folder}: holds files that are not a {kind}'s; {OVERWRITE_ADVICE}") from None
        same_splits = (old.splits, old.subset) == (new.splits, new.subset)
        same_data = same_splits and not set(old.train_digests).isdisjoint(new.train_digests)
        has_results = any(folder.glob("*/model")) or any(folder.glob("variants/*/metrics.json"))
        if has_results and not (same_data and set(old.recipes) <= set(recipes)):
            raise RcnnError(f"{folder}: holds a {kind} of other recipes or images; {OVERWRITE_ADVICE}")
    if not is_users:
        write_file(folder / OUTPUT_MARK, "")
    write_json(path, new)
