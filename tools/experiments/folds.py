"""Folds are written into the data, so that every method reads the same ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Diagrams = dict[str, Array]

FOLDS, INNER_FOLDS = 10, 3
NEVER_TESTED = -1


def stratified(labels: Array, folds: int) -> Array:
    """Each row's fold."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    return np.argsort(order) % folds


def for_testing(data: Diagrams, folds: int) -> Diagrams:
    """With its own split, or else the first `folds` of ten folds."""
    if "splits" in data:
        return data
    numbers = stratified(data["labels"], FOLDS)
    return data | {"splits": np.where(numbers < folds, numbers, NEVER_TESTED)}


def for_choosing(data: Diagrams, folds: int) -> Diagrams:
    """Without the test rows of its own split or first fold. The rest make the first `folds` of three."""
    splits = for_testing(data, 1)["splits"]
    kept = splits != ("test" if "splits" in data else 0)
    sizes, labels = np.diff(data["offsets"]), data["labels"][kept]
    numbers, points = stratified(labels, INNER_FOLDS), np.repeat(kept, sizes)
    return {
        "points": data["points"][points],
        "channels": data["channels"][points],
        "offsets": np.r_[0, np.cumsum(sizes[kept])],
        "labels": labels,
        "splits": np.where(numbers < folds, numbers, NEVER_TESTED),
    }


def shuffled(data: Diagrams) -> Diagrams:
    return data | {"labels": np.random.default_rng(1).permutation(data["labels"])}


def training_and_test_rows(splits: Array) -> list[tuple[Array, Array]]:
    if splits.dtype.kind == "U":
        return [(np.flatnonzero(splits == "train"), np.flatnonzero(splits == "test"))]
    return [(np.flatnonzero(splits != k), np.flatnonzero(splits == k)) for k in range(splits.max() + 1)]
