"""A recipe: every setting of a detector, as one frozen tree that reads and writes TOML."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from classic_rcnn.data.formats.parsing import read_text
from classic_rcnn.data.limits import MAX_YAML_BYTES
from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.recipe.settings import (
    Count,
    Features,
    Finetune,
    Nms,
    Pooling,
    Proposals,
    Regression,
    Roi,
    Rpn,
    Settings,
    Svm,
    Warp,
)


class Recipe(Settings, frozen=True):
    """``Recipe()`` is the paper's. Start from :meth:`preset`, and change settings by their dotted keys."""

    seed: Count = 0
    classifier: Literal["svm", "softmax"] = "svm"
    refinement: Literal["none", "ridge", "canny", "head"] = "ridge"
    proposals: Proposals = Proposals()
    warp: Warp = Warp()
    pooling: Pooling = Pooling()
    roi: Roi = Roi()
    rpn: Rpn = Rpn()
    features: Features = Features()
    finetune: Finetune = Finetune()
    svm: Svm = Svm()
    regression: Regression = Regression()
    nms: Nms = Nms()

    def __post_init__(self) -> None:
        if 2 * self.warp.context >= self.warp.size:
            raise RcnnError(f"warp.context ({self.warp.context}) must be under half of warp.size")
        if self.classifier == "softmax" and (self.finetune.iterations == 0 or self.features.layer != "fc7"):
            raise RcnnError("classifier=softmax needs finetune.iterations over 0, and features.layer=fc7")
        if self.svm.negative_iou > self.svm.positive_iou:
            raise RcnnError(f"svm.negative_iou must not be over svm.positive_iou ({self.svm.positive_iou})")
        method = self.features.method
        if self.regression.rescore and method != "pool":
            raise RcnnError("regression.rescore needs features.method=pool")
        if method == "pool" and (
            self.finetune.iterations or self.features.layer != "pool5" or self.features.precision == "int8"
        ):
            raise RcnnError(
                "features.method=pool reads a frozen backbone's map, so it needs finetune.iterations=0, "
                "features.layer=pool5, and a features.precision other than int8"
            )
        if method != "roi" and (self.has_rpn or self.refinement == "head"):
            raise RcnnError("proposals.engine=rpn and refinement=head need features.method=roi, as in faster-rcnn")
        if method == "roi" and (self.finetune.iterations == 0 or self.features.layer != "fc7"):
            raise RcnnError("features.method=roi needs finetune.iterations over 0, and features.layer=fc7")
        if self.rpn.negative_iou > self.rpn.positive_iou:
            raise RcnnError(f"rpn.negative_iou must not be over rpn.positive_iou ({self.rpn.positive_iou})")
        if method == "roi" and self.roi.background_iou >= self.finetune.positive_iou:
            raise RcnnError(f"roi.background_iou must be under finetune.positive_iou ({self.finetune.positive_iou})")

    @property
    def has_rpn(self) -> bool:
        """Whether the network proposes its own boxes, in place of selective search."""
        return self.proposals.engine == "rpn"

    @classmethod
    def preset(cls, name: str = "paper", overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """A named preset, with ``overrides`` such as ``{"svm.negative_iou": 0.4}``."""
        if name not in PRESETS:
            raise RcnnError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
        return cls().override({**PRESETS[name], **flatten(overrides or {})})

    def override(self, overrides: Mapping[str, Any]) -> "Recipe":
        """A copy with some settings changed. Keys are dotted or nested; numbers may be given as text."""
        tree = msgspec.to_builtins(self)
        for key, value in flatten(overrides).items():
            group, _, name = key.rpartition(".")
            (tree[group] if group else tree)[name] = checked(key, value)
        try:
            return msgspec.convert(tree, Recipe)
        except msgspec.ValidationError as error:
            raise RcnnError(str(error)) from None

    def flat(self) -> dict[str, Any]:
        """Every setting, by its dotted key."""
        return flatten(msgspec.to_builtins(self))

    def changes(self) -> dict[str, Any]:
        """The settings that differ from the paper's."""
        papers = Recipe().flat()
        return {key: value for key, value in self.flat().items() if value != papers[key]}

    def to_toml(self) -> str:
        return "\n".join(_toml_lines(msgspec.to_builtins(self))) + "\n"


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a TOML file, by their dotted keys, each checked."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        settings = flatten(tomllib.loads(text))
        return {key: checked(key, value) for key, value in settings.items()}
    except (ValueError, RecursionError) as error:
        raise RcnnError(f"{path}: {error}") from None


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Turn nested tables into dotted keys."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[key] = value
    return flat


def checked(key: str, value: Any) -> Any:
    """The value as this setting holds it; an error for an unknown key, or a value that it cannot take."""
    if key not in (known := Recipe().flat()):
        raise RcnnError(f"unknown setting {key!r}; {_suggestion(key, list(known))}")
    kind: Any = Recipe
    for name in key.split("."):
        kind = get_type_hints(kind, include_extras=True)[name]
    if isinstance(value, PathLike):
        value = fspath(value)
    elif hasattr(value, "tolist"):  # NumPy's numbers
        value = value.tolist()
    try:
        return msgspec.to_builtins(msgspec.convert(value, kind, strict=False))
    except msgspec.ValidationError as error:
        cause = f"choose from {', '.join(get_args(kind))}" if get_origin(kind) is Literal else error
        raise RcnnError(f"{key} cannot be {value!r}: {cause}") from None


def _suggestion(key: str, known: list[str]) -> str:
    same_name = [other for other in known if other.endswith(f".{key}")]
    near = same_name or difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {' or '.join(near)}?" if near else "`rcnn recipe` lists them all"


def _toml_lines(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield f"\n[{key}]"
            yield from _toml_lines(value)
        else:
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
