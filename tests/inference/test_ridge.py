import numpy as np

from kregbayes.inference import ridge
from kregbayes.inference.float32 import as_float32


def test_kernel_and_gradients_equal_their_definitions():
    rng = np.random.default_rng(0)
    inputs, points, weights = (rng.normal(size=shape) for shape in [(9, 3), (5, 3), (5, 1)])

    def evaluate_kernel(rows):
        distances = np.linalg.norm(rows[:, None] - points, axis=2)
        return (1 + distances) * np.exp(-distances)

    kernel = evaluate_kernel(inputs)
    np.testing.assert_allclose(ridge.compute_kernel_features(inputs, points), kernel, atol=1e-5)
    differences = [(evaluate_kernel(inputs + step) - kernel) @ weights for step in 1e-6 * np.eye(3)]
    actual = ridge.sample_gradients(as_float32(inputs), as_float32(points), weights)
    np.testing.assert_allclose(actual, np.hstack(differences) / 1e-6, atol=1e-4)
