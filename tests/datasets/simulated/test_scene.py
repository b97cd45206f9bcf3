import numpy as np
import pytest

from kregbayes.datasets.simulated import scene


def test_frame_has_perspective_occlusion_and_shadow():
    top_view = scene.render_frames(np.zeros(1), np.zeros(1))[0]
    floor, table = top_view[2, 97], top_view[50, 60]
    # The table top is 2.6 wide and lies 5 below the camera.
    focal_length = 50 / np.tan(scene.FIELD_OF_VIEW / 2)
    assert (top_view[30] == table).sum() == pytest.approx(2.6 / 5 * focal_length, abs=1.5)
    assert np.ptp(top_view[10:80, 42:85]) == 0, "the top hides the legs and the seat's edge"
    side_view = scene.render_frames(np.array([6.0]), np.array([3.6]))[0]
    assert (side_view == round(255 * 0.85 * 0.35)).sum() > 200, "floor in shadow"
    assert floor > table
