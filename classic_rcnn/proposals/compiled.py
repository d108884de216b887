"""How the native engine's loops are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run without the GIL.

    Sums may be reordered and division is unchecked, which lets loops use vector instructions. Numba notices
    edits only to a kernel's own file, so kernels never call those of another module.
    """
    compile_ = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "nnan", "nsz"})
    return cast(Function, compile_(function))
