"""Training, in the paper's order. Each function here is one stage, and each numbered script calls one of them."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.detector import Detector
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.roi_features import RoiFeatures
from classic_rcnn.model.tiling import in_batches
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.progress import track
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.training import calibration, finetuning, localising, regression, svm_examples
from classic_rcnn.training.end_to_end import JointTask
from classic_rcnn.training.folds import folds_of
from classic_rcnn.training.mining import Miner
from classic_rcnn.training.projection import fit_projection
from classic_rcnn.training.state import Training
from classic_rcnn.training.windows import WindowTask

MEAN_NORM = 20  #: of a layer's rows, once scaled. The paper's C and lambda have their meaning only at this scale.
_NORM_SAMPLE = 200  # the mean is taken over so many views, and so many boxes in each
_PCA_CELLS = 40_000
#: What a network learns from, which depends on how it describes a box.
_TASKS: dict[type, type[finetuning.Task]] = {WarpedFeatures: WindowTask, RoiFeatures: JointTask}

Stage = Callable[[Training], Arrays]
STAGES: dict[str, Stage] = {}


def train(training: Training) -> Detector:
    """Every stage. One that the recipe's parts do not need does nothing."""
    propose(training)
    fine_tune(training)
    reduce_channels(training)
    tune_localiser(training)
    extract_features(training)
    fit_svms(training)
    fit_regressors(training)
    calibrate(training)
    return Detector(
        classes=list(training.data.classes),
        recipe=training.recipe,
        model=training.bare_model,
        weights=training.weights,
        min_score=training.min_score,
        trained_on=[sample.digest[:16] for sample in training.data],
    )


def _stage(name: str) -> Callable[[Stage], Stage]:
    """Run a stage once, by way of any cache, and give the model what it learned."""

    def decorate(compute: Stage) -> Stage:
        @wraps(compute)
        def run(training: Training) -> Arrays:
            if name in training.recipe.stages and name not in training.results:
                training.learn(name, training.remember(name, lambda: compute(training)))
            return training.results.get(name, {})

        STAGES[name] = run
        return run

    return decorate


@_stage("proposals")
def propose(training: Training) -> Arrays:
    """Search every image for boxes that may hold objects (section 2.1)."""
    counts = training.map(lambda number: len(training.proposals(number)), range(len(training.views)), "proposals")
    return {"counts": np.array(counts)}


@_stage("finetuning")
def fine_tune(training: Training) -> Arrays:
    """Teach the pretrained network the data's classes, by stochastic gradient descent (section 2.3)."""
    model, new_layers = training.pretrained
    task = _TASKS[type(model.features)](model, training)
    return finetuning.descend(task, new_layers, training)


@_stage("maps")
def reduce_channels(training: Training) -> Arrays:
    """In place of fine-tuning: pass each view through the frozen backbone, and fit PCA to a sample of the cells."""
    backbone, views = training.model.backbone, training.views
    cells, scenes, count = [], [], -(-_PCA_CELLS // len(views))
    batches = in_batches(backbone, map(InputImage.of_view, views), backbone.prepare, training.device, training.jobs)
    for view, feature_map in zip(track(views, len(views), "maps"), (m for maps in batches for m in maps), strict=True):
        rng = np.random.default_rng([training.recipe.seed, int(view.sample.digest, 16), *view.view.window])
        every = feature_map.cells.flatten(0, 1).cpu().numpy()
        cells.append(every[rng.permutation(len(every))[:count]])
        scenes.append(feature_map.scene.cpu().numpy())
    return fit_projection(np.vstack(cells), np.vstack(scenes), training.recipe.pooling.channels)


@_stage("localiser")
def tune_localiser(training: Training) -> Arrays:
    """In place of the search and the regressors: teach the pretrained localiser where this data's objects end."""
    return localising.tune(training)


@_stage("features")
def extract_features(training: Training) -> Arrays:
    """Describe every box (section 2.1), and find the one factor that scales pool5, and the one for the SVMs' layer."""
    training.store_features(training.views)

    def some(number: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = training.sample(len(boxes), _NORM_SAMPLE, number)
        return rows, rows

    norms = []
    for examples in training.examples(some, training.sample(len(training.views), _NORM_SAMPLE).tolist(), dense=False):
        layers = (examples.features, training.model.features.dense(examples.features))
        norms.append([rows.norm(dim=1).cpu().numpy() for rows in layers])
    return {"scales": MEAN_NORM / np.maximum(np.hstack(norms).mean(axis=1, dtype=np.float64), 1e-12)}


@_stage("svms")
def fit_svms(training: Training) -> Arrays:
    """One SVM for each class, with hard-negative mining (section 2.3). Calibration needs them without each fold too."""
    recipe, scale = training.recipe, float(training.results["features"]["scales"][1])
    miner = Miner(*svm_examples.positives(training), scale, recipe.svm, training.own.classifier)
    miner.start(svm_examples.random_negatives(training))
    for _ in range(resolved(recipe.svm.passes)):
        if miner.mine(svm_examples.negatives(training)) == 0:
            break
    result = miner.classifiers(recipe.seed, training.jobs).arrays("classifier")
    for fold, classifiers in enumerate(miner.without_folds(*folds_of(training), recipe.seed)):
        result |= classifiers.arrays(f"fold{fold}")
    return result | {"hardest": miner.hardest_negatives(8), "mining": np.array(miner.history)}


@_stage("regression")
def fit_regressors(training: Training) -> Arrays:
    """Ridge regression from pool5 to the offsets that move a box onto its object (appendix C)."""
    pairs = regression.find_pairs(training)
    return regression.fit_each_class(pairs, training, float(training.results["features"]["scales"][0]))


@_stage("calibration")
def calibrate(training: Training) -> Arrays:
    """Beyond the paper: turn margins into scores, and choose a threshold, on images that the SVMs left out."""
    sharing, least_iou = {}, training.recipe.nms.between_classes
    if least_iou < 1:
        training.model.load_heads(sharing := {"sharing": calibration.shared_boxes(training.data, least_iou)})
    if training.earlier is not None:  # no images are left that the model has not seen
        return training.earlier.results["calibration"] | sharing
    return calibration.calibrated(training) | sharing
