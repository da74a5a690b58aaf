"""What all baselines share: how they are told what to learn, and how they answer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import ThreadpoolController

from ppe.baselines._points import Covariates, Floats, Points, Rows

Settings = Mapping[str, Any]
# Scores predictions for some rows; more is better.
Merit = Callable[[Rows, Floats], float | None]


class Lesson(NamedTuple):
    """The rows to learn from, and their answers. No other row's answer is here."""

    points: Points
    rows: Rows
    answers: NDArray[Any]
    """For each of `rows`, its class's number or its row of targets."""
    classes: int | None
    """Their number; None in a regression."""
    seed: int
    validation: tuple[Rows, Merit] | None = None
    """What chooses a network's epoch."""
    weights: Floats | None = None
    """How much each of `rows` counts."""


class Learner:
    """One method with its settings. A subclass sees classes that all occur, or standardised targets."""

    def __init__(self, kind: str, settings: Settings, device: str, threads: int | None) -> None:
        self.kind, self.settings, self.device, self.threads = kind, settings, device, threads

    def check(self, diagrams: int) -> None:
        """Refuses at once what `fit` could not do."""

    def fit(self, lesson: Lesson) -> None:
        self.classes, self.covariates = lesson.classes, Covariates(lesson.points, lesson.rows)
        if lesson.classes is None:
            self.scaler = StandardScaler().fit(lesson.answers)
            lesson = lesson._replace(answers=self.scaler.transform(lesson.answers))
        else:
            self.seen, answers = np.unique(lesson.answers, return_inverse=True)
            lesson = lesson._replace(answers=answers, classes=len(self.seen))
        if lesson.classes != 1:
            with self._threads():
                self._fit(lesson)

    def predict(self, points: Points, rows: Rows) -> Floats:
        """For each row the targets, or a score for each class: a probability, except from an SVM."""
        if not len(rows):
            return np.empty((0, self.classes or self.scaler.n_features_in_))
        if self.classes is not None and len(self.seen) == 1:
            return self._restored(np.ones((len(rows), 1)))
        with self._threads():
            return self._restored(self._predict(points, rows))

    def _fit(self, lesson: Lesson) -> None:
        raise NotImplementedError

    def _predict(self, points: Points, rows: Rows) -> Floats:
        raise NotImplementedError

    def _restored(self, outputs: Floats) -> Floats:
        """In the targets' units, or with a column for every class."""
        if self.classes is None:
            return outputs.reshape(len(outputs), -1) * self.scaler.scale_ + self.scaler.mean_
        scores = np.full((len(outputs), self.classes), min(0, 2 * outputs.min()), float)
        scores[:, self.seen] = outputs
        return scores

    def _weights(self, lesson: Lesson) -> Floats | None:
        is_balanced = lesson.classes is not None and self.settings["class_weights"] == "balanced"
        weights = lesson.weights
        if weights is None:
            return compute_sample_weight("balanced", lesson.answers) if is_balanced else None
        if is_balanced:
            sizes = np.bincount(lesson.answers, weights)
            weights = weights / np.where(sizes > 0, sizes, 1)[lesson.answers]
        # Their scale must not change what a penalty means.
        return np.asarray(weights / weights.mean())

    @contextmanager
    def _threads(self) -> Iterator[None]:
        with _pools(type(self).__name__).limit(limits=self.threads):
            yield


@cache
def _pools(learner: str) -> ThreadpoolController:
    """Finding the thread pools is slow, and only a new kind of learner can have loaded more."""
    return ThreadpoolController()
