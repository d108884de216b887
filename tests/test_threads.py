import threading

import pytest
import torch

from classic_rcnn.threads import stream, torch_threads


@pytest.mark.parametrize("workers", [1, 3])
def test_results_come_in_order_from_single_threaded_workers_and_torch_is_left_as_it_was(workers):
    with torch_threads(2):
        results = list(stream(lambda item: (item, torch.get_num_threads()), range(20), workers))
        assert torch.get_num_threads() == 2
    assert results == [(item, 1) for item in range(20)]


def test_workers_run_only_a_little_ahead_and_stop_with_the_reader():
    started, before = [], threading.active_count()
    results = stream(started.append, range(1000), 2)
    next(results)
    results.close()
    assert len(started) <= 4
    assert threading.active_count() == before
