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
}
