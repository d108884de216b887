"""Each stage's settings, typed and range-checked. The defaults are the paper's; docs/settings.md explains them."""

from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from classic_rcnn.errors import RcnnError

Auto = Literal["auto"]  #: left open: training derives the value from the data or the hardware
OWN = "own"  #: as an engine, backbone or solver: a researcher's own, which Python hands to ``train``
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]

WarpMode = Literal["anisotropic", "square-context", "square-pad"]
WarpFill = Literal["network-mean", "box-mean"]
Layer = Literal["pool5", "fc6", "fc7"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]


Number = TypeVar("Number", int, float)


def resolved(value: Number | Auto) -> Number:
    """A setting that may be ``auto``, where training must have derived it already."""
    if isinstance(value, str):
        raise RcnnError("this recipe has settings at auto, which are derived from labelled training images")
    return value


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every group of settings."""


class Proposals(Settings, frozen=True):
    engine: Literal["opencv", "native", "rpn", "localiser", "own"] = "opencv"
    mode: Literal["single", "fast", "quality"] = "fast"
    limit: Count | Auto = 0  #: boxes kept an image; 0 keeps all
    min_size: Count | Auto = 20  #: least side of a box, in pixels of the searched image
    size: Annotated[int, Meta(ge=32)] = 500  #: larger images are searched at size x size pixels in all


class Warp(Settings, frozen=True):
    mode: WarpMode = "anisotropic"
    size: Annotated[int, Meta(ge=16, le=1024)] = 227
    context: Count = 16  #: p, in output pixels
    fill: WarpFill = "network-mean"


class Pooling(Settings, frozen=True):
    size: Annotated[int, Meta(ge=64, le=2048)] | Auto = 518  #: the longer side of a view, as the backbone sees it
    zoom: Annotated[float, Meta(ge=0, le=8)] | Auto = 0.0  #: at which tiles are cut; 0 for none
    overlap: Annotated[float, Meta(gt=0, le=0.75)] | Auto = 0.25  #: of neighbouring tiles, as a share of their side
    grid: Annotated[int, Meta(ge=1, le=16)] = 5
    context: Fraction = 0.17  #: the margin on each side, as a share of the box
    channels: Size = 256  #: that PCA keeps
    likeness: NonNegative | Auto = 1.5  #: the weight of a box's outline, against 1 for its appearance
    #: The longer side of the images that ``zoom`` is meant for. Others are also tiled as if resized to it. 0 for any.
    image_side: Count | Auto = 0


class Localising(Settings, frozen=True):
    iterations: Count | Auto = 1000
    batch: Size = 4  #: views
    rate: Positive = 0.002
    weights: str = ""  #: a file to start from, in place of the pretrained localiser in the package


class Roi(Settings, frozen=True):
    size: Annotated[int, Meta(ge=32, le=2400)] | Auto = 600  #: an image's shorter side; the longer is 5/3 of it at most
    pooling: Literal["max", "align"] = "max"
    images: Size = 2  #: a batch
    background_iou: Fraction = 0.1  #: a box that overlaps no object so much is not trained on
    # These three make up for a short schedule. The papers use none of them.
    head_rate: Positive | Auto = 1.0  #: of the layers that start new, in multiples of ``finetune.rate``
    warm_up: Count | Auto = 0  #: iterations over which the rate climbs
    max_gradient: NonNegative | Auto = 0.0  #: a longer gradient is cut to this length; 0 for no limit


class Rpn(Settings, frozen=True):
    smallest_anchor: Size | Auto = 128  #: a side, in the pixels of the network's input
    largest_anchor: Size | Auto = 512
    positive_iou: Annotated[float, Meta(gt=0, le=1)] = 0.7
    negative_iou: Annotated[float, Meta(gt=0, le=1)] = 0.3
    batch: Annotated[int, Meta(ge=2)] = 256  #: anchors an image
    nms_iou: Fraction = 0.7
    train_limit: Size = 2000  #: proposals an image in training; ``proposals.limit`` is for detection
    rate: Positive | Auto = 1.0  #: in multiples of ``finetune.rate``


class Features(Settings, frozen=True):
    #: A pass of the network for each box; one of a frozen network for the image; or one of a network that learns.
    method: Literal["warp", "pool", "roi"] = "warp"
    backbone: str = "alexnet"
    weights: str = ""  #: a file to use in place of the backbone's published weights
    layer: Layer = "fc7"
    precision: Precision = "auto"


class Finetune(Settings, frozen=True):
    iterations: Count | Auto = 70_000  #: 0 skips the stage
    positive_iou: Annotated[float, Meta(gt=0, le=1)] = 0.5
    foreground: Size = 32  #: windows a batch
    background: Size = 96
    rate: Positive | Auto = 0.001
    step: Size | Auto = 20_000  #: the rate falls tenfold after every so many iterations
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    weight_decay: NonNegative = 0.0005


class Svm(Settings, frozen=True):
    solver: Literal["liblinear", "joint", "own"] = "liblinear"
    positive_iou: Annotated[float, Meta(gt=0, le=1)] = 1.0  #: proposals are positives from here up; 1 for none
    per_object: Size = 6  #: such proposals, at most
    negative_iou: Fraction = 0.3
    c: Positive = 0.001
    positive_weight: Positive = 2.0
    per_image: Count = 0  #: hard negatives that a pass takes from an image, hardest first; 0 for all
    passes: Size | Auto = 1  #: over the images; mining stops sooner when a pass adds nothing
    memory_gb: Positive = 2.0  #: for hard negatives; past it the easiest are dropped


class Regression(Settings, frozen=True):
    min_iou: Annotated[float, Meta(ge=0, lt=1)] = 0.6
    penalty: Positive | Auto = 1000.0  #: lambda
    shared: bool = False  #: fit one regressor to all classes, and each class's own to what that leaves
    rescore: bool = False  #: describe the moved boxes anew, average the two scores, and move them again
    per_object: Count | Auto = 0  #: pairs at most; 0 for all
    max_pairs: Size = 40_000  #: a regressor; more are sampled down, which bounds memory


class Nms(Settings, frozen=True):
    iou: Fraction | Auto = 0.3
    max_candidates: Size | Auto = 100  #: a class and image, before NMS
    min_margin: Annotated[float, Meta(ge=-1e12, le=1e12)] | Literal["none"] | Auto = "none"  #: of a candidate
    vote_iou: Fraction | Auto = 1.0  #: a survivor moves to the mean of the boxes that overlap it so much; 1 for none
    #: Over this IoU two boxes are of one object, unless the labels show that their classes share boxes; 1 for never.
    between_classes: Fraction = 1.0
