"""From a recipe to a model. This is the one place that asks which kind of detector a recipe describes."""

import math
from typing import Any

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.model.backbones import FrozenBackbone, SharedBackbone
from classic_rcnn.model.convnet import Chain, ConvNet, OwnNet, published_convnet
from classic_rcnn.model.heads import BoxRegressor, EdgeSnapper, OneAgainstRest, Softmax, WithPriors
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.localiser_parts import BoxHead, DenseProposer, ImageLocaliser, LocalisedFeatures
from classic_rcnn.model.network import Dense, FrozenNetwork, Network
from classic_rcnn.model.own_parts import NO_OWN_PARTS, OwnParts
from classic_rcnn.model.parts import Backbone, Proposer, Refiner, RegionFeatures
from classic_rcnn.model.pooled_features import PooledFeatures
from classic_rcnn.model.proposers import RegionProposalNetwork, Search, SearchProposer
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.roi_features import RoiFeatures
from classic_rcnn.model.warped_features import WarpedFeatures, pool5_shape
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.proposals import for_recipe
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN, resolved

_CLASSIFIERS = {"svm": OneAgainstRest, "softmax": Softmax}
_REFINERS = {"none": Refiner, "ridge": BoxRegressor, "head": BoxRegressor, "canny": EdgeSnapper}


def build(recipe: Recipe, classes: int, own: OwnParts = NO_OWN_PARTS) -> RCNN:
    """The recipe's model, in floats on the CPU, with no weights loaded. Nothing in the recipe may be ``auto``."""
    own.require(proposer=recipe.proposals.engine, backbone=recipe.features.backbone)
    settings = recipe.features
    convnet: ConvNet = published_convnet(settings.backbone) if own.backbone is None else OwnNet(own.backbone)
    if isinstance(convnet, OwnNet) and settings.method != "warp":
        convnet.measure_stride()

    backbone: Backbone
    features: RegionFeatures
    proposer: Proposer = SearchProposer(build_search(recipe, own))
    classifier, refiner = _CLASSIFIERS[recipe.classifier](classes), _REFINERS[recipe.refinement]()
    if settings.method == "warp":
        shape = pool5_shape(convnet, recipe.warp.size)
        network = Network(settings, convnet, Dense(convnet, math.prod(shape), settings.layer))
        network.notes["ranges"] = {}
        backbone, features = Backbone(), WarpedFeatures(network, shape, recipe.warp)
    elif settings.method == "pool":
        backbone = FrozenBackbone(convnet, resolved(recipe.pooling.size))
        features = PooledFeatures(backbone.channels, recipe.pooling)
        if recipe.has_localiser:
            localiser = ImageLocaliser(backbone.channels, classes, backbone.size)
            features = LocalisedFeatures(backbone.channels, recipe.pooling, localiser, recipe.refinement == "ridge")
            classifier = WithPriors(classes)
            if recipe.proposals.engine == "localiser":
                proposer = DenseProposer(localiser, resolved(recipe.proposals.limit))
            if recipe.refinement == "head":
                refiner = BoxHead(localiser)
        network = FrozenNetwork(settings, convnet, Dense(convnet, 0, "pool5"))
    else:
        backbone = SharedBackbone(convnet, resolved(recipe.roi.size))
        # A ResNet's dense layers are new and narrow, and learn sooner without dropout.
        dropout = 0.5 if isinstance(convnet, Chain) else 0.0
        dense = Dense(convnet, backbone.channels * backbone.grid**2, settings.layer, dropout)
        features = RoiFeatures(backbone, dense, recipe.roi.pooling, refines_pool5=recipe.refinement == "ridge")
        network = Network(settings, backbone.convnet, dense)
        if recipe.has_rpn:
            network.rpn = proposer = RegionProposalNetwork(backbone.channels, backbone.stride, recipe)

    rescores = recipe.regression.rescore and recipe.reads("regression.rescore")
    parts = (backbone, proposer, features, classifier, refiner)
    return RCNN(*parts, network=network, nms=recipe.nms, rescores=rescores).eval()


def build_search(recipe: Recipe, own: OwnParts = NO_OWN_PARTS) -> Search:
    """What finds an image's proposals on the host. It needs no network."""

    def search(image: InputImage) -> np.ndarray:
        is_own = recipe.proposals.engine == OWN
        return for_recipe.choose(
            own.propose(image.pixels) if is_own else for_recipe.search(image.pixels, recipe), recipe
        )

    return search


def build_trained(
    recipe: Recipe, classes: int, weights: Arrays, notes: dict[str, Any], device: torch.device, own: OwnParts
) -> RCNN:
    """The model with the weights and the notes that training left, ready to detect."""
    with seeded(0):  # which leaves the caller's random numbers alone
        model = build(recipe, classes, own)
    model.network.load(weights, notes)
    model.load_heads(weights)
    return model.accelerate(device)
