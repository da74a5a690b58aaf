"""Writes tests/fixtures/metrics.v1.json: predictions, and scikit-learn's scores of them.

python tools/metric_fixtures.py

A score is null where scikit-learn refuses it, gives NaN, or puts a constant in its place.
"""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn import metrics

PATH = Path(__file__).parent.parent / "tests/fixtures/metrics.v1.json"
Array = NDArray[Any]
Case = dict[str, Any]


def finite(score: float) -> float | None:
    return float(score) if np.isfinite(score) else None


def class_scores(labels: Array, probabilities: Array) -> dict[str, float]:
    classes, predicted = probabilities.shape[1], probabilities.argmax(1)
    area = precision = np.nan
    if len(set(labels)) == classes:
        chances = probabilities[:, 1] if classes == 2 else probabilities
        area = metrics.roc_auc_score(labels, chances, multi_class="ovr")
        precision = metrics.average_precision_score(labels, chances)
    average = "binary" if classes == 2 else "macro"
    return {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted, average=average, zero_division=np.nan),
        "roc_auc": area,
        "average_precision": precision,
    }


def class_case(labels: Array, probabilities: Array) -> Case:
    return case("labels", labels, probabilities, class_scores(labels, probabilities))


def value_scores(targets: Array, predictions: Array) -> dict[str, float]:
    return {
        "rmse": metrics.root_mean_squared_error(targets, predictions),
        "mae": metrics.mean_absolute_error(targets, predictions),
        "r2": metrics.r2_score(targets, predictions, force_finite=False),
    }


def value_case(targets: Array, predictions: Array) -> Case:
    return case("targets", targets, predictions, value_scores(targets, predictions))


def case_with_gaps(kind: str, answers: Array, predictions: Array) -> Case:
    """Each column is scored on its measured rows, and those that have a score are averaged."""
    columns = [(a[~np.isnan(a)], b[~np.isnan(a)]) for a, b in zip(answers.T, predictions.T, strict=True)]
    each = [
        value_scores(a, b) if kind == "targets" else class_scores(a, np.column_stack([1 - b, b]))
        for a, b in columns
        if len(a)
    ]
    scores = {name: float(np.nanmean([own[name] for own in each])) for name in each[0]}
    return case(kind, np.where(np.isnan(answers), np.array(None), answers), predictions, scores)


def case(kind: str, answers: Array, predictions: Array, scores: dict[str, float]) -> Case:
    return {
        kind: answers.ravel().tolist(),
        "outputs": predictions.shape[1],
        "predictions": predictions.ravel().tolist(),
        "scores": {name: finite(score) for name, score in scores.items()},
    }


def cases() -> list[Case]:
    """Predictions are multiples of a power of two, which are exact in float32 and often tied."""
    rng, made = np.random.default_rng(0), []
    for classes in (2, 3, 5):
        for rows in (1, 2, 6, 40):
            for steps in (2, 8, 256):
                labels = rng.choice(classes, rows, p=rng.dirichlet(np.full(classes, 4.0)))
                leaning = (np.eye(classes)[labels] + 4) / (4 * classes + 1)
                made.append(class_case(labels, rng.multinomial(steps, leaning) / steps))
    made.append(class_case(np.array([0, 1, 1, 0]), np.full((4, 2), 0.5)))
    made.append(class_case(np.zeros(3, int), np.array([[0.75, 0.25]] * 3)))
    for outputs in (1, 3):
        for rows in (1, 2, 25):
            targets = np.round(rng.normal(5, 10.0 ** np.arange(outputs), (rows, outputs)), 3)
            made.append(value_case(targets, np.round(8 * rng.normal(targets, 2)) / 8))
    made.append(value_case(np.array([[2.0, 1.0], [2.0, 3.0]]), np.array([[2.5, 1.0], [1.0, 2.0]])))
    for rows in (5, 30):
        chances = rng.integers(0, 9, (rows, 4)) / 8
        gaps = np.where(rng.random((rows, 4)) < [0, 0.3, 0.3, 1], np.nan, 0)
        made.append(
            case_with_gaps("several", gaps + (rng.random((rows, 4)) < chances * [1, 1, 0, 1]), chances)
        )
        made.append(case_with_gaps("targets", gaps + np.round(rng.normal(chances), 3), chances))
    return made


def main() -> None:
    warnings.simplefilter("ignore")
    head = f'{{"format_version": 1, "scikit_learn": "{sklearn.__version__}", "cases": [\n'
    PATH.write_text(head + ",\n".join(json.dumps(one, separators=(",", ":")) for one in cases()) + "\n]}\n")


if __name__ == "__main__":
    main()
