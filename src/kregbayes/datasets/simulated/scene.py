"""A ray tracer for a scene of a table and a chair on a floor. The z axis points up."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray

from kregbayes.datasets.pixels import UINT8_WHITE
from kregbayes.inference.arrays import Array
from kregbayes.inference.compiled import compiled

FRAME_SIZE = 100  # pixels per side, as in the paper

# The paper does not publish its scene. This camera is above the furniture and aimed at its center.
CAMERA_HEIGHT = 7.0
TARGET_HEIGHT = 1.2
FIELD_OF_VIEW = math.radians(55)

_SUPERSAMPLING = 2  # rays per pixel side, for antialiasing
_LIGHT_DIRECTION = np.array([0.45, 0.25, 0.86]) / np.linalg.norm([0.45, 0.25, 0.86])
_AMBIENT_INTENSITY = 0.35  # keeps surfaces in shadow distinguishable
_SKY_BRIGHTNESS = 0.9  # of a ray that intersects no box
_SHADOW_BIAS = 1e-6  # a shadow ray starts this far off its surface, to avoid self-intersection
_MAX_DISTANCE = 1e9  # beyond every box
_LEG_HALF_WIDTH = 0.1
_ALBEDO_COLUMN = 6  # of `_BOXES`


def _create_legs(
    xs: tuple[float, ...], ys: tuple[float, ...], height: float, albedo: float
) -> Array:
    half = _LEG_HALF_WIDTH
    return np.array(
        [[x - half, y - half, 0, x + half, y + half, height, albedo] for x, y in product(xs, ys)]
    )


# One axis-aligned box per row: its minimum corner, its maximum corner and its albedo.
_BOXES = np.vstack(
    [
        [-1e3, -1e3, -1.0, 1e3, 1e3, 0.0, 0.85],  # floor
        [-2.4, -0.6, 1.8, 2.0, 2.0, 2.0, 0.5],  # table top
        _create_legs((-2.1, 1.7), (-0.3, 1.7), 1.8, 0.45),
        [-0.2, -2.4, 1.0, 1.2, -1.0, 1.15, 0.25],  # seat
        [-0.2, -2.4, 1.15, 1.2, -2.25, 2.8, 0.25],  # backrest
        _create_legs((-0.1, 1.1), (-2.3, -1.1), 1.0, 0.2),
    ]
)


def render_frames(radii: Array, angles: Array) -> NDArray[np.uint8]:
    """Return grayscale frames (T, 100, 100) from cameras at these polar coordinates."""
    frames = np.empty((len(radii), FRAME_SIZE, FRAME_SIZE), dtype=np.uint8)
    for frame, radius, angle in zip(frames, radii, angles, strict=True):
        position = np.array([radius * math.cos(angle), radius * math.sin(angle), CAMERA_HEIGHT])
        forward = np.array([0, 0, TARGET_HEIGHT]) - position
        forward /= np.linalg.norm(forward)
        # Computed from `angle`, so that it is defined when the camera points straight down.
        right = np.array([-math.sin(angle), math.cos(angle), 0])
        axes = np.array([forward, right, np.cross(forward, right)])
        frame[:] = np.rint(UINT8_WHITE * _render_frame(position, axes, _BOXES, _LIGHT_DIRECTION))
    return frames


@compiled
def _render_frame(position: Array, axes: Array, boxes: Array, light_direction: Array) -> Array:
    """Return brightness in [0, 1] for a pinhole camera with forward, right and down `axes`."""
    frame, ray_count = np.zeros((FRAME_SIZE, FRAME_SIZE)), FRAME_SIZE * _SUPERSAMPLING
    offsets = math.tan(FIELD_OF_VIEW / 2) * (2 * (np.arange(ray_count) + 0.5) / ray_count - 1)
    rays, points = np.empty((3, ray_count)), np.empty((3, ray_count))
    origins = np.outer(position, np.ones(ray_count))
    shadow_rays = np.outer(light_direction, np.ones(ray_count))
    for row in range(ray_count):
        for axis in range(3):
            rays[axis] = axes[0, axis] + offsets * axes[1, axis] + offsets[row] * axes[2, axis]
        distances, box_indices = _intersect_boxes(origins, rays, boxes)
        for axis in range(3):
            points[axis] = position[axis] + (distances - _SHADOW_BIAS) * rays[axis]
        occluder_indices = _intersect_boxes(points, shadow_rays, boxes)[1]
        for i in range(ray_count):
            brightness, box = _SKY_BRIGHTNESS, box_indices[i]
            if box >= 0:
                diffuse = 0.0
                for axis in range(3):  # the normal is the axis on which the point is outside `box`
                    diffuse += light_direction[axis] * (points[axis, i] > boxes[box, axis + 3])
                    diffuse -= light_direction[axis] * (points[axis, i] < boxes[box, axis])
                diffuse = min(max(diffuse, 0.0), 1.0) * (occluder_indices[i] < 0)
                intensity = _AMBIENT_INTENSITY + (1 - _AMBIENT_INTENSITY) * diffuse
                brightness = boxes[box, _ALBEDO_COLUMN] * intensity
            frame[row // _SUPERSAMPLING, i // _SUPERSAMPLING] += brightness / _SUPERSAMPLING**2
    return frame


@compiled
def _intersect_boxes(origins: Array, rays: Array, boxes: Array) -> tuple[Array, NDArray[np.int64]]:
    """Return the distance and index (−1 for none) of the nearest box on each of the (3, n) `rays`.

    This is the slab method.
    """
    ray_count, inverses = rays.shape[1], 1 / rays
    distances, box_indices = np.full(ray_count, _MAX_DISTANCE), np.full(ray_count, -1)
    entries, exits = np.empty(ray_count), np.empty(ray_count)
    for box in range(len(boxes)):
        entries[:], exits[:] = 0.0, _MAX_DISTANCE
        for axis in range(3):
            low, high = boxes[box, axis], boxes[box, axis + 3]
            origin, inverse = origins[axis], inverses[axis]
            for i in range(ray_count):
                to_low, to_high = (low - origin[i]) * inverse[i], (high - origin[i]) * inverse[i]
                entries[i] = max(entries[i], min(to_low, to_high))
                exits[i] = min(exits[i], max(to_low, to_high))
        for i in range(ray_count):
            if entries[i] < min(exits[i], distances[i]):
                distances[i], box_indices[i] = entries[i], box
    return distances, box_indices
