"""A diagram's statistics or GUDHI's vectors, under a forest, boosting or an MLP of scikit-learn."""

import warnings
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ppe.baselines._centres import distinct
from ppe.baselines._learner import Learner, Lesson, Settings
from ppe.baselines._points import Floats, Frame, Points, Rows
from ppe.baselines._statistics import statistics

# The settings on which the vectors depend.
_KEYS = ["resolution", "bandwidth", "weight", "ramp", "normalise", "landscapes", "contrast"]
# On scaled points, a curve that is fitted to this has the samples that all training diagrams would give.
_WHOLE_RANGE = [np.array([[0.0, 1.0]])]
_INTERRUPTED = "Training interrupted by user"


class Summary:
    """One vector for each part of a diagram, fitted to `rows`."""

    def __init__(self, kind: str, settings: Settings, points: Points, rows: Rows, seed: int) -> None:
        self.kind, self.settings = kind, settings
        self.fitted = [(frame, self._fit(points, frame, rows, seed)) for frame in points.frames(rows)]

    def vectors(self, points: Points, rows: Rows) -> list[Floats]:
        shape = self.kind, *(self.settings.get(key) for key in _KEYS)
        return [
            points.remember((shape, *fitted), partial(self._transform, points, *fitted))[rows]
            for fitted in self.fitted
        ]

    def _fit(self, points: Points, frame: Frame, rows: Rows, seed: int) -> Hashable:
        """What is learned beside the frame."""
        if self.kind not in ("image", "atol"):
            return None
        # The statistics need no GUDHI.
        from gudhi.representations import Atol

        pairs = points.scaled(frame).within(rows)
        pairs = pairs if len(pairs) else _WHOLE_RANGE[0]
        if self.kind == "image":
            births, lifetimes = pairs[:, 0], pairs[:, 1] - pairs[:, 0]
            return births.min(), births.max(), lifetimes.min(), lifetimes.max()
        pairs, counts = distinct(pairs, seed)
        quantiser = KMeans(min(self.settings["centres"], len(pairs)), n_init=1, random_state=seed)
        return Atol(quantiser, contrast=self.settings["contrast"]).fit([pairs], sample_weight=[counts])

    def _vectoriser(self, learned: Any) -> Any:
        from gudhi.representations import BettiCurve, Landscape, PersistenceImage, Silhouette

        if self.kind == "atol":
            return learned
        resolution = self.settings["resolution"]
        if self.kind == "image":
            weight, bandwidth = self._weight(lambda point: point[1]), self.settings["bandwidth"]
            return PersistenceImage(bandwidth, weight, [resolution] * 2, learned).fit(_WHOLE_RANGE)
        if self.kind == "landscape":
            return Landscape(self.settings["landscapes"], resolution).fit(_WHOLE_RANGE)
        if self.kind == "silhouette":
            return Silhouette(self._weight(lambda point: point[1] - point[0]), resolution).fit(_WHOLE_RANGE)
        return BettiCurve(resolution).fit(_WHOLE_RANGE)

    def _weight(self, lifetime: Any) -> Any:
        weights = {
            "one": lambda point: 1,
            "lifetime": lifetime,
            "ramp": lambda point: min(lifetime(point) / self.settings["ramp"], 1),
        }
        return weights[self.settings["weight"]]

    def _transform(self, points: Points, frame: Frame, learned: Hashable) -> Floats:
        if self.kind == "statistics":
            return statistics(points.scaled(frame))
        vectoriser, diagrams = self._vectoriser(learned), points.scaled(frame).diagrams()
        filled = [row for row, own in enumerate(diagrams) if len(own)]
        # The first gives the width, even if all are empty. A silhouette whose weights are all 0 is 0 / 0.
        with np.errstate(invalid="ignore"):
            found = np.nan_to_num(vectoriser.transform(_WHOLE_RANGE + [diagrams[row] for row in filled]))
        if self.settings.get("normalise"):
            found /= found.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        vectors = np.zeros((len(diagrams), found.shape[1]), np.float32)
        # Subnormal numbers, as in a Gaussian's tail, slow every product that meets them.
        vectors[filled] = np.where(np.abs(found[1:]) < 1e-20, 0, found[1:])
        return vectors


class Standardiser:
    """Centres each column and divides it by its deviation, with a floor, since many pixels hardly vary."""

    def __init__(self, vectors: Floats) -> None:
        self.mean, deviations = vectors.mean(axis=0), vectors.std(axis=0)
        self.scale = np.maximum(deviations, 0.1 * deviations.max() or 1)

    def __call__(self, vectors: Floats) -> Floats:
        return (vectors - self.mean) / self.scale


class _SummaryLearner(Learner):
    head: Any

    def _fit(self, lesson: Lesson) -> None:
        self.summary = Summary(self.kind, self.settings, lesson.points, lesson.rows, lesson.seed)
        answers = lesson.answers[:, 0] if lesson.answers.shape[1:] == (1,) else lesson.answers
        self._fit_head(self._parts(lesson.points, lesson.rows), lesson._replace(answers=answers))

    def _predict(self, points: Points, rows: Rows) -> Floats:
        inputs = self._inputs(self._parts(points, rows))
        return self.head.predict(inputs) if self.classes is None else self.head.predict_proba(inputs)

    def _parts(self, points: Points, rows: Rows) -> list[Floats]:
        return self.summary.vectors(points, rows) + [self.covariates(points, rows)] * (
            self.covariates.width > 0
        )

    def _fit_head(self, parts: list[Floats], lesson: Lesson) -> None:
        raise NotImplementedError

    def _inputs(self, parts: list[Floats]) -> Floats:
        return np.hstack(parts)


class Forest(_SummaryLearner):
    def _fit_head(self, parts: list[Floats], lesson: Lesson) -> None:
        self.head = (RandomForestClassifier if lesson.classes else RandomForestRegressor)(
            self.settings["trees"],
            min_samples_leaf=self.settings["leaf"],
            max_features="sqrt",
            random_state=lesson.seed,
            n_jobs=self.threads or -1,
        ).fit(self._inputs(parts), lesson.answers, self._weights(lesson))
        # Threads would add the trees' votes in any order.
        self.head.n_jobs = 1

    def _inputs(self, parts: list[Floats]) -> Floats:
        # A split sees few columns, so covariates are repeated until they are a fifth of them.
        count = self.covariates.width
        copies = sum(own.shape[1] for own in parts[:-1]) // (4 * count) if count else 0
        return np.hstack(parts + parts[-1:] * (copies - 1))


class Boosting(_SummaryLearner):
    def _fit_head(self, parts: list[Floats], lesson: Lesson) -> None:
        # Trees see only a column's order, and many columns share theirs, as deaths and lifetimes do in H0.
        ranks = rankdata(np.hstack(parts), "dense", axis=0)
        self.columns = list({own.tobytes(): column for column, own in enumerate(ranks.T)}.values())
        trees = (HistGradientBoostingClassifier if lesson.classes else HistGradientBoostingRegressor)(
            max_iter=self.settings["trees"],
            learning_rate=self.settings["rate"],
            max_leaf_nodes=self.settings["leaves"],
            min_samples_leaf=self.settings["leaf"],
            max_features=float(self.settings["share"]),
            l2_regularization=self.settings["penalty"],
            # It would hold out rows of its own, with no regard for groups.
            early_stopping=False,
            random_state=lesson.seed,
        )
        self.head = trees if lesson.answers.ndim == 1 else MultiOutputRegressor(trees)
        self.head.fit(self._inputs(parts), lesson.answers, sample_weight=self._weights(lesson))

    def _inputs(self, parts: list[Floats]) -> Floats:
        return np.hstack(parts)[:, self.columns]


class Mlp(_SummaryLearner):
    def _fit_head(self, parts: list[Floats], lesson: Lesson) -> None:
        self.standardisers = [Standardiser(own) for own in parts]
        self.head = (MLPClassifier if lesson.classes else MLPRegressor)(
            hidden_layer_sizes=[self.settings["hidden"]] if self.settings["hidden"] else [],
            alpha=self.settings["penalty"],
            batch_size=min(self.settings["batch"], len(lesson.rows)),
            learning_rate_init=self.settings["rate"],
            max_iter=self.settings["epochs"],
            random_state=lesson.seed,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            # scikit-learn answers Ctrl-C with a warning and a half-trained model.
            warnings.filterwarnings("error", _INTERRUPTED)
            try:
                self.head.fit(self._inputs(parts), lesson.answers, sample_weight=self._weights(lesson))
            except UserWarning as warning:
                raise KeyboardInterrupt if _INTERRUPTED in str(warning) else warning from None

    def _inputs(self, parts: list[Floats]) -> Floats:
        return np.hstack([scale(own) for scale, own in zip(self.standardisers, parts, strict=True)])
