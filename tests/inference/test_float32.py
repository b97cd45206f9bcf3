import numpy as np
import pytest

from kregbayes.inference import float32


@pytest.mark.parametrize(
    ("function", "reference", "values", "tolerance"),
    [
        (float32.exp, np.exp, np.linspace(-39, 39, 200), 0),
        (float32.log, np.log, np.geomspace(1e-20, 1e20, 200), 2e-6),
        (float32.cos, np.cos, np.linspace(-9, 9, 200), 2e-6),
    ],
)
def test_function_equals_numpy_to_five_digits(function, reference, values, tolerance):
    values = float32.as_float32(values)
    actual = list(map(function, values))
    np.testing.assert_allclose(actual, reference(values), rtol=1e-5, atol=tolerance)
