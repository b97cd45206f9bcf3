import numpy as np
import pytest
from scipy import integrate, stats

from kregbayes import Estimates
from kregbayes.pipeline.stages.metrics import Evaluation


def create_evaluation(mean, true_states, periods, std=1.0):
    mean = np.array(mean, dtype=float)
    covariance = np.tile(std**2 * np.eye(mean.shape[1]), (len(mean), 1, 1))
    return Evaluation(
        Estimates(mean, covariance), np.array(true_states, float), np.array(periods, float)
    )


def test_angle_metrics_are_invariant_to_wrap_point():
    true_states, mean = np.array([[350], [355], [5], [10]]), np.array([[352], [1], [359], [10]])
    across = create_evaluation(mean, true_states, [360], std=2).compute_metrics()
    assert across == pytest.approx(
        create_evaluation((mean + 90) % 360, (true_states + 90) % 360, [0], 2).compute_metrics()
    )
    assert (across["mse"], across["coverage_90"]) == (19, 0.5)


def test_metrics_exclude_unlabelled_rows_and_constant_columns():
    true_states = [[np.nan, np.nan], [1, 0.1], [np.nan, np.nan], [5, 0.1], [3, 0.1]]
    evaluation = create_evaluation(
        [[9, 9], [2, 0.1], [9, 9], [5, 1.1], [3, 0.1]], true_states, [0, 0]
    )
    assert evaluation.compute_metrics()["mse"] == pytest.approx(2 / 3)
    assert evaluation.compute_metrics()["nmse"] == pytest.approx(1 / 8)
    np.testing.assert_allclose(
        evaluation.compute_running_mse(), [(2, 1), (3, 1), (4, 1), (5, 2 / 3)]
    )


def test_crps_equals_its_integral():
    belief = stats.norm(1, 2)
    below = integrate.quad(lambda x: belief.cdf(x) ** 2, -np.inf, 2.5)[0]
    above = integrate.quad(lambda x: belief.sf(x) ** 2, 2.5, np.inf)[0]
    assert create_evaluation([[1]], [[2.5]], [0], std=2).compute_metrics()["crps"] == pytest.approx(
        below + above
    )
    assert create_evaluation([[1]], [[2.5]], [0], std=0).compute_metrics()["crps"] == 1.5


def test_running_mse_has_250_points_and_ends_at_mse():
    evaluation = create_evaluation(np.zeros((10_000, 1)), np.arange(10_000)[:, None], [0])
    assert len(evaluation.compute_running_mse()) == 250
    assert evaluation.compute_running_mse()[-1] == (
        10_000,
        pytest.approx(evaluation.compute_metrics()["mse"]),
    )
