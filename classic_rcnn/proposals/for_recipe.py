"""The proposals that a recipe asks for."""

import numpy as np

from classic_rcnn.proposals.search import selective_search
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_TYPICAL_BOXES = {"single": 400, "fast": 2200, "quality": 10_000}


def search_options(recipe: Recipe) -> dict:
    """All that the search depends on, besides the image. The limit is applied afterwards, by :func:`choose`."""
    settings = recipe.proposals
    return {name: getattr(settings, name) for name in ("engine", "mode", "min_size", "size")} | {"seed": recipe.seed}


def search(image: np.ndarray, recipe: Recipe) -> np.ndarray:
    return selective_search(image, **search_options(recipe))


def typical_count(recipe: Recipe) -> int:
    """About how many boxes an image has, for estimates."""
    found = _TYPICAL_BOXES[recipe.proposals.mode]
    return min(resolved(recipe.proposals.limit) or found, found)


def choose(found: np.ndarray, recipe: Recipe) -> np.ndarray:
    """The boxes that go on to be scored, best first."""
    return found[: resolved(recipe.proposals.limit) or None]
