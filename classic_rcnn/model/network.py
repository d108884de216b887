"""The layers that pretraining or fine-tuning gives their weights: the convolutions, fc6 and fc7, and any RPN.

The parts share these layers. Here they are loaded, stored and made fast, all together.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.convnet import Chain, ConvNet
from classic_rcnn.model.weights import find_weights, pin_of, read_weights
from classic_rcnn.ops import int8
from classic_rcnn.ops.batching import BatchSize, joined
from classic_rcnn.ops.precision import FLOAT_TYPES, training_precision
from classic_rcnn.recipe.settings import OWN, Features, Layer

_DENSE_LAYERS: dict[Layer, tuple[str, ...]] = {"pool5": (), "fc6": ("fc6",), "fc7": ("fc6", "fc7")}
_DENSE_BATCH = {"cpu": 256, "cuda": 4096}  # rows
# Where torchvision, and timm's VGG, keep the two dense layers.
_PUBLISHED_KEYS = {
    "fc6": ("classifier.1", "classifier.0", "pre_logits.fc1"),
    "fc7": ("classifier.4", "classifier.3", "pre_logits.fc2"),
}


class Dense(nn.ModuleDict):
    """pool5 rows to ``features.layer``, after its ReLU. Dropout acts in training mode only."""

    def __init__(self, convnet: ConvNet, inputs: int, layer: Layer, dropout: float = 0.5) -> None:
        super().__init__()
        self.width, self.dropout, self.dtype = inputs, dropout, torch.float32
        self.batch = BatchSize(_DENSE_BATCH["cpu"])
        for name in _DENSE_LAYERS[layer]:
            # Networks that were published without dense layers get narrower ones.
            outputs = 4096 if isinstance(convnet, Chain) else 1024
            self[name], self.width = nn.utils.skip_init(nn.Linear, self.width, outputs), outputs

    def forward(self, pool5: Tensor) -> Tensor:
        if self.training or not self:
            return self._through(pool5)
        if len(pool5) == 0:
            return pool5.new_zeros((0, self.width))
        return joined(self.batch.map(self.one_batch, pool5, pool5.device))

    def one_batch(self, pool5: Tensor) -> Tensor:
        return self._through(pool5.to(self.dtype)).float()

    def _through(self, rows: Tensor) -> Tensor:
        for layer in self.values():
            rows = nn.functional.dropout(layer(rows).relu(), self.dropout, self.training)
        return rows

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> list[str]:
        """Take the layers that ``weights`` holds, start the others anew, and return the names of those."""
        new: list[str] = []
        for name, layer in self.items():
            assert isinstance(layer, nn.Linear)
            for key in () if new else _PUBLISHED_KEYS[name]:  # a pretrained fc7 means nothing on a new fc6
                weight, bias = weights.get(f"{key}.weight"), weights.get(f"{key}.bias")
                if weight is not None and bias is not None and weight.numel() == layer.weight.numel():
                    layer.load_state_dict({"weight": weight.flatten(1), "bias": bias})
                    break
            else:
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
                nn.init.zeros_(layer.bias)
                new.append(name)
        return new


class Network(nn.Module):
    def __init__(self, settings: Features, backbone: ConvNet, dense: Dense, rpn: nn.Module | None = None) -> None:
        super().__init__()
        self.settings, self.backbone, self.dense, self.rpn = settings, backbone, dense, rpn
        #: What a saved model says of the network beside its weights, such as the int8 ranges.
        self.notes: dict[str, Any] = {}
        self.digest = ""  #: of the backbone's float weights, once it has been accelerated

    def load_pretrained(self) -> list[str]:
        """Take the layers that the weights file holds, and return the names of those that start new."""
        settings = self.settings
        weights = {} if settings.backbone == OWN else read_weights(find_weights(settings))
        new = self.backbone.load_pretrained(weights)
        if new and all(name.rpartition(".")[0] in new for name, _ in self.backbone.body.named_parameters()):
            raise RcnnError(
                f"{find_weights(settings)}: holds no layer of {settings.backbone}; set features.backbone to its network"
            )
        dense = self.dense.load_pretrained(weights if isinstance(self.backbone, Chain) else {})
        return [*(f"backbone.body.{name}" for name in new), *(f"dense.{name}" for name in dense)]

    def arrays(self) -> Arrays:
        """The float weights that a saved model holds."""
        return float_arrays(self, "network")

    def all_arrays(self) -> Arrays:
        """The same, with any weights that a saved model only names."""
        return self.arrays()

    def load(self, arrays: Arrays, notes: dict[str, Any]) -> None:
        """Take the weights that :meth:`arrays` or :meth:`all_arrays` gave."""
        load_arrays(self, arrays, "network")
        self.notes = notes | {name: notes[name] for name in self.notes}  # a note that the parts need must be there

    def accelerate(self, device: torch.device) -> None:
        """Give up learning for speed, in ``features.precision``. Without int8 ranges, convolutions stay in floats."""
        self.digest = self.notes.get("backbone_sha256") or digest_of_arrays(float_arrays(self.backbone, ""))
        precision = self.settings.precision
        dtype = FLOAT_TYPES[training_precision(precision, device)]
        if precision == "int8" and "ranges" in self.notes:
            if not self.notes["ranges"]:
                raise RcnnError("this model has no int8 ranges; train it with features.precision=int8")
            self.backbone.quantise(self.notes["ranges"])
        else:
            self.backbone.accelerate(dtype)
        if self.rpn is not None:
            self.rpn.to(dtype).to(memory_format=torch.channels_last)
        if precision != "int8":
            self.dense.to(dtype).dtype = dtype
        elif isinstance(self.backbone, Chain):
            self.dense.update({name: int8.Int8Linear(layer) for name, layer in self.dense.items()})
        self.dense.batch = BatchSize(_DENSE_BATCH[device.type], least=64)


class FrozenNetwork(Network):
    """It never learns, so a saved model names published weights by their hash, and holds only a user's own."""

    @property
    def _is_published(self) -> bool:
        return not self.settings.weights and self.settings.backbone != OWN

    def arrays(self) -> Arrays:
        return {} if self._is_published else self.all_arrays()

    def all_arrays(self) -> Arrays:
        return float_arrays(self.backbone, "backbone")

    def load(self, arrays: Arrays, notes: dict[str, Any]) -> None:
        if self._is_published and not any(name.startswith("backbone.") for name in arrays):
            path = find_weights(self.settings, notes["backbone_sha256"], notes.get("backbone_revision"))
            self.backbone.load_pretrained(read_weights(path))
        else:
            load_arrays(self.backbone, arrays, "backbone")
        self.notes = notes

    def load_pretrained(self) -> list[str]:
        if self._is_published:
            self.notes = pin_of(find_weights(self.settings))
        return super().load_pretrained()


def float_arrays(module: nn.Module, prefix: str) -> Arrays:
    """A module's weights, for storing."""
    state = module.state_dict().items()
    return {f"{prefix}.{key}": value.cpu().contiguous().numpy() for key, value in state if value.is_floating_point()}


def digest_of_arrays(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return digest.hexdigest()


def load_arrays(module: nn.Module, arrays: Arrays, prefix: str) -> None:
    for key, value in module.state_dict().items():
        if value.is_floating_point():
            if (stored := arrays.get(f"{prefix}.{key}")) is None or stored.size != value.numel():
                raise RcnnError(f"the model holds no weights of shape {tuple(value.shape)} for {key} of this network")
            value.copy_(torch.from_numpy(stored).view(value.shape))
