"""Whether starting from a trained model beats starting afresh with few labels.

python tools/few_labels.py DATA.npz prints the table of docs/accuracy.md. The data has four or more classes.
"""

import sys

import numpy as np
from numpy.typing import NDArray

import ppe

DRAWS = 10
LABELS_PER_CLASS = [5, 10, 50]


def accuracies(
    start: ppe.PPEClassifier, X: ppe.Diagrams, y: NDArray[np.intp], count: int, ridge: bool
) -> str:
    """Afresh and from `start`, on all rows but the `count` of each class that are learnt."""
    scores = np.empty((DRAWS, 2))
    for draw in range(DRAWS):
        random = np.random.default_rng(draw)
        train = np.concatenate([random.permutation(np.flatnonzero(y == own))[:count] for own in np.unique(y)])
        test = np.setdiff1d(np.arange(len(y)), train)
        for place, from_model in enumerate([None, start]):
            model = ppe.PPEClassifier(ridge=ridge, random_state=draw)
            scores[draw, place] = 100 * model.fit(X[train], y[train], from_model=from_model).score(
                X[test], y[test]
            )
    (afresh, started), gains = scores.mean(axis=0), np.diff(scores)
    return f"{afresh:.1f}|{started:.1f}|{gains.mean():+.1f} ± {gains.std(ddof=1) / np.sqrt(DRAWS):.1f}"


def main() -> None:
    data = ppe.read(sys.argv[1])
    codes = np.unique(np.asarray(data.labels), return_inverse=True)[1]
    # The rows that the starting model learns, and the new labels of the others.
    tasks = {
        "other classes": (codes <= codes.max() // 2, codes),
        "odd or even": (np.arange(len(data)) % 2 == 0, codes % 2),
    }
    print("|New task|Labels per class|Ridge head|Afresh|From the model|Difference|\n|-|-|-|-|-|-|")
    for name, (is_known, y) in tasks.items():
        start = ppe.PPEClassifier().fit(data[is_known], codes[is_known])
        for count in LABELS_PER_CLASS:
            for word, ridge in [("on", True), ("off", False)]:
                cells = accuracies(start, data[~is_known], y[~is_known], count, ridge)
                print(f"|{name}|{count}|{word}|{cells}|", flush=True)


if __name__ == "__main__":
    main()
