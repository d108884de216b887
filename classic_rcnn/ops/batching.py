"""Cutting work into batches that suit the device."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.threads import Result, stream


class BatchSize:
    """A number of items to work on at once. It halves, for good, whenever the card's memory runs short."""

    def __init__(self, count: int, least: int = 1) -> None:
        self.count, self.least = count, least

    def retrying(self, work: Callable[[], Result]) -> Result:
        """Do some work that reads ``count``, and do it again with fewer items until it fits."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.count <= self.least:
                    raise
                self.count = max(self.count // 2, self.least)
            torch.cuda.empty_cache()

    def map(self, function: Callable[[Any], Result], items: Any, device: torch.device) -> list[Result]:
        """Call ``function`` on slices of ``items``. A CPU's threads share them out; a card takes them in turn."""

        def work() -> list[Result]:
            batches = [items[start : start + self.count] for start in range(0, len(items), self.count)]
            if device.type == "cpu":
                return list(stream(function, batches, torch.get_num_threads()))
            return list(map(function, batches))

        return self.retrying(work)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array as a tensor on the device. The host does not wait for the card's earlier work to end."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """As ``torch.cat``, but a lone part is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def by_shape(function: Callable[[Tensor], Iterable[Result]], tensors: Sequence[Tensor]) -> list[Result]:
    """One result for each tensor. Those of one shape go through ``function`` together, stacked."""
    results: dict[int, Result] = {}
    for shape in dict.fromkeys(tensor.shape for tensor in tensors):
        alike = [number for number, tensor in enumerate(tensors) if tensor.shape == shape]
        results.update(zip(alike, function(joined([tensors[number][None] for number in alike])), strict=True))
    return [results[number] for number in range(len(tensors))]


def free_memory() -> float:
    """The bytes that this process may still take on the card, within any share that torch is held to."""
    free, total = torch.cuda.mem_get_info()
    allowed, used = total * torch.cuda.get_per_process_memory_fraction(), torch.cuda.memory_allocated()
    return min(free + torch.cuda.memory_reserved(), allowed) - used
