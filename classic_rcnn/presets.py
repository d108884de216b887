"""The presets: each is a set of overrides of the paper's settings."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {
        "proposals.engine": "native",
        "proposals.limit": 1000,
        "warp.size": 64,
        "warp.context": 5,
        "features.backbone": "resnet18",
        "finetune.iterations": 400,
        "finetune.rate": 0.003,
        "finetune.step": 300,
    },
    "modern": {
        "proposals.engine": "native",
        "proposals.limit": "auto",
        "proposals.min_size": "auto",
        "pooling.zoom": "auto",
        "pooling.overlap": "auto",
        "features.method": "pool",
        "features.backbone": "timm/vit_small_patch14_dinov2.lvd142m",
        "features.layer": "pool5",
        "finetune.iterations": 0,
        "svm.solver": "joint",
        "svm.positive_iou": 0.6,
        "svm.negative_iou": 0.35,
        "svm.per_image": 100,
        "svm.passes": "auto",
        "svm.c": 0.0006,
        "regression.min_iou": 0.5,
        "regression.penalty": 3000.0,
        "regression.shared": True,
        "regression.rescore": True,
        "regression.per_object": 16,
        "regression.max_pairs": 20_000,
        "nms.iou": "auto",
        "nms.max_candidates": "auto",
        "nms.min_margin": -1.1,
        "nms.vote_iou": "auto",
    },
}
