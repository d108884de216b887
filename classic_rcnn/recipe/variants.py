"""Variants of a recipe, which an ablation sets side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: Mapping[str, Any]
    published: float | None = None  #: the paper's mAP, as a fraction
    published_gain: float | None = None  #: over the study's baseline


@dataclass(frozen=True)
class Study:
    name: str
    variants: Sequence[Variant]
    baseline: int  #: the variant that the others are measured against
    question: str = ""
    finding: str = ""  #: the paper's

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for variant in self.variants for key in variant.overrides))
