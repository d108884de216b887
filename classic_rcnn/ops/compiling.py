"""``torch.compile`` for the few functions that a card spends its time in, once a job is long enough to repay it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from classic_rcnn.progress import say

#: Compiling takes about as long as this many batches do without it.
LONG_JOB = 4000

_expected = 0


@contextmanager
def job_of(batches: int) -> Iterator[None]:
    """Say how many batches the block will take, so that a long job is compiled from its start."""
    global _expected
    before, cudnn = (_expected, torch.backends.cudnn.benchmark), torch.backends.cudnn
    _expected = batches
    cudnn.benchmark |= batches >= LONG_JOB  # cuDNN then times its algorithms for each shape, and keeps the fastest
    try:
        yield
    finally:
        _expected, cudnn.benchmark = before


class CompiledWhenLong:
    """A function on a card's tensors. It runs as written in a short job, and wherever compiling fails."""

    def __init__(self, function: Callable[..., Tensor], dynamic: bool | None = None) -> None:
        """``dynamic`` is as for ``torch.compile``: False compiles the fastest code for each shape that is met."""
        self.dynamic = dynamic
        self.function, self.calls, self.has_failed = function, 0, False
        self._compiled: Callable[..., Tensor] | None = None
        self._has_backward = False

    @property
    def is_compiled(self) -> bool:
        """Whether the next call will be."""
        return not self.has_failed and (self._compiled is not None or max(self.calls, _expected) >= LONG_JOB)

    def __call__(self, *arguments: Any) -> Tensor:
        self.calls += 1
        if self.is_compiled:
            try:
                return self._call_compiled(*arguments)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # no compiler, no Triton, a card that is too old: each has its own error
                self.has_failed = True
                say(f"torch.compile does not work here ({type(error).__name__}), so this goes on without it.")
        return self.function(*arguments)

    def _call_compiled(self, *arguments: Any) -> Tensor:
        self._compiled = self._compiled or torch.compile(self.function, dynamic=self.dynamic)
        result = self._compiled(*arguments)
        if result.requires_grad and not self._has_backward:
            # The backward pass is compiled on its first use, which must be here, where a failure is caught.
            learning = [value for value in arguments if isinstance(value, Tensor) and value.requires_grad]
            torch.autograd.grad(self._compiled(*arguments).sum(), learning)
            self._has_backward = True
        return result
