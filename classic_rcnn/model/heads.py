"""The classifiers and the refiners: what turns a box's row into class scores, and into a better box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import decode
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.parts import Classifier, Features, Refiner
from classic_rcnn.ops.canny import snap_to_edges

_SVM_SLOPE = 3  # a box on an SVM's margin then scores 0.95, or 0.05


class Linear(nn.Module):
    """Several linear functions of the same rows. ``weights`` is float32 ``(outputs, features)``."""

    weights: Tensor
    bias: Tensor

    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.register_buffer("bias", bias)

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weights.T + self.bias

    def arrays(self, name: str) -> Arrays:
        return {f"{name}.{key}": value.cpu().numpy() for key, value in self.state_dict().items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> "Linear":
        return cls(torch.tensor(arrays[f"{name}.weights"]), torch.tensor(arrays[f"{name}.bias"]))

    @classmethod
    def zeros(cls, outputs: int, features: int, device: torch.device | None = None) -> "Linear":
        return cls(torch.zeros((outputs, features), device=device), torch.zeros(outputs, device=device))


class Estimators(nn.Module):
    """A fitted scikit-learn estimator for each class, or None where it had no examples. They run on the host."""

    def __init__(self, estimators: Sequence[Any], scale: float) -> None:
        """They were fitted to rows that were multiplied by ``scale``."""
        super().__init__()
        self.estimators, self.scale = estimators, scale

    def forward(self, rows: Tensor) -> Tensor:
        scaled, margins = rows.cpu().numpy() * self.scale, np.full((len(rows), len(self.estimators)), -np.inf, "f4")
        for label, estimator in enumerate(self.estimators):
            if estimator is not None and len(rows):
                column = np.asarray(estimator.decision_function(scaled))
                if column.shape not in ((len(rows),), (len(rows), 1)):
                    raise RcnnError(
                        f"classifier: decision_function must give shape ({len(rows)},), with one margin for each row; "
                        f"got {column.shape}"
                    )
                margins[:, label] = column.ravel()
        return torch.from_numpy(margins).to(rows.device)

    def arrays(self, name: str) -> dict[str, Any]:
        """These are objects, and no file of ours can hold them."""
        return {f"{name}.estimators": self}


class OneAgainstRest(Classifier):
    """One binary classifier for each class: the paper's linear SVMs, or a researcher's own estimators."""

    def __init__(self, classes: int, name: str = "classifier") -> None:
        """``name`` is that of its arrays."""
        super().__init__(classes)
        self.name = name
        self.margins: nn.Module = Linear.zeros(0, 0)

    def load(self, arrays: dict[str, Any]) -> None:
        super().load(arrays)
        if f"{self.name}.estimators" in arrays:
            self.margins = arrays[f"{self.name}.estimators"]
        elif f"{self.name}.weights" in arrays:
            self.margins = Linear.from_arrays(arrays, self.name).to(self.device)

    def forward(self, features: Features) -> Tensor:
        return self.margins(features.for_classifier)


class WithPriors(OneAgainstRest):
    """A margin is the log odds of the geometric mean of two scores: the SVM's, and the localiser's."""

    def forward(self, features: Features) -> Tensor:
        assert features.log_priors is not None
        log_svm = nn.functional.logsigmoid(_SVM_SLOPE * super().forward(features))
        return _log_odds((log_svm + features.log_priors).double() / 2)


class Softmax(OneAgainstRest):
    """The last layer of fine-tuning, whose first output is the background. A margin is the log odds of a class."""

    def forward(self, features: Features) -> Tensor:
        return _log_odds(super().forward(features).double().log_softmax(dim=1)[:, 1:])


def _log_odds(log_p: Tensor) -> Tensor:
    return log_p - (-log_p.clamp(max=-1e-15).expm1()).log()


class BoxRegressor(Refiner):
    """Four offsets for each class, linear in the box's row: the paper's ridge regressors, or Fast R-CNN's head."""

    def __init__(self) -> None:
        super().__init__()
        self.regressors = Linear.zeros(0, 0)

    def load(self, arrays: Arrays) -> None:
        if "regressors.weights" in arrays:
            self.regressors = Linear.from_arrays(arrays, "regressors").to(self.device)

    def forward(self, features: Features, boxes: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
        inputs = features.for_refiner
        # Only the rows that are needed are multiplied. An export does not know how many there will be.
        if not torch.jit.is_tracing() and len(rows) < len(inputs):
            inputs, places = inputs[rows], torch.arange(len(rows), device=rows.device)
        else:
            places = rows
        offsets = self.regressors(inputs).unflatten(1, (self.regressors.bias.shape[0] // 4, 4))
        return decode(boxes[rows], offsets[places, labels])


class EdgeSnapper(Refiner):
    """Moves the sides of the kept boxes to Canny's edges."""

    def after_nms(self, image: InputImage, boxes: np.ndarray) -> np.ndarray:
        return snap_to_edges(image.pixels, boxes)
