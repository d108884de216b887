"""How the native engine's loops are compiled.

Numba notices edits only to a cached function's own file, so kernels never call those of another module. They
also leave allocation to their callers, because NumPy's constructors are slow to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered and division is unchecked, which lets loops use vector instructions.
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "nnan", "nsz"}}


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    return cast(Function, numba.njit(nogil=True, cache=True, **_ARITHMETIC)(function))


def inlined(function: Function) -> Function:
    """Compile a small step into each kernel that calls it."""
    return cast(Function, numba.njit(forceinline=True, **_ARITHMETIC)(function))
