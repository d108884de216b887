"""How long a network learns, where a recipe leaves that open. For VOC on a card, the successors' is the papers'."""

import math

import numpy as np

from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_PAPERS_IMAGES = 5000
_CPU_PASSES, _CPU_ITERATIONS = 6, (300, 2000)
_SHORT = 10_000


def _papers(recipe: Recipe) -> tuple[int, int]:
    """The iterations, and the one at which the rate falls."""
    return (70_000, 50_000) if recipe.reads("rpn") else (40_000, 30_000)


def iterations(images: int, recipe: Recipe, on_card: bool) -> int:
    """On a card, as many passes over the images as the paper makes; on a CPU, what takes minutes."""
    if on_card:
        return int(round(_papers(recipe)[0] * np.clip(images / _PAPERS_IMAGES, 0.05, 1), -3))
    return int(np.clip(round(_CPU_PASSES * images / recipe.roi.images, -2), *_CPU_ITERATIONS))


def step(recipe: Recipe) -> int:
    length, fall = _papers(recipe)
    return max(resolved(recipe.finetune.iterations) * fall // length, 1)


def is_short(recipe: Recipe) -> bool:
    """Whether the schedule must make up for its few iterations."""
    return resolved(recipe.finetune.iterations) < _SHORT


def warm_up(recipe: Recipe) -> int:
    return min(resolved(recipe.finetune.iterations) // 10, 100) if is_short(recipe) else 0


def localiser_iterations(views: int, recipe: Recipe) -> int:
    """Each view is seen about 28 times if there are 20, 14 times if there are 300, and 7 times if there are 5,000."""
    lessons = 2 ** (round(4 * math.log2(60 * views**0.74)) / 4)  # in steps of a fifth
    return math.ceil(lessons / recipe.localiser.batch)
