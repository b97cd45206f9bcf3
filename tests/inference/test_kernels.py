import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import gamma, kv

from benchmarks import dense
from kregbayes import Gaussian, Kernel, Laplace, Matern
from kregbayes.errors import InputError
from kregbayes.inference.compiled import exp_negative

POINTS = np.random.default_rng(0).normal(size=(60, 3)) * [1, 5, 0.2]
OTHER_POINTS = np.random.default_rng(1).normal(size=(7, 3))
BANDWIDTH = np.array([0.8, 3.0, 0.5])


def test_exp_negative_matches_numpy():
    exponents = np.linspace(0, 63.9, 500)
    np.testing.assert_allclose([exp_negative(e) for e in exponents], np.exp(-exponents), rtol=1e-12)
    assert exp_negative(64.0) == exp_negative(np.inf) == 0


def test_gaussian_and_laplace_with_a_bandwidth_for_each_column():
    distances = cdist(POINTS / BANDWIDTH, OTHER_POINTS / BANDWIDTH)
    np.testing.assert_allclose(Laplace(BANDWIDTH)(POINTS, OTHER_POINTS), np.exp(-distances))
    np.testing.assert_allclose(
        Gaussian(BANDWIDTH)(POINTS, OTHER_POINTS), np.exp(-(distances**2) / 2)
    )


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_matern_equals_its_bessel_form(nu):
    r = np.sqrt(2 * nu) * cdist(POINTS / BANDWIDTH, OTHER_POINTS / BANDWIDTH)
    expected = 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)
    np.testing.assert_allclose(Matern(BANDWIDTH, nu=nu)(POINTS, OTHER_POINTS), expected)


def test_angles_use_the_chordal_distance():
    degrees = np.array([[1.0], [359.0], [721.0], [180.0], [90.0]])
    gram = Gaussian(40, periods={0: 360})(degrees)
    np.testing.assert_allclose(gram, dense.evaluate_gaussian(degrees, degrees, 40, 360))
    assert gram[0, 2] == pytest.approx(1)
    assert gram[0, 1] > 0.99


def test_default_bandwidth_is_the_median_distance():
    median = np.median(pdist(POINTS))
    np.testing.assert_allclose(Gaussian(isotropic=True).fit(POINTS).bandwidth, median)
    bandwidth = Gaussian(scale=0.5).fit(POINTS).bandwidth
    assert np.median(pdist(POINTS / bandwidth)) == pytest.approx(2)


def test_default_bandwidth_ignores_units_constant_columns_and_outliers():
    changed = np.c_[POINTS * [1e6, 1e-6, 1] + [3e7, 0, -5], np.full(60, 0.1)]
    np.testing.assert_allclose(Gaussian()(changed), Gaussian()(POINTS), atol=1e-9)
    with_outlier = POINTS.copy()
    with_outlier[3, 0] = 1e9
    expected = Gaussian().fit(POINTS).bandwidth
    np.testing.assert_allclose(Gaussian().fit(with_outlier).bandwidth, expected, rtol=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(0), "bandwidth must be a positive"),
        (lambda: Gaussian([1, np.nan]), "bandwidth must be a positive"),
        (lambda: Gaussian(scale=-1), "scale must be a positive"),
        (lambda: Matern(nu=2), "nu must be"),
        (lambda: Matern(nu=np.array([0.5, 1.5])), "nu must be"),
        (lambda: Gaussian(scale=10**400), "scale must be a positive"),
        (lambda: Kernel()(POINTS), "must be a kernel"),
        (lambda: Gaussian([1, 2])(POINTS), "2 bandwidths for 3 columns"),
        (lambda: Gaussian(periods={3: 1})(POINTS), "names column 3"),
        (lambda: Gaussian()(POINTS, OTHER_POINTS[:, :2]), "2 columns cannot be compared"),
    ],
)
def test_invalid_parameters_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
