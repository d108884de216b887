"""The pretrained localiser that ships in the package. ``scripts/pretrain_localiser.py`` makes it."""

from pathlib import Path

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.localiser import Localiser
from classic_rcnn.model.network import float_arrays
from classic_rcnn.model.weights import read_weights, timm_name
from classic_rcnn.progress import say
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN

PRETRAINED = Path(__file__).parents[1] / "bundled" / "localiser" / "weights.safetensors"
_ITS_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def localiser_file(recipe: Recipe) -> Path:
    path = Path(recipe.localiser.weights or PRETRAINED)
    if not path.is_file():
        raise RcnnError(f"{path}: no such file; localiser.weights takes a file that pretrain_localiser.py wrote")
    return path


def starting_weights(recipe: Recipe) -> Arrays:
    """The pretrained layers that suit this recipe. The class head is always new."""
    path, backbone, new = localiser_file(recipe), recipe.features.backbone, ["localiser.class_head."]
    if not recipe.localiser.weights and (backbone == OWN or timm_name(backbone) != _ITS_BACKBONE):
        new.append("localiser.narrow.")
        say(
            f"The localiser was pretrained on the map of DINOv2-S. On that of {backbone} it must learn to read anew, "
            "so expect looser boxes and more misses, the more so with few images. More localiser.iterations win some "
            "back, and scripts/pretrain_localiser.py pretrains it for any backbone."
        )
    weights = {name: value.numpy() for name, value in read_weights(path).items() if name.startswith("localiser.")}
    if not weights:
        raise RcnnError(f"{path}: holds no localiser; localiser.weights takes a file that pretrain_localiser.py wrote")
    return {name: array for name, array in weights.items() if not name.startswith(tuple(new))}


def in_16_bits(localiser: Localiser) -> Arrays:
    """Its weights as they are stored."""
    return {name: array.astype(np.float16) for name, array in float_arrays(localiser, "localiser").items()}
