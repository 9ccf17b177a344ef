import json
import tracemalloc

import numpy as np
import pytest
from pydantic import ValidationError

from soup_hub.store.results import SPARSE, Metrics
from soup_hub.tasks.classification import CLASSIFICATION


@pytest.fixture
def metrics():
    return CLASSIFICATION.measure(np.eye(3)[[0, 0, 2, 1]], [0, 0, 2, 2], ["a", "b", "c"])


def test_a_dump_is_dense_unless_asked_and_both_forms_are_read(metrics):
    dense, sparse = metrics.model_dump(mode="json"), json.loads(metrics.model_dump_json(context=SPARSE))
    assert Metrics.model_validate(dense) == Metrics.model_validate(sparse) == metrics
    assert dense.pop("confusion") == [[2, 0, 0], [0, 0, 0], [0, 1, 1]]
    assert sparse.pop("sparse_confusion") == [{"0": 2}, {}, {"1": 1, "2": 1}]
    assert dense == sparse


@pytest.mark.parametrize(
    "fields",
    [
        {"confusion": [[1, 0], [1]]},
        {"confusion": [["many"]]},
        {"confusion": None},
        {"sparse_confusion": [{"1": 1}]},
        {"sparse_confusion": [{"-1": 1}]},
        {"sparse_confusion": [{}], "confusion": [[0]]},
    ],
)
def test_a_malformed_matrix_is_refused(metrics, fields):
    with pytest.raises(ValidationError):
        Metrics.model_validate(metrics.model_dump(exclude={"sparse_confusion"}) | fields)


def test_many_classes_cost_no_more_than_their_probabilities():
    rng = np.random.default_rng(0)
    scores, labels = CLASSIFICATION.probabilities(rng.normal(size=(300, 2000))), rng.integers(100, size=300)
    tracemalloc.start()
    stored = CLASSIFICATION.measure(scores, labels, list(map(str, range(2000)))).model_dump_json(
        indent=1, context=SPARSE
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes
    assert len(stored) < 200 * 2000
