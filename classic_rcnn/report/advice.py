"""The settings most worth changing, judged by a run's commonest mistakes: rules of thumb, not measurements."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from classic_rcnn.boxes import area, sizes
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.tiles import views_of
from classic_rcnn.evaluation.mistakes import Cause, Mistakes
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_MOST_PIECES = 2
_FEW_OBJECTS, _FEW_MISTAKES = 30, 5
_NEGLIGIBLE = 0.02  # mistakes for each object
_LEAST_SHARE = 0.1  # of the mistakes, for a cause to be worth a change
_LOOKED_AT = 500  # mistakes of one cause: enough to tell what holds for most of them
_CANDIDATES_AN_OBJECT = 20
_SHORT_SCHEDULE = 20_000
_LARGER_BACKBONES = {
    "alexnet": "vgg16",
    "timm/vit_small_patch14_dinov2.lvd142m": "timm/vit_base_patch14_dinov2.lvd142m",
}


@dataclass(frozen=True)
class Change:
    """One piece of advice."""

    figure: str  #: the count that prompts it, as a sentence
    reason: str  #: why the change might help
    values: dict[str, tuple[Any, Any]]  #: the present and the new value of a setting, and of any that must go with it

    @property
    def overrides(self) -> dict[str, Any]:
        return {key: new for key, (_, new) in self.values.items()}

    @property
    def train_command(self) -> str:
        options = " ".join(f"--set {key}={new}" for key, new in self.overrides.items())
        return f"rcnn train DATA --out NEW --recipe RUN/recipe.toml {options}"

    @property
    def ablate_command(self) -> str:
        options = " ".join(f"--vary {key}={old},{new}" for key, (old, new) in self.values.items())
        return f"rcnn ablate DATA --out DIR --recipe RUN/recipe.toml {options}"


@dataclass(frozen=True)
class Advice:
    changes: list[Change]
    why_none: str = ""


@dataclass(frozen=True, eq=False)
class _Evidence:
    """The mistakes of one kind, and where they were made."""

    data: Dataset
    proposals: Sequence[np.ndarray]
    mistakes: Mistakes

    def mostly(self, holds: Callable[[Sample, int, np.ndarray], Any]) -> bool:
        """Whether something is true of most of them. It is given the image, the object's index and the proposals."""
        rows = self.mistakes.select(np.arange(0, len(self.mistakes), math.ceil(len(self.mistakes) / _LOOKED_AT)))
        pairs = zip(rows.images, rows.objects, strict=True)
        return bool(np.mean([holds(self.data[image], index, self.proposals[image]) for image, index in pairs]) >= 0.5)


#: Changes that suit a recipe, the most promising first, each with its reason.
_Remedies = Iterator[tuple[dict[str, Any], str]]


def advise(recipe: Recipe, data: Dataset, proposals: Sequence[np.ndarray], mistakes: Mistakes) -> Advice:
    """A change for each of the two commonest kinds of mistake. ``recipe`` is a detector's, with nothing at ``auto``."""
    objects, total = sum(int((~sample.difficult).sum()) for sample in data), len(mistakes)
    if objects < _FEW_OBJECTS:
        return Advice([], f"Too few test objects to tell: {objects}. Advice needs {_FEW_OBJECTS} or more; label more.")
    if total < max(_FEW_MISTAKES, _NEGLIGIBLE * objects):
        return Advice([], f"Next to no mistakes: {total:,} for {objects:,} objects. Nothing here asks for a change.")

    present, changes = recipe.flat(), list[Change]()
    for causes, what, remedies in sorted(_RULES, key=lambda rule: -len(mistakes.of(*rule[0]))):
        own = mistakes.of(*causes)
        if len(changes) == _MOST_PIECES or len(own) < max(_FEW_MISTAKES, _LEAST_SHARE * total):
            break
        taken = {key for change in changes for key in change.values}
        for overrides, reason in remedies(recipe, _Evidence(data, proposals, own)):
            if taken.isdisjoint(overrides):
                figure = f"{len(own):,} of the {total:,} mistakes ({len(own) / total:.0%}) are {what}."
                changes.append(Change(figure, reason, {key: (present[key], new) for key, new in overrides.items()}))
                break
    return Advice(changes, "" if changes else "No cause stands out that a setting of this recipe would address.")


def _more_proposals(recipe: Recipe, missed: _Evidence) -> _Remedies:
    settings = recipe.proposals
    limit, min_size = resolved(settings.limit), resolved(settings.min_size)

    def shrink(sample: Sample) -> float:
        view = views_of(sample.width, sample.height, recipe)[-1]
        return min(settings.size / math.sqrt(math.prod(view.size)), 1)

    def under_anchors(sample: Sample, index: int, _: np.ndarray) -> bool:
        zoom = resolved(recipe.roi.size) / min(sample.width, sample.height)
        return zoom**2 * area(sample.boxes)[index] < resolved(recipe.rpn.smallest_anchor) ** 2 / 2

    def under_min_size(sample: Sample, index: int, _: np.ndarray) -> bool:
        return shrink(sample) * sizes(sample.boxes)[index].min() < min_size

    def at_limit(sample: Sample, _: int, boxes: np.ndarray) -> bool:
        return len(boxes) >= 0.9 * limit * len(views_of(sample.width, sample.height, recipe))

    if recipe.reads("rpn"):
        if (anchor := resolved(recipe.rpn.smallest_anchor)) >= 16 and missed.mostly(under_anchors):
            yield {"rpn.smallest_anchor": anchor // 2}, "Most of them are too small for even the smallest anchor."
    elif missed.mostly(under_min_size):
        yield {"proposals.min_size": min_size // 2}, "Most of them are narrower than any box that the search may keep."
    if limit and missed.mostly(at_limit):
        reason = "Most are in images whose proposals reach the limit, and later ones may cover them. More take longer."
        yield {"proposals.limit": 2 * limit}, reason
    if recipe.reads("rpn"):
        yield from _longer_training(recipe)
        yield from _larger_input(recipe)
        return
    if settings.mode != "quality":
        reason = "The search would group the image in more ways, and so propose more varied boxes. It takes longer."
        yield {"proposals.mode": "fast" if settings.mode == "single" else "quality"}, reason
    if missed.mostly(lambda sample, *_: shrink(sample) < 1):
        yield {"proposals.size": round(1.5 * settings.size)}, "Their images are shrunk for the search, losing detail."


def _tighter_boxes(recipe: Recipe, loose: _Evidence) -> _Remedies:
    is_roi = recipe.reads("roi")
    if recipe.refinement in ("none", "canny"):
        reason = "This run does not regress its boxes. A regressor learns to move a loose box onto its object."
        yield {"refinement": "head" if is_roi else "ridge"}, reason
    if is_roi and recipe.roi.pooling == "max":
        yield {"roi.pooling": "align"}, "RoI max pooling rounds each box to the map's cells; RoIAlign does not."
    if recipe.classifier == "svm":
        if (higher := round(recipe.svm.negative_iou + 0.1, 2)) <= min(0.45, recipe.svm.positive_iou):
            reason = "More boxes that partly cover an object become negatives, so the SVMs learn to score them low."
            yield {"svm.negative_iou": higher}, reason
    elif not is_roi:
        yield {"classifier": "svm"}, "The softmax was taught to accept loose boxes; the SVMs are trained on tight ones."
    if recipe.refinement == "ridge" and recipe.regression.min_iou >= 0.5:
        reason = "The regressors would learn from looser boxes, more like those that they fail to correct."
        yield {"regression.min_iou": round(recipe.regression.min_iou - 0.1, 2)}, reason
    yield from _better_features(recipe, loose)


def _stricter_nms(recipe: Recipe, _: _Evidence) -> _Remedies:
    if (limit := resolved(recipe.nms.iou)) >= 0.2:
        reason = "NMS would remove more of the boxes that overlap a better one, at some risk to objects that touch."
        yield {"nms.iou": round(limit - 0.1, 2)}, reason


def _gentler_nms(recipe: Recipe, _: _Evidence) -> _Remedies:
    if (limit := resolved(recipe.nms.iou)) <= 0.6:
        reason = "NMS would spare more boxes that overlap a better one, at the risk of more duplicates."
        yield {"nms.iou": round(limit + 0.1, 2)}, reason


def _more_negatives(recipe: Recipe, false: _Evidence) -> _Remedies:
    caution = " But look at the gallery first: if these are real objects that have no label, mend the labels instead."
    if recipe.classifier == "svm":
        if (passes := resolved(recipe.svm.passes)) < 3:
            yield {"svm.passes": passes + 1}, "Another pass of mining shows the SVMs more hard negatives." + caution
    elif recipe.reads("roi") and recipe.roi.background_iou > 0:
        yield {"roi.background_iou": 0.0}, "Training leaves out the boxes that are far from every object." + caution
    else:
        yield (
            {"finetune.background": 2 * recipe.finetune.background},
            "Each batch would hold more background." + caution,
        )
    for overrides, reason in _better_features(recipe, false):
        yield overrides, reason + caution


def _more_candidates(recipe: Recipe, missed: _Evidence) -> _Remedies:
    most = resolved(recipe.nms.max_candidates)

    def crowded(sample: Sample, index: int, _: np.ndarray) -> bool:
        views = len(views_of(sample.width, sample.height, recipe))
        return _CANDIDATES_AN_OBJECT * (sample.labels == sample.labels[index]).sum() > most * views

    if missed.mostly(crowded):
        reason = "Most are among many of their class, whose boxes can fill all the places for candidates before NMS."
        yield {"nms.max_candidates": 4 * most}, reason
    yield from _better_features(recipe, missed)


def _better_features(recipe: Recipe, _: _Evidence) -> _Remedies:
    """What is left when the scores themselves are wrong."""
    yield from _longer_training(recipe)
    yield from _larger_input(recipe)
    features = recipe.features
    if features.backbone in _LARGER_BACKBONES and not features.weights:
        reason = "The scores can be no better than the features. A larger backbone is several times slower."
        yield {"features.backbone": _LARGER_BACKBONES[features.backbone]}, reason
    if recipe.classifier == "svm" and recipe.svm.c < 1:
        reason = "The SVMs would fit their examples more closely, at the risk of fitting their noise."
        yield {"svm.c": float(f"{3 * recipe.svm.c:.2g}")}, reason


def _longer_training(recipe: Recipe) -> _Remedies:
    iterations, step = resolved(recipe.finetune.iterations), resolved(recipe.finetune.step)
    if iterations == 0 and recipe.reads("warp"):
        yield {"finetune.iterations": 1000}, "The network was not fine-tuned, so it has never seen this data."
    elif 0 < iterations < _SHORT_SCHEDULE:
        reason = f"The network had only {iterations:,} iterations, where the papers take tens of thousands."
        later_fall = {"finetune.step": 2 * step} if step < 2 * iterations else {}
        yield {"finetune.iterations": 2 * iterations} | later_fall, reason


def _larger_input(recipe: Recipe) -> _Remedies:
    reason = "The network would see each object in more detail, and take longer."
    if recipe.reads("warp") and recipe.warp.size <= 150:
        yield {"warp.size": round(1.5 * recipe.warp.size)}, reason
    elif recipe.reads("pooling") and (zoom := resolved(recipe.pooling.zoom)):
        if zoom <= 4:
            yield {"pooling.zoom": round(1.414 * zoom, 3)}, reason
    elif recipe.reads("pooling") and recipe.pooling.size < 700:
        yield {"pooling.size": 14 * round(recipe.pooling.size / 10)}, reason  # 1.4 times, in whole cells of a ViT
    elif recipe.reads("roi") and (size := resolved(recipe.roi.size)) < 1200:
        yield {"roi.size": round(1.25 * size)}, reason


_RULES: list[tuple[tuple[Cause, ...], str, Callable[[Recipe, _Evidence], _Remedies]]] = [
    ((Cause.NEVER_PROPOSED,), "objects that were never proposed", _more_proposals),
    ((Cause.LOCALISATION, Cause.BADLY_PLACED), "poorly localised boxes, or objects missed for one", _tighter_boxes),
    ((Cause.DUPLICATE,), "duplicates", _stricter_nms),
    ((Cause.NEIGHBOUR,), "objects hidden by a neighbour's detection", _gentler_nms),
    ((Cause.BACKGROUND,), "detections of background", _more_negatives),
    ((Cause.NO_BOX_LEFT,), "objects that were proposed but have no box left", _more_candidates),
    ((Cause.LOW_SCORE,), "objects that scored too low", _better_features),
    ((Cause.OTHER_CLASS,), "detections of another class's objects", _better_features),
]
