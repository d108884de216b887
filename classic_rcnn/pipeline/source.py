"""Where a run's data is, in a form that the run folder can record."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from classic_rcnn.data.checks import unreadable_images
from classic_rcnn.data.collection import Collection
from classic_rcnn.data.dataset import Sample
from classic_rcnn.data.loading import read_collection
from classic_rcnn.data.splits import Splits, choose_splits
from classic_rcnn.errors import RcnnError
from classic_rcnn.pipeline.progress import say


class Source(msgspec.Struct, frozen=True):
    """The DATA and SPLITS arguments of a command."""

    path: str
    format: str | None = None
    images: str | None = None
    train_split: str | None = None
    test_split: str | None = None

    @classmethod
    def of(
        cls,
        path: Path,
        format: str | None = None,
        images: Path | None = None,
        train_split: str | None = None,
        test_split: str | None = None,
    ) -> "Source":
        return cls(str(path.absolute()), format, str(images.absolute()) if images else None, train_split, test_split)

    def read(self, need_images: bool = True) -> Collection:
        """Read the annotations, and say what was found amiss."""
        collection = read_collection(self.path, format=self.format, images=self.images, need_images=need_images)
        for line in (*collection.notes, *collection.problems):
            say(line)
        return collection

    def splits(self) -> Splits:
        splits = choose_splits(self.read(), self.train_split, self.test_split)
        for note in splits.notes:
            say(note)
        say(
            f"Training on {splits.train_name} ({len(splits.train):,} images), "
            f"evaluating on {splits.test_name} ({len(splits.test):,} images)."
        )
        return splits


def require_readable(samples: Iterable[Sample]) -> None:
    if faults := unreadable_images(samples):
        raise RcnnError("\n".join(["mend or remove these images first:", *faults]))
