"""The folder of a sweep or a comparison, and the rule for what may be written over."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from classic_rcnn.data.splits import Splits
from classic_rcnn.errors import RcnnError
from classic_rcnn.outputs import check_output, lock_folder, mark_if_empty
from classic_rcnn.runs.run_folder import OVERWRITE_ADVICE, digests_of, write_json
from classic_rcnn.runs.sides import mostly_remain, sides_to_record


class ResultsRecord(msgspec.Struct):
    recipes: list[str]  #: a fingerprint of each row's
    splits: tuple[str, str]
    subset: int | None
    train_digests: list[str]
    classes: list[str] = []
    held_out: dict[str, bool] = {}  #: each image's side, where the command chose the sides

    def continues(self, old: "ResultsRecord") -> bool:
        """Whether this table holds all the rows of the old one, for the same data, which may have been edited."""
        return (
            (old.splits, old.subset) == (self.splits, self.subset)
            and set(old.recipes) <= set(self.recipes)
            and mostly_remain(old.train_digests, self.train_digests, self.subset)
            and not (old.classes and set(old.classes).isdisjoint(self.classes))
        )


@contextmanager
def claim_results(folder: Path, kind: str, recipes: list[str], splits: Splits, overwrite: bool) -> Iterator[None]:
    """Hold an empty folder, or one whose table the new one continues, for the block. ``kind`` names its record."""
    path, refusal = folder / f"{kind}.json", f"holds files that are not a {kind}'s; {OVERWRITE_ADVICE}"
    check_output(folder, lambda _: overwrite or path.is_file(), refusal, is_folder=True)
    with lock_folder(folder):
        split_names, sides = (splits.train_name, splits.test_name), sides_to_record(folder, splits)
        new = ResultsRecord(recipes, split_names, splits.subset, digests_of(splits.train), splits.train.classes, sides)
        if path.is_file() and not overwrite:
            try:
                old = msgspec.json.decode(path.read_bytes(), type=ResultsRecord)
            except ValueError:
                raise RcnnError(f"{path}: damaged, or not the record of a {kind}; {OVERWRITE_ADVICE}") from None
            has_results = any(folder.glob("*/model")) or any(folder.glob("variants/*/metrics.json"))
            if has_results and not new.continues(old):
                raise RcnnError(f"{folder}: holds a {kind} of other recipes or images; {OVERWRITE_ADVICE}")
        mark_if_empty(folder)
        write_json(path, new)
        yield
