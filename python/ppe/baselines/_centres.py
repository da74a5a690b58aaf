"""The points on which k-means is run."""

import numpy as np

from ppe.baselines._points import Floats

_SAMPLE = 50_000


def distinct(pairs: Floats, seed: int) -> tuple[Floats, Floats]:
    """The distinct points of a sample, and their counts. k-means cannot part those that only round apart."""
    if len(pairs) > _SAMPLE:
        pairs = pairs[np.random.default_rng(seed).choice(len(pairs), _SAMPLE, replace=False)]
    rounded = np.ascontiguousarray(pairs.round(7), np.float64)
    found, counts = np.unique(rounded.view(np.complex128), return_counts=True)
    return found.view(np.float64).reshape(-1, 2), counts.astype(np.float64)
