"""Settings come from a sample of a long recording, and the fitted weights from all its rows."""

from dataclasses import replace

import numpy as np
import pytest

from kregbayes import AutoFilter, KalmanFilter
from kregbayes.filters.ensemble import context
from kregbayes.filters.sequences import SequenceData
from kregbayes.models import training_blocks
from kregbayes.models.latent import training as latent_training
from kregbayes.models.regression.heteroscedastic import evaluate_regression
from kregbayes.models.regression.subset_regressor import (
    RegressionProblem,
    fit_kernel_regressor,
    fit_linear_regressor,
    refit_regressors,
)
from tests.systems import compute_mse, simulate_spiral

SAMPLE_ROW_COUNT, ROW_COUNT = 400, 12_000


@pytest.fixture(autouse=True)
def limit_sample(monkeypatch):
    monkeypatch.setattr(context, "MAX_SELECTION_ROW_COUNT", SAMPLE_ROW_COUNT)
    monkeypatch.setattr(context, "_SEGMENT_COUNT", 4)
    monkeypatch.setattr(training_blocks, "_BLOCK_LENGTH", 2500)
    monkeypatch.setattr(latent_training, "_BLOCK_LENGTH", 2500)


@pytest.mark.parametrize("is_linear", [True, False])
def test_refit_on_blocks_of_the_same_rows_reproduces_the_regression(is_linear):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 3)).astype(np.float32)
    targets = rng.normal(np.sin(2 * inputs[:, :2]) + 3, 0.3)
    targets[::7] = np.nan
    problem = RegressionProblem(np.arange(3), inputs, targets, np.arange(300) % 4)
    fitted = (
        fit_linear_regressor(problem) if is_linear else fit_kernel_regressor(problem, 1, rng)
    )[0]
    blocks = zip(np.array_split(inputs, 4), np.array_split(targets, 4), strict=True)
    refitted = refit_regressors([replace(fitted, intercept=np.zeros(2))], blocks)[0]
    np.testing.assert_allclose(refitted.predict(inputs), fitted.predict(inputs), atol=1e-3)


def build_contexts(states, channels, **options):
    """Of a long recording, and of its sample alone."""
    sequence = SequenceData(channels, channels[:, :0], np.ones(ROW_COUNT), states=states)
    full = context.TrainingContext([sequence], np.zeros(1), seed=0, **options)
    return full, context.TrainingContext(full.sequences, np.zeros(1), seed=0, **options)


def test_observation_model_of_all_rows_is_closer_to_the_true_means():
    rng, levels = np.random.default_rng(0), simulate_spiral(ROW_COUNT, seed=0)[0][:, :1]
    levels /= levels.std()
    channels = np.hstack([rng.normal(np.sin(levels), 0.7), rng.poisson(np.exp(np.sin(levels)))])
    errors, states = [], np.linspace(-1.5, 1.5, 50)[:, None]
    for item in build_contexts(levels, channels):
        training, model = item.training, item.state_space_models[0].observation_model
        points = training.scaler.transform(states).T.astype(np.float32)
        means = evaluate_regression(model.regression, 4, points, training.exogenous_inputs[99]).T
        scaler = training.preprocessor.observation_scaler
        values = np.where(
            model.count_increments > 0, means[:, :2], means[:, :2] * scaler.scales + scaler.offsets
        )
        errors.append(np.mean(np.square(values - np.sin(states)), axis=0))
    assert np.all(errors[0] < 0.5 * errors[1])


def test_direct_estimate_of_all_rows_reaches_the_noise_variance():
    rng = np.random.default_rng(0)
    channels, noise = rng.normal(size=(ROW_COUNT, 12)), rng.normal(0, 0.5, (ROW_COUNT, 1))
    states, errors = channels.mean(axis=1, keepdims=True) * 12**0.5 + noise, []
    for item in build_contexts(states, channels, fits_state_space=False):
        model, rows = item.input_model, (channels, channels[:, :0], np.ones(ROW_COUNT))
        estimates = model.transform(*rows, model.create_state())[1].direct_estimates
        errors.append(np.mean(np.square(model.scaler.inverse_transform(estimates) - states)))
    assert errors[0] == pytest.approx(noise.var(), rel=0.03) and errors[1] > 1.05 * noise.var()


def test_members_of_a_long_recording_approach_the_optimal_filter():
    training, (true_states, observations) = (
        simulate_spiral(n, seed=n)[:2] for n in (ROW_COUNT, 1000)
    )
    model, optimal = AutoFilter(members=["kf"]).fit(*training), KalmanFilter().fit(*training)
    assert (model.choices_["row_count"], model.choices_["selection_row_count"]) == (ROW_COUNT, 400)
    expected = optimal.filter(observations)
    np.testing.assert_allclose(model.filter(observations).mean, expected.mean, atol=2e-3)
    estimates = AutoFilter(members=["latent"]).fit(*training).filter(observations)
    assert compute_mse(estimates, true_states) < 1.05 * compute_mse(expected, true_states)


def test_sample_spans_the_whole_recording():
    level = np.linspace(0, 10, 2000)
    observations = np.random.default_rng(0).normal(np.tanh(level / 5 - 1), 0.01)
    model = AutoFilter(members=["kregbayes"]).fit(level, observations)
    assert abs(model.filter(np.full(3, np.tanh(0.9))).mean[-1, 0] - 9.5) < 0.3
