import numpy as np
from numpy.testing import assert_allclose

from kregbayes.datasets.toy import Toy


def test_toy_statistics_match_the_paper():
    train = Toy(train_size=50_000).load(0).train
    angles = train.states["state_theta"].to_numpy()
    increments = np.diff(np.unwrap(angles))
    noise = train.observations.to_numpy() @ [1, 1j] - (1 + np.sin(8 * angles)) * np.exp(1j * angles)
    assert_allclose([increments.mean(), increments.var()], [0.4, 0.04], rtol=0.03)
    assert_allclose(np.cov(noise.real, noise.imag), 0.04 * np.eye(2), atol=1e-3)


def test_hint_is_the_noise_free_trajectory_from_the_initial_state():
    test = Toy().load(0).test
    hint, angle = test.hint_rule(20, None, None), test.states.iloc[0, 0] + 0.4 * 20
    assert_allclose(hint.states, [[angle % (2 * np.pi)]])
    assert_allclose(hint.observations @ [1, 1j], (1 + np.sin(8 * angle)) * np.exp(1j * angle))
