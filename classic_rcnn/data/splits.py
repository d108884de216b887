"""Which images to train on, and which to evaluate on."""

from dataclasses import dataclass

from classic_rcnn.data import names
from classic_rcnn.data.collection import Collection, join
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.errors import RcnnError
from classic_rcnn.units import image_count

_HELD_OUT = 0.2


@dataclass(frozen=True, eq=False)
class Splits:
    """The two sides of a run. No image, by content, is on both."""

    train: Dataset
    test: Dataset
    train_name: str
    test_name: str
    notes: list[str]
    subset: int | None = None  #: the cap on each side's images, where one cut them

    @property
    def summary(self) -> str:
        return (
            f"Trained on {self.train_name} ({image_count(len(self.train))}), "
            f"evaluated on {self.test_name} ({image_count(len(self.test))})."
        )


def choose_splits(collection: Collection, train: str | None = None, test: str | None = None) -> Splits:
    """Take the named splits, and for any that is not named, the usual one.

    Evaluation takes a labelled ``test``, else ``val``, else a fifth of the training images.
    """
    train = None if train is None else collection.split_name(train)
    test_name = _default_test(collection, but=train) if test is None else collection.split_name(test)
    train_names = [train] if train else training_split_names(collection, test_name)
    train_name = "+".join(train_names)
    notes = []
    if test is None and "test" in collection.splits and not collection.splits["test"].has_objects:
        notes.append("Split 'test' has no labels, so it is not used.")

    pool = join([collection.dataset(name) for name in train_names])
    if not pool.has_objects:
        raise RcnnError(f"split {train_name!r} has no boxes to train on")
    if test_name is not None:
        test_set = collection.dataset(test_name)
        if not test_set.has_objects:
            raise RcnnError(f"split {test_name!r} has no boxes to evaluate on")
        held = {sample.digest for sample in test_set}
        train_set = pool.subset(i for i, sample in enumerate(pool) if sample.digest not in held)
        if train_set.has_objects:
            if shared := [sample.name for sample in pool if sample.digest in held]:
                notes.append(f"Left out of training, being in {test_name!r} too: {len(shared):,} ({listed(shared)}).")
            return Splits(train_set, test_set, train_name, test_name, notes)
        if test is not None:
            raise RcnnError(
                f"every labelled image of {train_name!r} is in {test_name!r} too, leaving none to train on; "
                "name no test split, and a fifth is held out"
            )

    train_set, test_set = _hold_out(pool)
    notes.append(f"With no separate split to evaluate on, held out {len(test_set):,} of {len(pool):,} images.")
    return Splits(train_set, test_set, train_name, "held-out", notes)


def evaluation_split(collection: Collection, name: str | None = None) -> tuple[str, Dataset]:
    """The named split; by default a labelled ``test``, else ``val``, else every image."""
    if name is not None:
        name = collection.split_name(name)
    elif len(collection.splits) == 1:
        [name] = collection.splits
    else:
        name = _default_test(collection) or names.ALL
    return name, collection.dataset(name)


def training_split_names(collection: Collection, test_name: str | None = None) -> list[str]:
    """The splits that training takes when none is named."""
    test_name = test_name or _default_test(collection)
    labelled = [name for name, data in collection.splits.items() if name != test_name and data.has_objects]
    preferred = ("train", "trainval") if test_name == "val" else ("trainval", "train")
    for name in preferred:
        if name in labelled:
            return [name, names.OTHER] if names.OTHER in labelled else [name]
    return labelled or [test_name or next(iter(collection.splits))]


def _default_test(collection: Collection, but: str | None = None) -> str | None:
    usable = (name for name in ("test", "val") if name != but and name in collection.splits)
    return next((name for name in usable if collection.splits[name].has_objects), None)


def _hold_out(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Divide by a hash of each image's content, so that adding images moves no old ones."""
    held = {sample.digest for sample in dataset if int(sample.digest[:8], 16) < _HELD_OUT * 16**8}
    labelled = sorted({sample.digest for sample in dataset if sample.has_objects})
    # In a tiny set, chance may leave a side with no objects. Training has the first claim.
    held.add(labelled[0])
    held.discard(labelled[-1])
    if not held:
        held = set(sorted({sample.digest for sample in dataset} - set(labelled))[:1])
    if not held:
        raise RcnnError("training needs at least two different images: one to learn from and one to evaluate on")
    return (
        dataset.subset(i for i, sample in enumerate(dataset) if sample.digest not in held),
        dataset.subset(i for i, sample in enumerate(dataset) if sample.digest in held),
    )
