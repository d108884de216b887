"""Which images to train on, and which to evaluate on."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from classic_rcnn.data import names
from classic_rcnn.data.collection import Collection, join
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.errors import RcnnError
from classic_rcnn.units import image_count

HELD_OUT = "held-out"  #: the name of a test side that was taken from the training images
NO_TEST = "none"  #: as the name of the test split: every labelled image is trained on
_HELD_OUT_SHARE = 0.2

#: Says for each image whether an earlier run held it out, and gives None for one that is new.
EarlierSides = Callable[[Dataset], Sequence[bool | None]]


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

    def require_test(self) -> None:
        if not self.test:
            raise RcnnError("with --test-split none there are no images to evaluate on; leave it out, or name a split")

    @cached_property
    def warnings(self) -> list[str]:
        """What must be said beside any figure that is measured on the test side."""
        from classic_rcnn.data.near_copies import near_copy_groups  # OpenCV and SciPy are slow to import

        trained, tested = np.split(near_copy_groups([*self.train, *self.test]), [len(self.train)])
        if not (shared := [self.test[index].name for index in np.flatnonzero(np.isin(tested, trained)).tolist()]):
            return []
        return [
            f"Near-copies of training images are {len(shared):,} of the {len(self.test):,} images evaluated on "
            f"({listed(shared)}), so the figures may be higher than new pictures would give."
        ]


def choose_splits(
    collection: Collection, train: str | None = None, test: str | None = None, earlier: EarlierSides | None = None
) -> Splits:
    """Take the named splits, and for any that is not named, the usual one.

    Evaluation takes a labelled ``test``, else ``val``, else a fifth of the training images.
    """
    train = None if train is None else collection.split_name(train)
    if test == NO_TEST and NO_TEST not in collection.splits:
        return _without_test(collection, train)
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
            if earlier and (moved := [s.name for s, held in zip(train_set, earlier(train_set), strict=True) if held]):
                notes.append(
                    f"Once held out, but trained on now that {test_name!r} is evaluated on: "
                    f"{len(moved):,} ({listed(moved)})."
                )
            return Splits(train_set, test_set, train_name, test_name, notes)
        if test is not None:
            raise RcnnError(
                f"every labelled image of {train_name!r} is in {test_name!r} too, leaving none to train on; "
                "name no test split, and a fifth is held out"
            )

    held_out = _hold_out(pool, earlier(pool) if earlier else [None] * len(pool), notes)
    train_set, test_set = (
        pool.subset(np.flatnonzero(~held_out).tolist()),
        pool.subset(np.flatnonzero(held_out).tolist()),
    )
    notes.append(f"With no separate split to evaluate on, held out {len(test_set):,} of {len(pool):,} images.")
    return Splits(train_set, test_set, train_name, HELD_OUT, notes)


def _without_test(collection: Collection, train: str | None) -> Splits:
    chosen = [train] if train else [name for name, data in collection.splits.items() if data.has_objects]
    if not chosen or not (pool := join([collection.dataset(name) for name in chosen])).has_objects:
        raise RcnnError(f"{f'split {train!r}' if train else 'the data set'} has no boxes to train on")
    return Splits(pool, pool.subset([]), train or names.ALL, NO_TEST, [])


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


def _hold_out(pool: Dataset, earlier: Sequence[bool | None], notes: list[str]) -> np.ndarray:
    """Whether each image is held out. Old images keep their side, and a new one goes where its near-copies are."""
    is_old, was_held = np.array([side is not None for side in earlier]), np.array(earlier, bool)
    groups, is_one_scene = _ordered_groups(pool)
    if len(groups) < 2:
        raise RcnnError("training needs at least two different images: one to learn from and one to evaluate on")
    if is_one_scene:
        notes.append("Nearly all the images show one scene, as from a fixed camera, so the last by name are held out.")

    held, is_linked = was_held.copy(), np.zeros(len(pool), bool)
    for group in (group for group in groups if not is_old[group].all()):
        if is_old[group].any():
            held[group] = was_held[group][is_old[group]].all()  # where the two sides are linked, training takes all
            is_linked[group] = True
        elif is_one_scene:  # take each group that brings the share nearer to a fifth
            held[group] = np.count_nonzero(held) + len(group) / 2 <= _HELD_OUT_SHARE * len(pool)
        elif is_drawn(_lot(pool, group)):  # chance may draw most of a small set, but training keeps half
            held[group] = np.count_nonzero(held) + len(group) <= len(pool) / 2
    _fill_both_sides(held, np.array([sample.has_objects for sample in pool]), groups, is_old)

    causes = {"since a new near-copy links the two sides": is_linked, "which had no objects left": ~is_linked}
    for cause, applies in causes.items():
        if moved := [pool[index].name for index in np.flatnonzero(is_old & applies & (held != was_held)).tolist()]:
            notes.append(f"Moved to the other side of the hold-out, {cause}: {len(moved):,} ({listed(moved)}).")
    return held


def _fill_both_sides(held: np.ndarray, labelled: np.ndarray, groups: list[list[int]], is_old: np.ndarray) -> None:
    """In a tiny set, a side may have no objects. It takes a group, a new one if it can. Training has first claim."""

    def first_choice(offered: Iterable[list[int]]) -> list[int]:
        return min(offered, key=lambda group: is_old[group].any())

    with_objects = [group for group in groups if labelled[group].any()]
    if not labelled[~held].any():
        held[first_choice(reversed(with_objects))] = False
    if not labelled[held].any() and len(with_objects) > 1:
        held[first_choice(with_objects)] = True
    if not held.any():
        held[first_choice(group for group in groups if not labelled[group].any())] = True


def _ordered_groups(pool: Dataset) -> tuple[list[list[int]], bool]:
    """The indices of each group's images, with the groups in the order in which they are offered to the test side."""
    from classic_rcnn.data.near_copies import separable_groups

    numbers, is_one_scene = separable_groups(pool.samples)
    members = defaultdict(list)
    for index, number in enumerate(numbers):
        members[number].append(index)
    if is_one_scene:  # names usually follow time, and a run of frames has few neighbours outside itself
        padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), sample.name) for sample in pool]
        groups = sorted(members.values(), key=lambda group: min(padded[index] for index in group), reverse=True)
    else:
        groups = sorted(members.values(), key=lambda group: _lot(pool, group))
    return sorted(groups, key=lambda group: len(group) > len(pool) / 2), is_one_scene  # a majority comes last


def _lot(pool: Dataset, group: list[int]) -> str:
    """The digest that decides for a group. It is picked by its later digits, so that its first stay random."""
    return min((pool[index].digest for index in group), key=lambda digest: digest[8:])


def is_drawn(digest: str) -> bool:
    """Whether a hash is among the fifth that are held out. Other images have no say in it."""
    return int(digest[:8], 16) < _HELD_OUT_SHARE * 16**8
