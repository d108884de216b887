"""Choosing the device and the arithmetic: fixed rules on the hardware, never a timing."""

import re

import torch

from classic_rcnn.errors import RcnnError
from classic_rcnn.ops import int8
from classic_rcnn.progress import say
from classic_rcnn.recipe.settings import OWN, Features, Precision

FLOAT_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str = "auto") -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise RcnnError(f"unknown device {name!r}; choose from auto, cpu, cuda")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise RcnnError("the device is set to cuda, but torch finds no CUDA card")
    if _has_kernels_for_card():
        return torch.device("cuda")
    fault = (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}, whose compute capability "
        "is {}.{}; to use that card, install a torch that is built for it".format(*torch.cuda.get_device_capability())
    )
    if name == "cuda":
        raise RcnnError(fault)
    say(f"Using the CPU: {fault}.")
    return torch.device("cpu")


def _has_kernels_for_card() -> bool:
    """Machine code (``sm_80``) runs on later cards of its generation, and PTX (``compute_80``) on all later cards."""
    card = torch.cuda.get_device_capability()
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # a build for AMD's cards lists other names
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    )


def runs_well(precision: Precision, device: torch.device) -> bool:
    """Whether the device has instructions for this arithmetic. Emulated, bf16 is ten times slower than fp32."""
    if precision == "fp32":
        return True
    if device.type == "cuda":
        return precision == "fp16" or (precision == "bf16" and torch.cuda.get_device_capability() >= (8, 0))
    flags = torch.cpu.get_capabilities()
    if precision == "int8":
        return bool(flags.get("avx2")) and int8.is_available()
    return precision == "bf16" and bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


def best_float(device: torch.device) -> Precision:
    halves: tuple[Precision, ...] = ("bf16", "fp16")
    return next((half for half in halves if runs_well(half, device)), "fp32")


def training_precision(precision: Precision, device: torch.device) -> Precision:
    """Fine-tuning follows ``features.precision``, but nothing learns in int8."""
    return best_float(device) if precision == "int8" else precision


def auto_takes_int8(features: Features) -> bool:
    """Only for AlexNet is int8 known to cost under half a point of mAP."""
    return features.backbone == "alexnet" and features.method != "pool"


def resolve_precision(asked: Precision, features: Features, device: torch.device) -> Precision:
    """What ``features.precision`` means here."""
    if asked == "int8" and not runs_well(asked, device):
        raise RcnnError(
            "features.precision=int8 needs the cpu device, an x86 processor with AVX2, and a torch with oneDNN"
        )
    if asked != "auto":
        return asked
    if features.backbone == OWN:  # nothing says that it can do with fewer bits
        return "fp32"
    return "int8" if auto_takes_int8(features) and runs_well("int8", device) else best_float(device)


def byte_levels(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Round ``(N, D)`` rows to ``low + step * level``, with uint8 levels. Each row has its own ``low`` and ``step``."""
    low = rows.amin(dim=1, keepdim=True).clamp_(max=0)
    step = ((rows.amax(dim=1, keepdim=True).clamp_(min=0) - low) / 255).clamp_(min=1e-30)
    return (rows - low).div_(step).round_().to(torch.uint8), low, step
