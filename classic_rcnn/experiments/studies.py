"""What a sweep varies: a grid of any settings, or one of the named studies with what the paper found."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.presets import SEARCH_AND_RIDGE
from classic_rcnn.recipe.recipe import Recipe, checked
from classic_rcnn.recipe.variants import Study, Variant


def choose(name: str | None, vary: Mapping[str, Sequence[Any]] | None, recipe: Recipe) -> Study:
    """A named study, or a grid."""
    if (name is None) == (not vary):
        raise RcnnError("give either a study (--study NAME) or the settings to vary (--vary KEY=A,B,C)")
    if name is not None:
        return named(name, recipe)
    if not isinstance(vary, Mapping) or any(
        isinstance(v, str) or not np.iterable(v) or not len(v) for v in vary.values()
    ):
        raise RcnnError(f'vary gives a list of values for each setting, as in {{"nms.iou": [0.3, 0.5]}}; got {vary!r}')
    return grid(recipe, vary)


def grid(recipe: Recipe, values: Mapping[str, Sequence[Any]]) -> Study:
    """Every combination. The baseline is the one that the recipe has already, or else the first."""
    variants = _combinations(values)
    readers = [recipe]
    for variant in variants:
        with suppress(RcnnError):  # a variant that cannot be is a row that fails
            readers.append(recipe.override(variant.overrides))
    recipe.say_unread(key for key in values if not any(reader.reads(key) for reader in readers))
    own = (n for n, variant in enumerate(variants) if variant.overrides.items() <= recipe.flat().items())
    return Study(" and ".join(values), variants, next(own, 0))


def named(name: str, recipe: Recipe) -> Study:
    if name not in STUDIES:
        raise RcnnError(f"unknown study {name!r}; choose from {', '.join(STUDIES)}")
    return replace(STUDIES[name](recipe), name=name)


def _combinations(values: Mapping[str, Sequence[Any]]) -> list[Variant]:
    columns = [dict.fromkeys(checked(key, value) for value in column) for key, column in values.items()]
    return [Variant(", ".join(map(_text, row)), dict(zip(values, row, strict=True))) for row in product(*columns)]


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _one_key(
    key: str,
    values: Sequence[Any],
    papers: object,
    question: str,
    finding: str,
    gains: Mapping[Any, float] | None = None,
) -> Study:
    """The baseline is the paper's value."""
    variants = _combinations({key: values})
    known = {papers: 0.0, **gains} if gains else {}
    variants = [replace(v, published_gain=known.get(value)) for v, value in zip(variants, values, strict=True)]
    return Study(key, variants, values.index(papers), question, finding)


def _with_published(study: Study, figures: Sequence[float | None]) -> Study:
    baseline = figures[study.baseline] or 0
    variants = [
        variant if figure is None else replace(variant, published=figure, published_gain=round(figure - baseline, 3))
        for variant, figure in zip(study.variants, figures, strict=True)
    ]
    return replace(study, variants=variants)


def suits(name: str, recipe: Recipe) -> bool:
    try:
        named(name, recipe)
    except RcnnError:
        return False
    return True


def _require(met: object, need: str, example: str = "the preset small or paper") -> None:
    if not met:
        raise RcnnError(f"this study needs a recipe {need}, such as {example}")


def _svm_iou(recipe: Recipe) -> Study:
    _require(recipe.classifier == "svm", "with classifier=svm")
    return _one_key(
        "svm.negative_iou",
        (0, 0.1, 0.2, 0.3, 0.4, 0.5),
        0.3,
        "How much may a box overlap an object, and still be a negative for its SVM?",
        "0.3 is best: 0 costs 4 points, and 0.5 costs 5 (section 2.3).",
        {0: -0.04, 0.5: -0.05},
    )


def _finetune_iou(recipe: Recipe) -> Study:
    _require(recipe.finetune.iterations, "that fine-tunes")
    question = "How much must a window overlap an object to count as that object in fine-tuning?"
    return _one_key("finetune.positive_iou", (0.3, 0.5, 0.7), 0.5, question, "It uses 0.5, and gives no other figure.")


def _regression_iou(recipe: Recipe) -> Study:
    _require(recipe.refinement == "ridge", "with refinement=ridge")
    question = "How near an object must a proposal be for box regression to learn from it?"
    values = (0.4, 0.5, 0.6, 0.7, 0.8)
    return _one_key("regression.min_iou", values, 0.6, question, "It uses 0.6, and gives no other figure.")


def _nms_iou(recipe: Recipe) -> Study:
    question = "From what overlap does the better of two detections remove the other?"
    values = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7)
    return _one_key("nms.iou", values, 0.3, question, "Its code uses 0.3, and it gives no other figure.")


def _warp(recipe: Recipe) -> Study:
    _require(recipe.reads("warp"), "with features.method=warp")
    variants = _combinations(
        {
            "warp.mode": ("anisotropic", "square-context", "square-pad"),
            "warp.context": (max(round(16 * recipe.warp.size / 227), 1), 0),  # 16 in a crop of the paper's size
            "warp.fill": ("network-mean", "box-mean"),
        }
    )
    finding = "Anisotropic warping with 16 pixels of context wins by 3 to 5 points (appendix A)."
    return Study("", variants, 0, "How should a box of any shape become a square?", finding)


def _layers(recipe: Recipe) -> Study:
    has_dense = any(name in recipe.features.backbone for name in ("alexnet", "vgg"))
    _require(
        recipe.reads("warp") and recipe.finetune.iterations and has_dense,
        "that warps boxes, and fine-tunes a backbone with pretrained dense layers",
        "the preset paper, with alexnet or vgg16",
    )
    variants = [
        Variant(
            f"{'fine-tuned' if iterations else 'pretrained'} {layer}",
            {"finetune.iterations": iterations, "features.layer": layer, "refinement": "none", "classifier": "svm"},
        )
        for iterations in (0, recipe.finetune.iterations)
        for layer in ("pool5", "fc6", "fc7")
    ]
    variants.append(Variant("fine-tuned fc7, ridge", {**variants[-1].overrides, "refinement": "ridge"}))
    finding = "Before fine-tuning the dense layers add little; most of its gain is in them (table 2, AlexNet)."
    study = Study("", variants, 5, "Which layer should the SVMs read, and what does fine-tuning add?", finding)
    return _with_published(study, (0.442, 0.462, 0.447, 0.473, 0.531, 0.542, 0.585))


def _classifier(recipe: Recipe) -> Study:
    _require(recipe.finetune.iterations and recipe.features.layer == "fc7", "that fine-tunes, and reads fc7")
    question = "Why train SVMs, when fine-tuning leaves a classifier?"
    finding = "Without box regression, SVMs reach 54.2 and the softmax 50.9 (appendix B)."
    variants = [Variant(name, {"classifier": name, "refinement": "none"}) for name in ("svm", "softmax")]
    return _with_published(Study("", variants, 0, question, finding), (0.542, 0.509))


def _refinement(recipe: Recipe) -> Study:
    values = ("none", "ridge", "canny", *["head"] * (recipe.reads("roi") or recipe.reads("localiser")))
    finding = "Ridge regression adds 4.3 points (table 2). It does not use Canny edges."
    study = _one_key("refinement", values, "none", "What makes the boxes tighter?", finding)
    return _with_published(study, (0.542, 0.585, None, None)[: len(values)])


def _proposals(recipe: Recipe) -> Study:
    """Mode and number vary on the native engine, which is many times faster."""
    _require(recipe.reads("proposals.mode"), "with selective search")
    own = {f"proposals.{name}": getattr(recipe.proposals, name) for name in ("engine", "mode", "limit")}
    changes: list[dict[str, Any]] = [
        {"proposals.engine": "opencv"},
        *({"proposals.engine": "native", "proposals.mode": mode} for mode in ("single", "fast", "quality")),
        *({"proposals.engine": "native", "proposals.limit": limit} for limit in (100, 300, 1000)),
    ]
    rows = dict.fromkeys(tuple((own | change).values()) for change in ({}, *changes))
    variants = [
        Variant(f"{engine}, {mode}, {limit or 'all'} boxes", dict(zip(own, (engine, mode, limit), strict=True)))
        for engine, mode, limit in rows
    ]
    finding = "It uses the fast mode and all of its boxes, about 2,000, and gives no other figure."
    return Study("", variants, 0, "How much do the search and the number of its boxes matter?", finding)


def _localiser(recipe: Recipe) -> Study:
    """All the rows read the same maps. The first is the detector that the localiser took the place of."""
    _require(recipe.proposals.engine == "localiser", "with proposals.engine=localiser", "the preset modern")
    own = {key: value for key, value in recipe.flat().items() if key in SEARCH_AND_RIDGE.keys() - {"pooling.size"}}
    ridge = {key: SEARCH_AND_RIDGE[key] for key in own if key.startswith(("refinement", "regression."))}
    variants = [
        Variant("selective search, ridge", {key: SEARCH_AND_RIDGE[key] for key in own}),
        Variant("localiser, no refinement", own | {"refinement": "none"}),
        Variant("localiser, ridge", own | ridge),
        Variant("localiser, box head", own | {"refinement": "head"}),
    ]
    question = "What do learned proposals and a learned box head add to selective search with ridge regression?"
    return Study("", variants, 0, question)


STUDIES: dict[str, Callable[[Recipe], Study]] = {
    "svm-iou": _svm_iou,
    "finetune-iou": _finetune_iou,
    "regression-iou": _regression_iou,
    "nms-iou": _nms_iou,
    "warp": _warp,
    "layers": _layers,
    "classifier": _classifier,
    "refinement": _refinement,
    "proposals": _proposals,
    "localiser": _localiser,
}
#: These train and evaluate as a run does. All others leave the test split alone.
ON_THE_TEST_SPLIT = {"layers"}
