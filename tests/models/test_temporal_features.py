import numpy as np
import pytest

from kregbayes.models.inputs.temporal_features import LAST, MEANS, compute_features, create_state


def test_moving_average_weights_each_value_by_its_age():
    values, elapsed = np.array([[1.0], [np.nan], [4.0], [2.0]]), np.array([1.0, 2.0, 0.5, 3.0])
    features = compute_features(values, elapsed, create_state(1), 3.0)
    weights = 0.75 ** np.array([5.5, 3.0, 0.0])
    assert features[-1, MEANS[1], 0] == pytest.approx(weights @ [1, 4, 2] / weights.sum())
    assert features[:, LAST, 0].tolist() == [1, 1, 4, 2]
