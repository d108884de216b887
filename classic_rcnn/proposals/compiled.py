"""How the native engine's loops are compiled.

They leave allocation to their callers, because NumPy's constructors are slow to compile.
"""

from typing import Any

from classic_rcnn.ops.kernels import compiled

# Sums may be reordered and division is unchecked, which lets loops use vector instructions.
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "nnan", "nsz"}}

kernel = compiled(**_ARITHMETIC)
#: For a small step, which is compiled into each kernel that calls it.
inlined = compiled(forceinline=True, **_ARITHMETIC)
