"""Repeatable random numbers in torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random state as it was."""
    on_card = device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_card else []):
        torch.default_generator.manual_seed(seed)
        if on_card:
            torch.cuda.manual_seed(seed)
        yield
