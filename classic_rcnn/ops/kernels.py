"""Compiling loops with Numba.

Numba notices edits only to a cached function's own file, so kernels never call those of another module.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, run without the GIL, and keep the result on disk if any folder can be written to."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(nogil=True, cache=True, **options)(function))
        except RuntimeError:  # the install and the home folder are both read-only
            return cast(Function, numba.njit(nogil=True, **options)(function))

    return decorate
