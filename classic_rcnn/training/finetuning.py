"""Domain-specific fine-tuning (paper, section 2.3): the network learns to classify warped windows."""

import torch
from torch import nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.features.network import Network, RegionNetwork
from classic_rcnn.heads import Linear


class SoftmaxModel(nn.Module):
    """A network with a new last layer: one output for the background, and one for each class."""

    def __init__(self, network: Network, classes: int) -> None:
        super().__init__()
        self.network = network
        self.softmax = nn.Linear(network.top_width, classes + 1)
        nn.init.normal_(self.softmax.weight, std=0.01)
        nn.init.zeros_(self.softmax.bias)

    def heads(self) -> Arrays:
        """What was learned on top of the network."""
        return Linear.of_layer(self.softmax).arrays("classifier")


class WindowClassifier(SoftmaxModel):
    network: RegionNetwork

    def loss(self, crops: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = self.softmax(self.network.top(self.network.pool5(crops)))
        return nn.functional.cross_entropy(logits.float(), targets)
