"""GUDHI's ATOL with a random forest: what a practitioner would try first.

python tools/atol_forest.py DATA.npz METRIC CENTRES prints JSON with the keys of `ppe cv --json`.
"""

import json
import sys
import time

import numpy as np
from experiments.folds import Array, training_and_test_rows
from gudhi.representations import Atol
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer

FITTED_POINTS = 500_000


def features(diagrams: list[Array], train: Array, centres: int) -> Array:
    """Of one channel, with centres from the training rows."""
    known = np.concatenate([diagrams[row] for row in train])
    centres = min(centres, len(np.unique(known[:100_000].round(9), axis=0)))
    if centres < 2:
        return np.array([[len(diagram)] for diagram in diagrams])
    atol = Atol(MiniBatchKMeans(centres, n_init=1, random_state=0), weighting_method="cloud")
    atol.fit([diagrams[row] for row in train[:: 1 + len(known) // FITTED_POINTS] if len(diagrams[row])])
    return np.nan_to_num([atol(diagram) if len(diagram) else np.zeros(centres) for diagram in diagrams])


def main(path: str, metric: str, centres: str) -> None:
    start, data = time.perf_counter(), dict(np.load(path))
    points, channels = (np.split(data[key], data["offsets"][1:-1]) for key in ("points", "channels"))
    by_channel = [
        [own[numbers == channel] for own, numbers in zip(points, channels, strict=True)]
        for channel in np.unique(data["channels"])
    ]
    labels, scores = data["labels"], []
    for train, test in training_and_test_rows(data["splits"]):
        x = np.hstack([features(diagrams, train, int(centres)) for diagrams in by_channel])
        forest = RandomForestClassifier(random_state=0).fit(x[train], labels[train])
        scores.append(get_scorer(metric)(forest, x[test], labels[test]))
    seconds = time.perf_counter() - start
    folds = [{"score": score} for score in scores]
    print(json.dumps({"mean": np.mean(scores), "folds": folds, "seconds": seconds, "device": "CPU"}))


if __name__ == "__main__":
    main(*sys.argv[1:])
