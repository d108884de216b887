"""A researcher's own proposer, backbone and classifier. Their code is never stored."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from classic_rcnn.boxes import area, checked_boxes, clip
from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import OWN

ProposerFunction = Callable[[np.ndarray], ArrayLike]


@dataclass(frozen=True)
class OwnParts:
    proposer: ProposerFunction | None = None
    backbone: nn.Module | None = None
    classifier: Any = None
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        if self.proposer is not None and not callable(self.proposer):
            raise RcnnError(f"proposer must be a function from an RGB array to (N, 4) boxes; got {self.proposer!r:.60}")
        if self.backbone is not None and not isinstance(self.backbone, nn.Module):
            raise RcnnError(f"backbone must be a torch.nn.Module; got {self.backbone!r:.60}")
        is_estimator = all(hasattr(self.classifier, name) for name in ("fit", "decision_function"))
        if self.classifier is not None and (not is_estimator or isinstance(self.classifier, type)):
            raise RcnnError(
                "classifier must be a scikit-learn estimator with fit and decision_function, such as "
                f"LogisticRegression(); got {self.classifier!r:.60}"
            )

    def __bool__(self) -> bool:
        return any(part is not None for part in (self.proposer, self.backbone, self.classifier))

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe, with these parts in the place of those that it names."""
        changes: dict[str, str] = {}
        if self.proposer is not None:
            changes["proposals.engine"] = OWN
        if self.backbone is not None:
            changes |= {"features.backbone": OWN, "features.weights": ""}
        if self.classifier is not None:
            changes |= {"classifier": "svm", "svm.solver": OWN}
        return recipe.override(changes)

    def require(self, **named: str) -> None:
        """Refuse to go on without a part whose setting says that it is the researcher's own."""
        for part, setting in named.items():
            if setting == OWN and getattr(self, part) is None:
                raise RcnnError(
                    f"this model has a {part} of its maker's own, and code is never stored; "
                    f"in Python, pass it as {part}=... to Detector.load or to train"
                )

    def propose(self, pixels: np.ndarray) -> np.ndarray:
        """The proposer's boxes, clipped to the image. It gets a copy of the pixels, and one thread at a time."""
        assert self.proposer is not None
        with self._turn:
            found = self.proposer(pixels.copy())
        found = found.detach().cpu() if isinstance(found, Tensor) else found
        boxes = clip(checked_boxes(found, "what proposer returns"), pixels.shape[1], pixels.shape[0])
        return boxes[area(boxes) > 0]


NO_OWN_PARTS = OwnParts()
