import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from kregbayes import Estimates
from kregbayes.datasets.camera import Camera
from kregbayes.datasets.simulated import scene


def convert_to_polar(recording):
    positions = recording.states.to_numpy() @ [1, 1j]
    return np.abs(positions), np.angle(positions)


def test_trajectory_frames_and_hint_match_the_paper(tmp_path):
    dataset = Camera(train_size=400, cache=str(tmp_path)).load(0)
    (train_radii, _), (radii, angles) = (
        convert_to_polar(dataset.train),
        convert_to_polar(dataset.test),
    )
    assert_allclose([train_radii.min(), train_radii.max()], [0, 10], atol=1e-9)
    assert_allclose([radii.min(), radii.max()], [5, 7])
    increments = np.diff(np.unwrap(angles))
    assert_allclose([increments.mean(), increments.std()], [0.2, 0.02], atol=0.004)
    frames = dataset.test.observations.to_numpy().reshape(-1, *dataset.frame_shape)
    assert_allclose(frames[:3], scene.render_frames(radii[:3], angles[:3]) / 255)
    previous = Estimates(np.array([0.0, 2.0]), np.eye(2))
    hint = dataset.test.hint_rule(1, frames[1].ravel(), previous)
    assert_allclose(hint, [-6 * np.sin(0.2), 6 * np.cos(0.2)], atol=0.01)


def test_shorter_sequence_is_a_prefix_of_a_longer_one(tmp_path):
    short, long = (Camera(size, 2, 2, str(tmp_path)).load(3).train for size in (20, 70))
    assert_array_equal(short.observations, long.observations[:20])
