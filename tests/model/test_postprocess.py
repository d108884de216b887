import numpy as np
import pytest
import torch

from classic_rcnn.boxes import as_boxes
from classic_rcnn.model.heads import BoxRegressor, Linear, OneAgainstRest, Softmax
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.parts import Backbone, Classifier, Features, Proposer, Refiner, RegionFeatures
from classic_rcnn.model.postprocess import Prediction, one_class_an_object
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.recipe.settings import Nms


class GivenRows(RegionFeatures):
    """The classifier reads the given rows. The refiner reads one-hot rows, so that each box has its own weights."""

    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, images, maps, boxes):
        return Features(self.rows, torch.eye(len(self.rows)))


def detect(boxes, margins, offsets=None, **settings):
    """The detections in an image of 100 x 100, where each box has its row of ``margins`` and of ``offsets``."""
    margins = torch.tensor(margins).float()
    classes = margins.shape[1]
    classifier, refiner = OneAgainstRest(classes), Refiner() if offsets is None else BoxRegressor()
    classifier.margins = torch.nn.Identity()
    if offsets is not None:
        refiner.regressors = Linear(torch.tensor(offsets).float().T.repeat(classes, 1), torch.zeros(4 * classes))
    model = RCNN(Backbone(), Proposer(), GivenRows(margins), classifier, refiner, network=None, nms=Nms(**settings))
    return model([InputImage.of(np.zeros((100, 100, 3), np.uint8), as_boxes(boxes))]).with_margins()


def test_nms_follows_regression():
    """NMS before regression would keep both boxes, which are apart until the second is moved onto the first."""
    boxes, margins = [[0, 0, 10, 10], [10, 0, 20, 10]], [[2], [1]]
    assert len(detect(boxes, margins)) == 2
    assert detect(boxes, margins, [[0, 0, 0, 0], [-1, 0, 0, 0]]).scores.tolist() == [2]


def test_nms_stays_within_a_class_and_negative_margins_are_kept():
    """One box may hold two classes, and a cut at a margin of zero would cost recall."""
    found = detect([[0, 0, 10, 10]], [[-3, -5]])
    assert (found.labels.tolist(), found.scores.tolist()) == ([0, 1], [-3, -5])


def test_boxes_are_clipped_and_those_moved_out_of_the_image_go():
    found = detect([[80, 0, 100, 10], [80, 50, 100, 60]], [[2], [1]], [[0.5, 0, 0, 0], [3, 0, 0, 0]])
    assert found.boxes.tolist() == [[90, 0, 100, 10]]


def test_the_cap_acts_before_nms_and_an_untrained_class_finds_nothing():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 11], [50, 50, 60, 60]]
    assert detect(boxes, [[3, -np.inf], [2, -np.inf], [1, -np.inf]], max_candidates=2).scores.tolist() == [3]


def test_scores_keep_the_margins_order_however_far_out():
    classifier = Classifier(1)
    classifier.load({"calibration": np.array([[25.0, 3]])})
    scores = classifier.scores(torch.linspace(-30, 30, 601).double(), torch.zeros(601, dtype=torch.int64)).numpy()
    assert (np.diff(scores) > 0).all()
    assert 0 < scores[0] < scores[-1] < 1


def test_softmax_scores_are_its_probabilities():
    softmax, rows = Softmax(2), torch.tensor([[0.5, 0.3, 0.2]]).log()
    softmax.load(Linear(torch.eye(3), torch.zeros(3)).arrays("classifier"))
    margins = softmax(Features(rows, rows))
    assert softmax.scores(margins[0], torch.arange(2)).tolist() == pytest.approx([0.3, 0.2])


def test_a_second_guess_at_an_object_is_lowered_unless_the_classes_share_boxes():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [0, 1, 10, 10], [0, 0, 10, 20], [0, 0, 10, 10]])
    margins, labels, images = (
        torch.tensor([3.0, 2, 1, 1, 1]),
        torch.tensor([0, 1, 2, 1, 1]),
        torch.tensor([0] * 4 + [1]),
    )
    sharing = torch.tensor([[1, 0, 1], [0, 1, 1], [1, 1, 1]], dtype=torch.bool)
    found = Prediction(boxes, margins, margins, labels, images, images)
    assert one_class_an_object(found, sharing, 0.7).tolist() == [3, -3, 1, 1, 1]
    assert one_class_an_object(found[images > 1], sharing, 0.7).tolist() == []


def test_second_guesses_found_in_bands_are_those_found_all_at_once(monkeypatch):
    rng = np.random.default_rng(0)
    corners, scores = rng.uniform(0, 150, (600, 2)), torch.tensor(rng.random(600))
    boxes = torch.tensor(np.hstack([corners, corners + rng.uniform(10, 60, (600, 2))]))
    found = Prediction(boxes, scores, scores, torch.tensor(rng.integers(3, size=600)), torch.zeros(600), scores)
    expected = one_class_an_object(found, torch.eye(3, dtype=torch.bool), 0.5)
    monkeypatch.setattr("classic_rcnn.model.postprocess._BOXES_AT_ONCE", 40)
    assert (expected < 0).sum() > 50
    assert torch.equal(one_class_an_object(found, torch.eye(3, dtype=torch.bool), 0.5), expected)
