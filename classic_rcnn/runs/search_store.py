"""Selective search by way of the cache. Nothing here loads torch."""

import numpy as np

from classic_rcnn.model.images import InputImage
from classic_rcnn.proposals import for_recipe
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import Cache, fingerprint


def search_key(content: object, recipe: Recipe) -> str:
    return fingerprint("proposals", 1, content, for_recipe.search_options(recipe))


def cached_search(recipe: Recipe, cache: Cache, image: InputImage) -> np.ndarray:
    """The whole search is cached, so that every ``proposals.limit`` shares it."""
    entry = cache.fetch(search_key(image.content, recipe), lambda: {"boxes": for_recipe.search(image.pixels, recipe)})
    return for_recipe.choose(entry["boxes"], recipe)
