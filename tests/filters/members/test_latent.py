"""`LatentStateFilter` on a Duffing oscillator, whose velocity is not labelled."""

from functools import cache

import numpy as np

from kregbayes import AutoFilter, LatentStateFilter
from tests.systems import compute_mse


def simulate_duffing(row_count, seed):
    """Return the position, labelled with a little noise, and the force; from rest."""
    rng = np.random.default_rng(seed)
    forces, positions, velocity = rng.normal(size=row_count), [0.0], 0.0
    for force in forces:
        position = positions[-1]
        velocity += 0.15 * force - 0.12 * velocity - 0.3 * position - 0.1 * position**3
        positions.append(position + velocity)
    return rng.normal(positions[1:], 0.003)[:, None], forces


POSITIONS, FORCES = simulate_duffing(500, seed=1)


@cache
def fit_model():
    return AutoFilter(members=["latent", "kf"]).fit(*simulate_duffing(500, seed=0))


def test_unlabelled_dynamics_are_learned():
    model = fit_model()
    estimates = model.filter(FORCES)
    assert model.choices_["latent.weight"] == 1
    assert compute_mse(estimates[100:], POSITIONS[100:]) < 1e-4 * POSITIONS.var()
    assert np.mean(np.abs(estimates.mean - POSITIONS) < 1.645 * estimates.std) > 0.8


def test_variance_follows_a_start_and_a_gap():
    forces = np.where(np.arange(300) // 20 == 10, np.nan, FORCES[200:])
    estimates = fit_model().filter(forces)
    errors, stds = np.abs(estimates.mean - POSITIONS[200:])[:, 0], estimates.std[:, 0]
    assert min(stds[0], stds[219]) > 20 * stds[199]
    assert all(np.mean((errors < 1.645 * stds)[start : start + 50]) > 0.7 for start in (0, 200))


def test_a_hint_corrects_the_later_rows():
    rng = np.random.default_rng(0)
    levels = np.cumsum(rng.normal(0, 0.05, (500, 1)), axis=0)
    observations, hints = rng.normal(levels, 1), np.full((100, 1), np.nan)
    model = LatentStateFilter().fit(levels[:400], observations[:400], hints=levels[:400] + 1e-3)
    hints[50] = levels[450]
    hinted, unhinted = (model.filter(observations[400:], hints=x) for x in (hints, None))
    shifts = (hinted.mean - unhinted.mean)[:, 0]
    assert abs(hinted.mean[50, 0] - levels[450, 0]) < 0.01 and not shifts[:50].any()
    assert 0.5 < shifts[52] / shifts[50] < 1 and hinted.std[52] < unhinted.std[52]
