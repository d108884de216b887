"""Where a detector's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch

from classic_rcnn.data.tiles import views_of
from classic_rcnn.detector import Detector
from classic_rcnn.model.images import InputImage


def step_seconds(detector: Detector, images: Iterable[np.ndarray]) -> dict[str, float]:
    """The time that these images spend on the proposals, the convolutions, each region, and suppression."""
    model, seconds = detector.model, defaultdict[str, float](float)

    def note(name: str, sign: int, *_: object) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        seconds[name] += sign * time.perf_counter()

    timed = {"whole": model, "dense": model.features.dense} | dict(model.named_children())
    with ExitStack() as hooks:
        for name, module in timed.items():
            hooks.enter_context(module.register_forward_pre_hook(partial(note, name, -1)))
            hooks.enter_context(module.register_forward_hook(partial(note, name, 1)))
        for whole in map(InputImage.of, images):
            for view in views_of(*whole.size, detector.recipe):
                model([whole.cropped(view)])
    on_crops = seconds["features"] - seconds["dense"] if model.features.is_per_box else 0
    steps = {
        "proposals": seconds["proposer"],
        "convolutions": seconds["backbone"] + on_crops,
        "regions": seconds["features"] - on_crops + seconds["classifier"] + seconds["refiner"],
    }
    return steps | {"suppression": seconds["whole"] - sum(steps.values())}
