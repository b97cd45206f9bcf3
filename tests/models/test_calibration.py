import numpy as np

from kregbayes.models.calibration.inflation import InflationCalibrator
from kregbayes.models.calibration.optimism import compute_optimism_ratios


def test_calibrator_corrects_small_variances_and_keeps_the_prior_variance():
    rng = np.random.default_rng(0)
    variances = rng.uniform(1e-4, 1e-3, (20_000, 1))
    errors = rng.normal(0, np.sqrt(4 * variances))
    calibrator = InflationCalibrator.fit(errors, variances, np.ones(1))
    actual = calibrator.calibrate_covariances(np.array([5e-4, 1.0]).reshape(2, 1, 1), np.ones(2))
    np.testing.assert_allclose(actual.ravel(), [2e-3, 1.0], rtol=0.07)


def test_optimism_is_large_only_for_errors_that_drift_or_persist():
    rng = np.random.default_rng(0)
    noise, drift = rng.normal(size=(8000, 3)), 0.3 * np.repeat([1, -1, -1, 1, 1, -1, 1, -1], 1000)
    noise[:, 1] += drift
    noise[:, 2] = np.sin(np.arange(8000) / 500)
    ratios = compute_optimism_ratios(noise)
    assert ratios[0] < 0.02 and ratios[1] > 0.5 and ratios[2] > 1


def test_std_grows_in_proportion_to_the_distance_from_the_training_rows():
    errors = np.random.default_rng(0).normal(0, 1e-3, (1000, 1))
    calibrator = InflationCalibrator.fit(errors, np.full_like(errors, 1e-6), np.ones(1))
    distances = np.array([1.0, 2, 5])
    variances = calibrator.calibrate_covariances(np.full((3, 1, 1), 1e-6), distances**2).ravel()
    np.testing.assert_allclose(np.sqrt(variances / variances[0]), distances, rtol=1e-3)
