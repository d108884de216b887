"""What each stage's result depends on. A run's record and the cache know a result by this fingerprint.

Stored run folders hold these values, so they must stay as they are for settings that exist. A new setting joins a
fingerprint only where it differs from its default. A change to the code raises the cache's version instead.
"""

import inspect
import uuid
from contextlib import suppress

import msgspec
import numpy as np
import torch

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.files import digest_of
from classic_rcnn.model.convnet import OwnNet
from classic_rcnn.model.localiser_weights import localiser_file
from classic_rcnn.model.weights import find_weights
from classic_rcnn.ops.precision import training_precision
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.settings import Settings
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.training.state import Training

_FORMAT = 1  # of the run folder, which is part of each fingerprint
_NEWER = ("learn_held_out", "localiser", "image_side", "between_classes")


def stage_keys(training: Training, own_backbone: str) -> tuple[dict[str, str], str]:
    """A fingerprint for each of the recipe's stages, and one for the rows that the heads read."""
    recipe, views, features = training.recipe, training.views, training.recipe.features
    contents, device = [view.content for view in views], training.device.type
    search: object = recipe.proposals if "proposals" in recipe.stages else None
    if training.own.proposer is not None:  # nothing but its boxes can tell whether a function has changed
        search = training.map(
            lambda number: fingerprint("", training.proposals(number)), range(len(views)), "proposals"
        )
    keys = {"proposals": fingerprint("proposals", _FORMAT, contents, search, recipe.seed)}
    windows = fingerprint("windows", keys["proposals"], len(training.data.classes), [view.truth for view in views])

    backbone = (features.backbone, own_backbone or digest_of(find_weights(features)))
    tuning = (windows, recipe.finetune, training_precision(features.precision, training.device))
    if recipe.reads("warp"):
        start: object = (*backbone, recipe.warp, device)
        keys["finetuning"] = fingerprint("finetuning", _FORMAT, start, *tuning)
        rows = fingerprint(
            "rows", _FORMAT, keys["finetuning"] if recipe.finetune.iterations else start, features.precision
        )
    if recipe.reads("roi"):
        rpn = (recipe.rpn, recipe.proposals.min_size) if recipe.reads("rpn") else None
        keys["finetuning"] = fingerprint(
            "finetuning", _FORMAT, (*backbone, recipe.roi, device, recipe.seed), rpn, *tuning
        )
        rows = fingerprint("rows", _FORMAT, keys["finetuning"], features.precision, recipe.proposals)
    if recipe.reads("pooling"):
        pca = (contents, recipe.pooling.size, recipe.pooling.channels, recipe.seed)
        keys["maps"] = fingerprint("maps", _FORMAT, _FORMAT, (*backbone, features.precision, device), pca)
        rows = fingerprint("rows", keys["maps"], _as_in_format_1(recipe.pooling))
    if recipe.reads("localiser"):
        start = digest_of(localiser_file(recipe)), training.earlier and described(training.earlier.data)
        lessons = (contents, [view.truth for view in views], len(training.data.classes), recipe.pooling.size)
        settings = (msgspec.structs.replace(recipe.localiser, weights=""), recipe.seed, features.precision, device)
        keys["localiser"] = fingerprint("localiser", backbone, lessons, settings, start)
        rows = fingerprint("rows", rows, keys["localiser"], recipe.proposals)

    def add(stage: str, *inputs: object) -> None:
        keys[stage] = fingerprint(stage, _FORMAT, rows, windows, *inputs)

    add("features", features.layer)
    # No fingerprint can vouch for an estimator's code, so a researcher's own is always fitted anew.
    add("svms", keys["features"], recipe.svm if training.own.classifier is None else uuid.uuid4().hex)
    add("regression", recipe.regression)
    refiner: object = keys.get({"ridge": "regression", "head": "finetuning"}.get(recipe.refinement, ""))
    if recipe.reads("localiser"):
        refiner = (refiner, recipe.refinement, recipe.regression.rescore)
    labels = [(sample.boxes, sample.difficult) for sample in training.data]
    add("calibration", keys["svms"], refiner, _as_in_format_1(recipe.nms), labels)
    return {stage: keys[stage] for stage in recipe.stages}, rows


def model_key(training: Training, keys: dict[str, str]) -> str:
    """The stages' keys cover ``roi`` and ``rpn``, which came after the first run folders."""
    settings = {name: value for name, value in _as_in_format_1(training.recipe).items() if name not in ("roi", "rpn")}
    return fingerprint("model", keys, settings, training.data.classes)


def _as_in_format_1(settings: Settings) -> dict[str, object]:
    """A group of settings, without the newer ones that are at their defaults."""
    return {
        name: _as_in_format_1(value) if isinstance(value, Settings) else value
        for name, value in msgspec.structs.asdict(settings).items()
        if name not in _NEWER or value != getattr(type(settings)(), name)
    }


def evaluation_key(model: str, test: Dataset) -> str:
    return fingerprint("evaluation", _FORMAT, model, described(test))


def described(data: Dataset) -> object:
    """All that a data set holds, for a fingerprint."""
    samples = [(str(s.id), s.name, s.digest, s.boxes, s.labels, s.difficult, s.crowd, s.areas) for s in data]
    return samples, data.classes, data.category_ids


def module_key(module: torch.nn.Module, side: int) -> str:
    """Of a researcher's backbone: its weights, its layers' code and attributes, and what it makes of noise."""
    convnet, described = OwnNet(module).eval(), list[object]()
    for layer in convnet.body.modules():
        plain = {name: value for name, value in vars(layer).items() if isinstance(value, int | float | str | tuple)}
        described += [type(layer).__qualname__, repr(plain)]
        with suppress(OSError, TypeError):  # a class that was typed at a prompt has no source
            described.append(inspect.getsource(layer.forward))
    with seeded(0), torch.no_grad(), suppress(RuntimeError, AssertionError):  # a size that it refuses is reported later
        noise = torch.randint(256, (1, side // 8 + 1, side // 8 + 1, 3), dtype=torch.uint8)
        described.append(convnet(noise.repeat_interleave(8, 1).repeat_interleave(8, 2)[:, :side, :side]).numpy())
    return fingerprint("module", described, [np.asarray(value) for value in convnet.state_dict().values()])
