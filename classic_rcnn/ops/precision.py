"""Choosing the device and the arithmetic: fixed rules on the hardware, never a timing."""

import torch

from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.settings import Features, Precision

FLOAT_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str = "auto") -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise RcnnError(f"unknown device {name!r}; choose from auto, cpu, cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise RcnnError("the device is set to cuda, but torch finds no CUDA card")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def runs_well(precision: Precision, device: torch.device) -> bool:
    """Whether the device has instructions for this arithmetic. Emulated, bf16 is ten times slower than fp32."""
    if precision == "fp32":
        return True
    if device.type == "cuda":
        return precision == "fp16" or (precision == "bf16" and torch.cuda.get_device_capability() >= (8, 0))
    flags = torch.cpu.get_capabilities()
    if precision == "int8":
        return bool(flags.get("avx2")) and torch.backends.mkldnn.is_available()
    return precision == "bf16" and bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


def best_float(device: torch.device) -> Precision:
    halves: tuple[Precision, ...] = ("bf16", "fp16")
    return next((half for half in halves if runs_well(half, device)), "fp32")


def auto_takes_int8(features: Features) -> bool:
    """Only for AlexNet is int8 known to cost under half a point of mAP."""
    return features.backbone == "alexnet" and features.method != "pool"


def resolve_precision(asked: Precision, features: Features, device: torch.device) -> Precision:
    """What ``features.precision`` means here."""
    if asked == "int8" and not runs_well(asked, device):
        raise RcnnError("features.precision=int8 needs the cpu device, and an x86 processor with AVX2")
    if asked != "auto":
        return asked
    return "int8" if auto_takes_int8(features) and runs_well("int8", device) else best_float(device)
