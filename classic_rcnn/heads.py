"""The linear models on top of the features: class scores, box offsets, and the map from margin to score."""

from dataclasses import dataclass

import numpy as np
import torch

Rows = np.ndarray | torch.Tensor  #: float32 ``(N, features)``; those that are on a card are multiplied there


@dataclass(frozen=True)
class Linear:
    """Several linear functions of the same features. ``weights`` is float32 ``(outputs, features)``."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        inputs = torch.as_tensor(rows)
        return (inputs @ torch.from_numpy(self.weights).to(inputs.device).T).cpu().numpy() + self.bias

    def __getitem__(self, outputs: slice | np.ndarray) -> "Linear":
        return Linear(self.weights[outputs], self.bias[outputs])

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.weights": self.weights, f"{name}.bias": self.bias}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], name: str) -> "Linear":
        return cls(arrays[f"{name}.weights"], arrays[f"{name}.bias"])

    @classmethod
    def of_layer(cls, layer: torch.nn.Linear) -> "Linear":
        return cls(layer.weight.detach().cpu().numpy(), layer.bias.detach().cpu().numpy())

    @classmethod
    def stack(cls, parts: list["Linear"]) -> "Linear":
        return cls(np.vstack([part.weights for part in parts]), np.concatenate([part.bias for part in parts]))

    @classmethod
    def zeros(cls, outputs: int, features: int) -> "Linear":
        return cls(np.zeros((outputs, features), np.float32), np.zeros(outputs, np.float32))


@dataclass(frozen=True)
class Heads:
    #: One margin a class, which is -inf for a class that had no examples. A softmax has the background first.
    classifier: Linear
    #: Four offsets a class, from pool5, or for a network's own head from fc7; no outputs where there is no regression.
    regressors: Linear
    #: ``(classes, 2)``: a score is ``sigmoid(slope * margin + intercept)``, with a positive slope.
    calibration: np.ndarray

    @classmethod
    def uncalibrated(cls, classifier: Linear, regressors: Linear, classes: int) -> "Heads":
        return cls(classifier, regressors, np.tile([1.0, 0.0], (classes, 1)))

    def margins(self, features: Rows) -> np.ndarray:
        """``(N, classes)``: each SVM's margin, or the log odds of each class under the softmax."""
        outputs = self.classifier(features)
        if outputs.shape[1] == len(self.calibration):
            return outputs
        log_p = torch.from_numpy(outputs).double().log_softmax(dim=1)[:, 1:].numpy()
        return log_p - np.log(-np.expm1(np.minimum(log_p, -1e-15)))

    def offsets(self, label: int, rows: Rows) -> np.ndarray:
        """``(N, 4)``: how this class's regressor would move each box."""
        return self.regressors[4 * label : 4 * label + 4](rows)

    def scores(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Scores from 0 to 1, in the margins' order within each class."""
        slope, intercept = self.calibration[labels].T
        odds = slope * margins + intercept
        # Far out, the odds grow logarithmically, so that scores do not all round to 0 or 1 and tie.
        beyond = np.maximum(np.abs(odds) - 15, 0)
        return 1 / (1 + np.exp(-(odds - np.sign(odds) * (beyond - np.log1p(beyond)))))

    def arrays(self) -> dict[str, np.ndarray]:
        linear = self.classifier.arrays("classifier") | self.regressors.arrays("regressors")
        return linear | {"calibration": self.calibration}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Heads":
        classifier, regressors = (Linear.from_arrays(arrays, name) for name in ("classifier", "regressors"))
        return cls(classifier, regressors, arrays["calibration"])
