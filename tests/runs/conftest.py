import pytest

from classic_rcnn.training import finetuning
from classic_rcnn.training.sgd import Sgd


@pytest.fixture
def interrupt_second_step(monkeypatch):
    """Call it to press Ctrl-C at the second step of SGD. It returns a list that records each step begun."""

    def arm():
        steps, step = [], Sgd.step

        def interrupted(sgd, *batch):
            steps.append(len(sgd.losses))
            if len(steps) == 2:
                raise KeyboardInterrupt
            step(sgd, *batch)

        monkeypatch.setattr(Sgd, "step", interrupted)
        monkeypatch.setattr(finetuning, "CHECKPOINT_EVERY", 0)
        return steps

    return arm
