"""Where a run's data is, in a form that the run folder can record."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from classic_rcnn.data.checks import unreadable_images
from classic_rcnn.data.collection import Collection, join
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.loading import read_collection
from classic_rcnn.data.splits import Splits, choose_splits, training_split_names
from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import say
from classic_rcnn.runs.sides import earlier_sides
from classic_rcnn.units import image_count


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

    @property
    def arguments(self) -> list[str]:
        """As they are typed."""
        options = {f"--{name.replace('_', '-')}": getattr(self, name) for name in self.__struct_fields__[1:]}
        return [self.path, *(word for option in options.items() if option[1] is not None for word in option)]

    def read(self, need_images: bool = True) -> Collection:
        """Read the annotations, and say what was found amiss."""
        collection = read_collection(self.path, format=self.format, images=self.images, need_images=need_images)
        for line in (*collection.notes, *collection.problems):
            say(line)
        return collection

    def splits(self, folder: Path | None = None, *, spare_test: bool = False, subset: int | None = None) -> Splits:
        """The two sides. Images keep the side that they had in the run, sweep or comparison in ``folder``.

        ``spare_test`` uses ``test`` only if it is named, as tuning must. ``subset`` caps each side's images.
        """
        return divide(self.read(), (self.train_split, self.test_split), folder, spare_test, subset)

    def training_images(self) -> Dataset:
        """The splits that training takes by default, with nothing held out."""
        collection = self.read()
        names = training_split_names(collection)
        data = join([collection.dataset(name) for name in names])
        say(f"Training on {'+'.join(names)} ({image_count(len(data))}).")
        return data


def divide(
    collection: Collection,
    named: tuple[str | None, str | None],
    folder: Path | None,
    spare_test: bool,
    subset: int | None,
) -> Splits:
    """As :meth:`Source.splits`, with the names of the training split and the test split if they were given."""
    if spare_test and named[1] is None and "test" not in (collection.split_name(n) for n in named if n):
        collection = _without_test(collection)
    splits = choose_splits(collection, *named, partial(earlier_sides, folder) if folder else None)
    if subset is not None and subset < max(len(splits.train), len(splits.test)):
        note = f"A subset: at most {subset:,} images on each side, chosen by their content."
        train, test = _some(splits.train, subset), _some(splits.test, subset)
        splits = replace(splits, train=train, test=test, notes=[*splits.notes, note], subset=subset)
    for note in splits.notes:
        say(note)
    testing = f", evaluating on {splits.test_name} ({image_count(len(splits.test))})" * bool(splits.test)
    say(f"Training on {splits.train_name} ({image_count(len(splits.train))}){testing}.")
    return splits


def _without_test(collection: Collection) -> Collection:
    """Unless no other images have labels."""
    held = {sample.name for sample in collection.splits.get("test", [])}
    others = {
        name: data.subset(index for index, sample in enumerate(data) if sample.name not in held)
        for name, data in collection.splits.items()
        if name != "test"
    }
    return replace(collection, splits=others) if any(data.has_objects for data in others.values()) else collection


def _some(data: Dataset, count: int) -> Dataset:
    """A larger subset holds every smaller one, and so shares its cached work."""
    return data.subset(sorted(sorted(range(len(data)), key=lambda index: data[index].digest)[:count]))


def require_readable(samples: Iterable[Sample]) -> None:
    if faults := unreadable_images(samples):
        raise RcnnError("\n".join(["mend or remove these images first:", *faults]))
