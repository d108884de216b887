"""A simulated CUDA card, so that the code for cards runs, with real values, on any machine.

Tensors that are sent to it stay on the CPU, but say that they are on the card. It refuses what a card refuses: mixed
devices, and NumPy's view of its memory. It counts the times that the host would wait for it, and it can run out of
memory. It says nothing about speed.
"""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda")
#: These give a value to the host, or a result whose shape depends on the values.
WAITING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique", "nms"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SimulatedCard(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []
        self.largest_tensor = float("inf")  #: in bytes

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(on_card, tensors))
        if name == "__get__" and there and func.__self__.__name__ in ("device", "is_cuda"):
            return CUDA if func.__self__.__name__ == "device" else True
        if name in ("to", "cpu", "pin_memory"):
            return self._move(func, args, kwargs)
        if there:
            self._check(name, tensors, args)
        if "device" in kwargs and kwargs["device"] is not None and name != "_parse_to":
            there = is_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if there else kwargs["device"]
        result = func(*args, **kwargs)
        return self._hold(result) if there and name not in MAY_MIX else result

    def _check(self, name, tensors, args):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the card to NumPy")
        indices = tree_leaves(args[1]) if name in ("__getitem__", "__setitem__") else []
        is_mask = any(isinstance(index, Tensor) and index.dtype == torch.bool for index in indices)
        if name in WAITING or is_mask or (name == "where" and len(args) == 1):
            self.waits.append(name)
        if name not in MAY_MIX and any(tensor.ndim and not on_card(tensor) for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")

    def _move(self, func, args, kwargs):
        tensor, *targets = args
        if func.__name__ == "pin_memory":
            return tensor
        device, dtype, *_ = (torch.device("cpu"), None) if func.__name__ == "cpu" else self._target(targets, kwargs)
        there = on_card(tensor) if device is None else is_cuda(device)
        if on_card(tensor) and not there:
            self.waits.append("download")
        layout = kwargs.get("memory_format", torch.preserve_format)
        moved = tensor.to(dtype or tensor.dtype, copy=there != on_card(tensor), memory_format=layout)
        return self._hold(moved) if there else moved

    @staticmethod
    def _target(targets, kwargs):
        if targets and isinstance(targets[0], Tensor):
            return CUDA if on_card(targets[0]) else targets[0].device, targets[0].dtype
        values = [*targets, *kwargs.values()]
        device = next((value for value in values if isinstance(value, str | torch.device)), None)
        return device, next((value for value in values if isinstance(value, torch.dtype)), None)

    def _hold(self, result):
        for tensor in tree_leaves(list(result) if isinstance(result, tuple) else result):
            if isinstance(tensor, Tensor) and not on_card(tensor):
                if tensor.untyped_storage().nbytes() > self.largest_tensor:
                    raise torch.OutOfMemoryError("CUDA out of memory")
                tensor.untyped_storage().is_on_card = True
        return result


def unobserved(function):
    """torch's own optimisers sort tensors by their true device."""

    def call(*args, **kwargs):
        with torch._C.DisableTorchFunction():
            return function(*args, **kwargs)

    return call


@pytest.fixture
def card(monkeypatch):
    import timm  # noqa: F401  These look at the real machine as they load.
    import torch._dynamo

    answers = {
        "is_available": True,
        "current_device": 0,
        "get_device_name": "Simulated card",
        "get_device_capability": (9, 0),
        "get_arch_list": ["sm_80", "sm_90"],
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (8e9, 8e9),
        "get_per_process_memory_fraction": 1.0,
        "memory_allocated": 0,
        "memory_reserved": 0,
    }
    for name in (*answers, "get_rng_state", "set_rng_state", "manual_seed", "empty_cache", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name, **__: answers.get(name))
    monkeypatch.setattr(torch.optim.SGD, "step", unobserved(torch.optim.SGD.step))
    monkeypatch.setattr(torch.optim.AdamW, "step", unobserved(torch.optim.AdamW.step))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", unobserved(torch.nn.utils.clip_grad_norm_))
    monkeypatch.setattr("classic_rcnn.model.warped_features.BATCH", {"cpu": 16, "cuda": 4})
    with SimulatedCard() as simulated:
        yield simulated
    from classic_rcnn.model.proposers import anchor_grid

    anchor_grid.cache_clear()
