import numpy as np
from filterpy.kalman import KalmanFilter

from kregbayes.filters.particles.smoothing import smooth_joint_moments


def test_gaussian_moments_give_the_kalman_smoother():
    transition, noise = np.array([[1, 0.5], [-0.2, 0.8]]), np.diag([0.01, 0.3])
    joint = KalmanFilter(4, 1)
    joint.F = np.block([[transition, np.zeros((2, 2))], [np.eye(2), np.zeros((2, 2))]])
    joint.Q, joint.H = np.pad(noise, (0, 2)), np.eye(1, 4)
    means, covariances, *_ = joint.batch_filter(np.random.default_rng(0).normal(size=40))
    oracle = KalmanFilter(2, 1)
    oracle.F, oracle.Q = transition, noise
    expected = oracle.rts_smoother(means[:, :2], covariances[:, :2, :2])
    means = means[..., 0].copy()
    smooth_joint_moments(means, covariances, np.zeros(2))
    np.testing.assert_allclose(means[:, :2], expected[0][..., 0], atol=1e-3)
    np.testing.assert_allclose(covariances[:, :2, :2], expected[1], atol=1e-3)


def test_distant_ancestors_do_not_amplify_a_change():
    # In every tenth row, the previous states of the weighted particles are five times as spread.
    means, covariances = np.zeros((200, 2)), np.ones((200, 2, 2))
    covariances[::10], means[-1, 1] = [[1, 5], [5, 25]], 1e-3
    smooth_joint_moments(means, covariances, np.zeros(1))
    assert means[-2, 0] == 1e-3
    assert np.abs(means[:, 0]).max() == 1e-3


def test_change_is_limited_in_filtered_standard_deviations():
    means, covariances = np.zeros((3, 2)), np.full((3, 2, 2), 0.01)
    means[-1, 1] = 1000
    smooth_joint_moments(means, covariances, np.zeros(1))
    np.testing.assert_allclose(means[:2, 0], 0.8, rtol=1e-3)
