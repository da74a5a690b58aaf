"""Plain and sprinkled tori: a stand-in for the paper's donuts, which came from generative models."""

import numpy as np

from .folds import Array

PLAIN, SPRINKLED = 77, 87
TUBE_RADII = (0.35, 0.45)  # around a ring of radius 1
SPRINKLES = 60
# In the mean distance between neighbouring points, so that smaller clouds pose a like task.
SPRINKLE_RADIUS, SPRINKLE_HEIGHT = 1.0, 1.0


def on_surface(count: int, tube: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points that are uniform by area, and their normals."""
    angles = np.linspace(0, 2 * np.pi, 1000)
    across = np.interp(rng.uniform(0, 2 * np.pi, count), angles + tube * np.sin(angles), angles)
    along = rng.uniform(0, 2 * np.pi, count)
    ring = np.c_[np.cos(along), np.sin(along), np.zeros(count)]
    normals = np.cos(across)[:, None] * ring + np.sin(across)[:, None] * [0, 0, 1]
    return ring + tube * normals, normals


def torus(points: int, is_sprinkled: bool, rng: np.random.Generator) -> Array:
    tube = rng.uniform(*TUBE_RADII)
    cloud, normals = on_surface(points, tube, rng)
    if not is_sprinkled:
        return cloud
    spacing = np.sqrt(4 * np.pi**2 * tube / points)
    centres, _ = on_surface(max(1, SPRINKLES * points // 2048), tube, rng)
    distances = np.linalg.norm(cloud[:, None] - centres, axis=2).min(axis=1)
    domes = np.sqrt(np.maximum(0, 1 - (distances / (SPRINKLE_RADIUS * spacing)) ** 2))
    return cloud + SPRINKLE_HEIGHT * spacing * domes[:, None] * normals


def clouds(per_class: int | None = None, points: int = 2048) -> tuple[Array, Array]:
    """The clouds, and their labels: 1 for a sprinkled one."""
    labels = np.repeat([0, 1], per_class or [PLAIN, SPRINKLED])
    made = [torus(points, bool(label), np.random.default_rng(row)) for row, label in enumerate(labels)]
    return np.stack(made), labels
