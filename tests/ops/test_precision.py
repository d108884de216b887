import pytest
import torch

from classic_rcnn.ops import int8
from classic_rcnn.ops.precision import resolve_precision
from classic_rcnn.recipe.settings import Features

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("flags", "alexnet", "other"),
    [({"avx2": True}, "int8", "fp32"), ({"avx2": True, "avx512_bf16": True}, "int8", "bf16"), ({}, "fp32", "fp32")],
)
def test_auto_precision_follows_the_instructions(flags, alexnet, other, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    monkeypatch.setattr(int8, "is_available", lambda: True)
    chosen = [resolve_precision("auto", Features(backbone=name), CPU) for name in ("alexnet", "resnet18")]
    assert chosen == [alexnet, other]
