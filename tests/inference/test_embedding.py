import numpy as np
import pytest

from benchmarks import dense
from kregbayes import Embedding, Gaussian, Hints, Laplace, Matern
from kregbayes.errors import InputError

RNG = np.random.default_rng(0)
POINTS, WEIGHTS = RNG.normal(size=(50, 2)), RNG.uniform(size=50)


def test_moments_and_expectations_match_numpy():
    embedding = Embedding(POINTS, WEIGHTS)
    np.testing.assert_allclose(embedding.mean(), np.average(POINTS, 0, WEIGHTS))
    np.testing.assert_allclose(embedding.covariance(), np.cov(POINTS.T, aweights=WEIGHTS, ddof=0))
    np.testing.assert_allclose(embedding.expect(np.cos), np.average(np.cos(POINTS), 0, WEIGHTS))
    assert Embedding([1, 2, 6]).expect(lambda y: y[:, 0] > 1.5) == pytest.approx(2 / 3)
    assert Embedding(POINTS).effective_size == pytest.approx(50)


def test_negative_weights_affect_the_mean_and_keep_the_covariance_positive():
    embedding = Embedding([0, 1, 10], [0.6, 0.6, -0.2])
    assert embedding.mean() == pytest.approx([-1.4])
    assert embedding.covariance()[0, 0] > 0
    assert Embedding([-1, 0, 1], [0.6, -0.2, 0.6]).covariance()[0, 0] == pytest.approx(1.2)


def test_angle_moments_are_circular():
    embedding = Embedding([350, 20], periods={0: 360})
    assert embedding.mean() == pytest.approx([5])
    assert embedding.covariance()[0, 0] == pytest.approx(15**2)
    assert embedding.preimage(Gaussian(50)) == pytest.approx([5], abs=1e-4)


@pytest.mark.parametrize("kernel", [Gaussian(0.5), Laplace(0.5), Matern(0.5), Matern(0.5, nu=2.5)])
def test_preimage_is_the_highest_mode(kernel):
    rng = np.random.default_rng(3)
    points = np.r_[rng.normal(-3, 0.3, 20), rng.normal(2, 0.3, 30)]
    grid = np.linspace(-4, 4, 16001)
    expected = grid[kernel(points, grid).sum(axis=0).argmax()]
    assert Embedding(points).preimage(kernel) == pytest.approx([expected], abs=2e-3)


def test_mmd_equals_its_definition():
    others = POINTS[:20] + 1
    first, second = WEIGHTS / WEIGHTS.sum(), np.full(20, 1 / 20)
    squared_distance = (
        first @ dense.evaluate_gaussian(POINTS, POINTS, 0.7) @ first
        + second @ dense.evaluate_gaussian(others, others, 0.7) @ second
        - 2 * first @ dense.evaluate_gaussian(POINTS, others, 0.7) @ second
    )
    embedding = Embedding(POINTS, WEIGHTS)
    assert embedding.mmd(Embedding(others), Gaussian(0.7)) == pytest.approx(
        np.sqrt(squared_distance)
    )
    assert embedding.mmd(embedding, Gaussian()) < 1e-7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Embedding(POINTS, WEIGHTS[:3]), "3 weights for 50 points"),
        (lambda: Embedding([]), "empty"),
        (lambda: Embedding([1, np.nan]), "row 1, column 0 is NaN"),
        (lambda: Embedding([1, 2], [1, -1]).mean(), "positive sum"),
        (lambda: Embedding(POINTS).expect(np.sum), "all 50 points at once"),
        (lambda: Embedding(POINTS).mmd(Embedding([1]), Gaussian()), "same columns"),
        (lambda: Embedding(np.zeros(10**6)).mmd(Embedding([1]), Gaussian(1)), "exceeds the limit"),
        (lambda: Embedding(POINTS).expect(1), "must be callable"),
        (lambda: Embedding([10**400]), "table of numbers"),
        (lambda: Embedding(np.ma.array(["a"])), "table of numbers"),
        (lambda: Hints([Embedding([1]), [[1], [1, 2]]], [1, 2]), "table of numbers"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
