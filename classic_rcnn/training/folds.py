"""Dealing the training images into folds, so that calibration can use images that the model has not learned from."""

import math

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.near_copies import separable_groups
from classic_rcnn.training.state import Training

FOLDS = 3
MOST_VIEWS, _MOST_OBJECTS = 400, 1200  # that calibration looks at, whichever comes first
_MOST_FOLD_SVMS = 64
# A localiser must be tuned anew without each fold. Past so many views, one smaller fold is enough.
_FEW_VIEWS, _FOLDS_OF_MANY = 40, 5


def folds_of(training: Training) -> tuple[np.ndarray, int]:
    """Each view's fold, and how many of the folds are used.

    An image's tiles and its near-copies share a fold, unless all the objects are in one picture. Each fold costs a fit,
    and one is enough where it holds plenty of images, or where the classes are many.
    """
    views, samples, localises = training.views, training.data.samples, "localiser" in training.recipe.stages
    if training.earlier is not None:  # whose calibration stays
        return np.zeros(len(views), int), 0
    count, used = FOLDS, max(min(math.ceil(FOLDS * share(training)), _MOST_FOLD_SVMS // len(training.data.classes)), 1)
    if localises and len(views) > _FEW_VIEWS:
        count, used = max(_FOLDS_OF_MANY, int(1 / share(training))), 1

    groups = separable_groups(samples)[0].tolist()
    labelled = {groups[view.number] for view in views if len(view.truth.boxes)}
    if len(labelled) < 2:
        places = np.argsort(np.argsort([-len(view.truth.boxes) for view in views], kind="stable"))
        return places % FOLDS, FOLDS
    # The groups are dealt out in the order of their content, those with objects first. Where one fold may be all that
    # calibration sees, they go class by class, the rarest first, so that it has its share of each.
    rarest = _rarest_classes(training) if localises else [0] * len(samples)
    in_order = sorted(range(len(samples)), key=lambda n: (groups[n] not in labelled, rarest[n], samples[n].digest))
    turns = {group: turn for turn, group in enumerate(dict.fromkeys(groups[n] for n in in_order))}
    fold_of_group = {group: turn % count for group, turn in turns.items()}
    if localises and used == 1:
        _give_first_fold_every_class(fold_of_group, groups, training.data)
    return np.array([fold_of_group[groups[view.number]] for view in views]), used


def _give_first_fold_every_class(fold_of_group: dict[int, int], groups: list[int], data: Dataset) -> None:
    """As far as it can: the other folds keep an example of each class, and two thirds of the groups."""
    holders: dict[int, set[int]] = {}
    for group, sample in zip(groups, data, strict=True):
        for label in np.unique(sample.labels[~sample.crowd]).tolist():
            holders.setdefault(label, set()).add(group)
    rarest_first = sorted(holders.values(), key=len)

    def others(own: set[int]) -> list[int]:
        return [group for group in fold_of_group if group in own and fold_of_group[group] != 0]

    for own in rarest_first:
        if not others(own) and list(fold_of_group.values()).count(0) > 1:
            fold_of_group[next(group for group in fold_of_group if group in own)] = 1
    needed = {kept[-1] for own in rarest_first if (kept := others(own))}
    for own in rarest_first:
        has_room = 3 * list(fold_of_group.values()).count(0) < len(fold_of_group)
        if has_room and len(kept := others(own)) == len(own) and (spare := [g for g in kept if g not in needed]):
            fold_of_group[spare[0]] = 0


def share(training: Training) -> float:
    """Of the images, that calibration needs."""
    return min(
        MOST_VIEWS / len(training.views), _MOST_OBJECTS / sum(len(view.truth.boxes) for view in training.views), 1
    )


def _rarest_classes(training: Training) -> list[int]:
    """For each image, the place of its rarest class among the classes, from the rarest on."""
    held = [np.unique(sample.labels) for sample in training.data]
    places = np.argsort(np.argsort(np.bincount(np.concatenate(held)), kind="stable"))
    return [int(places[labels].min(initial=len(places))) for labels in held]
