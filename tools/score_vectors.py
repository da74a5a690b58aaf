"""Scores label-free vectors by what their Euclidean distances say of the labels, in percent.

python tools/score_vectors.py DATA.npz...
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import ppe
from ppe.baselines._points import Floats, Points, Rows
from ppe.baselines._summaries import Summary

# The vectors of all diagrams, with everything fitted on some rows.
Method = Callable[[ppe.Diagrams, Rows], Floats]


def pooled(pool: str, data: ppe.Diagrams, rows: Rows) -> Floats:
    return np.asarray(ppe.PPEEncoder(supervised=False, pool=pool).fit(data[rows]).transform(data))


def baseline(kind: str, data: ppe.Diagrams, rows: Rows) -> Floats:
    points = Points(data.packed(), "keep", None)
    summary = Summary(kind, {"centres": 32, "contrast": "gaussian"}, points, rows, seed=0)
    return np.hstack(summary.vectors(points, np.arange(len(data))))


def standardised(method: Method, data: ppe.Diagrams, rows: Rows) -> Floats:
    vectors = method(data, rows)
    return np.asarray(StandardScaler().fit(vectors[rows]).transform(vectors))


def scores(method: Method, data: ppe.Diagrams) -> list[float]:
    """The nearest neighbour's accuracy, the ARI of k-means, and the ROC-AUC of finding other classes."""
    labels = np.unique(np.asarray(data.labels), return_inverse=True)[1]
    classes, rows = labels.max() + 1, np.arange(len(data))
    vectors = method(data, rows)
    nearest = NearestNeighbors(n_neighbors=1).fit(vectors).kneighbors()[1][:, 0]
    clusters = [KMeans(classes, n_init=2, random_state=seed).fit_predict(vectors) for seed in range(5)]
    outliers = []
    for usual in range(classes):
        known = rows[labels == usual][::2]
        vectors, others = method(data, known), np.setdiff1d(rows, known)
        distances = NearestNeighbors(n_neighbors=3).fit(vectors[known]).kneighbors(vectors[others])[0]
        outliers.append(roc_auc_score(labels[others] != usual, distances.mean(axis=1)))
    each = [labels[nearest] == labels, [adjusted_rand_score(labels, own) for own in clusters], outliers]
    return [100 * float(np.mean(own)) for own in each]


def main(paths: list[str]) -> None:
    # Other classes lie outside the range of the one that is fitted.
    warnings.simplefilter("ignore", ppe.PPEWarning)
    methods: dict[str, Method] = {"ranks": partial(pooled, "ranks")}
    for kind, make in ("sum", pooled), ("statistics", baseline), ("atol", baseline):
        methods[kind] = partial(make, kind)
        methods[f"{kind}, standardised"] = partial(standardised, methods[kind])
    sets = [ppe.read(path) for path in paths]
    print("|Vectors|" + "|".join(Path(path).stem for path in paths) + "|\n|-|" + "-|" * len(paths))
    for name, method in methods.items():
        cells = (" / ".join(f"{own:.1f}" for own in scores(method, data)) for data in sets)
        print(f"|{name}|{'|'.join(cells)}|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
