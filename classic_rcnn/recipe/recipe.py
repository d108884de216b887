"""A recipe: every setting of a detector, as one frozen tree that reads and writes TOML."""

import difflib
import json
import reprlib
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from classic_rcnn.data.formats.parsing import read_text
from classic_rcnn.data.limits import MAX_YAML_BYTES
from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import say
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.recipe.settings import (
    OWN,
    Count,
    Features,
    Finetune,
    Localising,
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
    #: Whether a run that held images out by itself goes on to learn from them, once it has been scored on them.
    learn_held_out: bool = False
    proposals: Proposals = Proposals()
    warp: Warp = Warp()
    pooling: Pooling = Pooling()
    localiser: Localising = Localising()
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
        if method != "roi" and self.has_rpn:
            raise RcnnError("proposals.engine=rpn needs features.method=roi, as in faster-rcnn")
        if method != "pool" and self.proposals.engine == "localiser":
            raise RcnnError("proposals.engine=localiser needs features.method=pool, as in modern")
        if method == "warp" and self.refinement == "head":
            raise RcnnError("refinement=head needs features.method=roi, as in faster-rcnn, or pool, as in modern")
        if method == "roi" and (self.finetune.iterations == 0 or self.features.layer != "fc7"):
            raise RcnnError("features.method=roi needs finetune.iterations over 0, and features.layer=fc7")
        if self.features.backbone == OWN and self.features.precision == "int8":
            raise RcnnError("a backbone of your own cannot run with features.precision=int8")
        if self.rpn.negative_iou > self.rpn.positive_iou:
            raise RcnnError(f"rpn.negative_iou must not be over rpn.positive_iou ({self.rpn.positive_iou})")
        if method == "roi" and self.roi.background_iou >= self.finetune.positive_iou:
            raise RcnnError(f"roi.background_iou must be under finetune.positive_iou ({self.finetune.positive_iou})")

    def __repr__(self) -> str:
        """As the call that makes it from the nearest preset."""
        own = self.flat()
        presets = {name: Recipe().override(settings).flat() for name, settings in PRESETS.items()}
        changes = {name: {key: own[key] for key in own if own[key] != flat[key]} for name, flat in presets.items()}
        name = min(changes, key=lambda name: len(changes[name]))
        return f"Recipe.preset({name!r}{f', {reprlib.repr(changes[name])}' * bool(changes[name])})"

    @property
    def has_rpn(self) -> bool:
        """Whether the network proposes its own boxes, in place of selective search."""
        return self.proposals.engine == "rpn"

    @property
    def has_localiser(self) -> bool:
        """Whether a localiser proposes the boxes, or refines them."""
        return self.features.method == "pool" and (self.proposals.engine == "localiser" or self.refinement == "head")

    @property
    def stages(self) -> list[str]:
        """The stages of training that this recipe's parts need, in order."""
        has_svms, has_ridge = self.classifier == "svm", self.refinement == "ridge"
        needed = {
            "proposals": self.proposals.engine not in ("rpn", "localiser"),
            "finetuning": self.finetune.iterations != 0,
            "maps": self.features.method == "pool",
            "localiser": self.has_localiser,
            "features": has_svms or has_ridge,
            "svms": has_svms,
            "regression": has_ridge,
            "calibration": has_svms,
        }
        return [stage for stage, is_needed in needed.items() if is_needed]

    def reads(self, key: str) -> bool:
        """Whether any of this recipe's parts reads a setting, or a group of settings such as ``rpn``."""
        method, engine, stages = self.features.method, self.proposals.engine, self.stages
        read = {
            "proposals.mode": engine not in ("rpn", "localiser", OWN),
            "proposals.size": engine not in ("rpn", "localiser", OWN),
            "proposals.min_size": engine not in ("localiser", OWN),
            "warp": method == "warp",
            "pooling": method == "pool",
            "localiser": self.has_localiser,
            "roi": method == "roi",
            "rpn": self.has_rpn,
            "finetune": "finetuning" in stages,
            "finetune.iterations": True,
            "svm": "svms" in stages,
            "svm.per_object": "svms" in stages and self.svm.positive_iou < 1,
            "regression": "regression" in stages,
            "regression.rescore": "regression" in stages or (self.has_localiser and self.refinement == "head"),
        }
        return read.get(key, read.get(key.partition(".")[0], True))

    def say_unread(self, changed: Iterable[str]) -> None:
        """Give notice of any of these changed settings that can have no effect."""
        if unread := [key for key in changed if not self.reads(key)]:
            say(f"No part of this recipe reads {' or '.join(unread)}, so the change has no effect.")

    @classmethod
    def preset(cls, name: str = "paper", overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """A named preset, with ``overrides`` such as ``{"svm.negative_iou": 0.4}``."""
        if name not in PRESETS:
            raise RcnnError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
        recipe = cls().override({**PRESETS[name], **flatten(overrides or {})})
        before = cls().override(PRESETS[name]).flat()
        recipe.say_unread(key for key, value in recipe.flat().items() if value != before[key])
        return recipe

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

    def to_toml(self, only_read: bool = False) -> str:
        """Every setting, or only those that this recipe's parts read."""
        lines, table = [], ""
        for key, value in self.flat().items():
            group, _, name = key.rpartition(".")
            if self.reads(key) or not only_read:
                if group != table:
                    lines.append(f"\n[{(table := group)}]")
                lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"


def as_recipe(recipe: Recipe | str) -> Recipe:
    """A recipe as it is, or the preset of this name."""
    if not isinstance(recipe, Recipe | str):
        raise RcnnError(f"recipe must be a Recipe, or one of {', '.join(PRESETS)}; got {type(recipe).__name__}")
    return Recipe.preset(recipe) if isinstance(recipe, str) else recipe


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
