"""The methods of a comparison that run in Python. They predict; the library chooses and scores."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from ppe import _native
from ppe._folds import Fold, Folds, folds_from
from ppe._messages import Listener
from ppe._options import Placement, params_of
from ppe.baselines._learner import Lesson
from ppe.baselines._methods import METHODS, learner_of, settings_of
from ppe.baselines._points import Floats, Points, Rows

Values = dict[str, Any]
Predictor = Callable[[Rows], Floats]
# One seed's predictions, or None if it diverged.
Run = NDArray[np.float32] | None

# Those of the comparison's settings that the baselines follow, always and if they were asked for.
_DATA_KEYS = ["essential_points", "max_points", "class_weights", "use_covariates"]
_SCHEDULE_KEYS = ["epochs", "batch", "warmup", "patience"]


@dataclass(frozen=True)
class Arena:
    """What all methods share."""

    comparison: _native.Comparison
    folds: Folds
    """On which PPE is tested. They hold out validation rows only if its settings do."""
    X: Any
    """As the user gave it, if rows can be taken from that."""
    y: NDArray[Any] | None
    config: Values
    place: Placement
    seeds: int

    @cached_property
    def judging(self) -> list[Fold]:
        """On which candidates are judged. They always hold out validation rows."""
        return folds_from(self.comparison.folds(for_judging=True), self.folds.data).folds

    @property
    def classes(self) -> int | None:
        """How many one model tells apart. Each of several labels has a model of its own."""
        return {"regression": None, "multilabel": 2}.get(self.folds.task, len(self.folds.outputs))

    @cached_property
    def weights(self) -> Floats | None:
        return self.folds.data.sample_weight

    def seed(self, *path: int) -> int:
        return int(np.random.SeedSequence([self.config.get("seed", 0), *path]).generate_state(1)[0] >> 1)

    def merit(self, rows: Rows, predictions: Floats) -> float | None:
        return self.comparison.merit(rows.astype(np.uintp), np.ascontiguousarray(predictions, np.float32))


class _Candidate(NamedTuple):
    values: str
    validation: list[list[Run]]
    test: list[list[Run]]


class Contender:
    """A method with its candidates. Making one checks all that can be checked before training."""

    is_random: bool

    def __init__(self, name: str, arena: Arena, space: Mapping[str, Any], trials: int | None) -> None:
        self.name, self.arena = name, arena
        # The untuned method comes first, so that the others must beat it.
        self.candidates: list[Values] = [{}]
        if trials and space:
            is_grid = not any(hasattr(axis, "rvs") for axis in space.values())
            count = min(trials, len(ParameterGrid(dict(space)))) if is_grid else trials
            drawn = ParameterSampler(dict(space), count, random_state=arena.seed())
            self.candidates += [own for own in drawn if not self._is_untuned(own)][: trials - 1]

    def _parameters(self) -> Values:
        """All the settings of the untuned method."""
        raise NotImplementedError

    def _is_untuned(self, values: Values) -> bool:
        raise NotImplementedError

    def _fit(
        self, values: Values, seed: int, train: Rows, truth: NDArray[Any], validation: Rows
    ) -> Predictor:
        """One model. `truth` has a class's number, or a row of targets, for each of `train`."""
        raise NotImplementedError

    def _fit_outputs(self, values: Values, seed: int, train: Rows, validation: Rows) -> Predictor:
        """Several labels, or targets with gaps, have a model for each, which learns its measured rows."""
        weights, truth = self.arena.weights, self.arena.folds.truth
        is_labels = self.arena.folds.task == "multilabel"
        train = train if weights is None else train[weights[train] > 0]
        if not is_labels and not np.isnan(truth).any():
            return self._fit(values, seed, train, truth[train], validation)

        def fit(column: Floats) -> Predictor:
            measured = train[~np.isnan(column[train])]
            known = column[measured]
            if len(np.unique(known)) < 2:
                return lambda rows: np.full(len(rows), known[0] if len(known) else 0.0)
            # The metric is of all outputs together, so it cannot choose one model's epoch.
            answers = known.astype(np.intp) if is_labels else known[:, None]
            predict = self._fit(values, seed, measured, answers, validation[:0])
            return lambda rows: _probability(predict(rows)) if is_labels else predict(rows)[:, 0]

        each = [fit(column) for column in truth.T]
        return lambda rows: np.column_stack([predict(rows) for predict in each])

    def run(self, progress: Listener | None) -> tuple[list[_Candidate], timedelta, str]:
        """Judges the candidates and tests each fold's choice: what the library's `add` takes."""
        arena, start = self.arena, time.perf_counter()
        is_search = len(self.candidates) > 1
        seeds, judges = (arena.seeds, arena.comparison.judging_seeds()) if self.is_random else (1, 1)
        fits, done, failures = len(arena.folds) * (seeds + is_search * judges * len(self.candidates)), 0, 0

        def attempt(values: Values, place: int, seed: int, fold: Fold, parts: Sequence[Rows]) -> list[Run]:
            nonlocal done, failures
            if progress:
                progress(done / fits, f"fold {place + 1}")
            done += 1
            try:
                stopping = arena.folds[place].validation
                predict = self._fit_outputs(values, arena.seed(place, seed), fold.train, stopping)
                predictions: list[Any] = [np.ascontiguousarray(predict(rows), np.float32) for rows in parts]
                if all(np.isfinite(own).all() for own in predictions):
                    return predictions
            except FloatingPointError:
                pass
            failures += 1
            return [None] * len(parts)

        found = [_Candidate(_json(own), [], [[] for _ in arena.folds]) for own in self.candidates]
        choices = [0] * len(arena.folds)
        if is_search:
            for values, candidate in zip(self.candidates, found, strict=True):
                for place, (fold, tested) in enumerate(zip(arena.judging, arena.folds, strict=True)):
                    # If the tested model is the judged one, predicting now saves fitting it again.
                    parts = [fold.validation] + [fold.test] * np.array_equal(fold.train, tested.train)
                    runs = [attempt(values, place, seed, fold, parts) for seed in range(judges)]
                    candidate.validation.append([own[0] for own in runs])
                    candidate.test[place].extend(own[1] for own in runs if len(own) > 1)
            choices = arena.comparison.choose(found)
        has_validation = not is_search and all(len(fold.validation) for fold in arena.folds)
        for place, (fold, choice) in enumerate(zip(arena.folds, choices, strict=True)):
            tests, parts = found[choice].test[place], [fold.test] + [fold.validation] * has_validation
            runs = [
                attempt(self.candidates[choice], place, seed, fold, parts)
                for seed in range(len(tests), seeds)
            ]
            tests.extend(own[0] for own in runs)
            if has_validation:
                found[0].validation.append([own[1] for own in runs])
        if failures:
            arena.comparison.note(f"{self.name}: {failures} of {done} runs diverged, and have no score")
        return found, timedelta(seconds=time.perf_counter() - start), _json(self._parameters())


def _probability(scores: Floats) -> Floats:
    """That of the second of two classes. A margin of 0 becomes a half."""
    return np.asarray(scores[:, 1] if np.allclose(scores.sum(axis=1), 1) else expit(scores[:, 1]))


def _json(values: Values) -> str:
    def plain(value: Any) -> object:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list | tuple):
            return [plain(own) for own in value]
        is_plain = isinstance(value, str | int | None) or isinstance(value, float) and math.isfinite(value)
        return value if is_plain else repr(value)

    return json.dumps({key: plain(value) for key, value in values.items()})


class Baseline(Contender):
    """One of `ppe.baselines`. Its runs share the features that they would compute alike."""

    def __init__(
        self, name: str, arena: Arena, method: str, given: Values, space: Values | None, trials: int | None
    ) -> None:
        self.method, known, shared = method, METHODS[method], params_of(arena.comparison.settings())
        is_paper = arena.config.get("recipe") == "paper"
        keys = _DATA_KEYS + [key for key in _SCHEDULE_KEYS if is_paper or key in arena.config]
        self.shared, self.given = {key: shared.get(key) for key in keys if key in known.defaults}, given
        self.is_random = known.learner != "Svm"
        usual = {key: axis for key, axis in known.space.items() if key not in given}
        super().__init__(name, arena, usual if space is None else space, trials)
        for values in self.candidates:
            self._learner(values).check(len(arena.folds.data))
        self._points: dict[tuple[Any, ...], Points] = {}

    def run(self, progress: Listener | None) -> tuple[list[_Candidate], timedelta, str]:
        found = super().run(progress)
        self._points.clear()
        return found

    def _parameters(self) -> Values:
        return {"baseline": self.method, **self._settings({})}

    def _is_untuned(self, values: Values) -> bool:
        return self._settings(values) == self._settings({})

    def _settings(self, values: Values) -> Values:
        own, shared = self.given | values, self.shared
        # The recipe's warm-up is a share of the epochs, and so of a method's own.
        if "warmup" in shared and "warmup" not in self.arena.config and own.get("epochs") is not None:
            epochs = settings_of(self.method, {"epochs": own["epochs"]})["epochs"]
            shared = shared | {"warmup": shared["warmup"] * epochs / shared["epochs"]}
        return settings_of(self.method, shared | own)

    def _learner(self, values: Values) -> Any:
        settings, place = self._settings(values), self.arena.place
        return learner_of(self.method, settings, place.devices, place.threads)

    def _fit(
        self, values: Values, seed: int, train: Rows, truth: NDArray[Any], validation: Rows
    ) -> Predictor:
        arena, learner = self.arena, self._learner(values)
        reading = tuple(learner.settings[key] for key in ("essential_points", "max_points", "use_covariates"))
        if reading not in self._points:
            covariates = arena.folds.data.covariates or {} if reading[2] else {}
            self._points = {
                reading: Points(arena.folds.data.packed(), reading[0], reading[1], covariates.values())
            }
        points, stopping = self._points[reading], (validation, arena.merit) if len(validation) else None
        weights = None if arena.weights is None else arena.weights[train]
        learner.fit(Lesson(points, train, truth, arena.classes, seed, stopping, weights))
        return lambda rows: learner.predict(points, rows)


class Estimator(Contender):
    """A user's own. It is cloned for each run, and given rows of X and y in the form that they came in."""

    def __init__(
        self, name: str, arena: Arena, estimator: Any, space: Values | None, trials: int | None
    ) -> None:
        self.estimator, is_regression = clone(estimator), arena.classes is None
        has_tags = hasattr(estimator, "__sklearn_tags__")
        if has_tags and (is_classifier if is_regression else is_regressor)(estimator):
            kind, remedy = (
                ("classifier", "a regressor") if is_regression else ("regressor", 'task="regression"')
            )
            raise ValueError(f"{name} is a {kind}, but the task is {arena.folds.task}\nhelp: give {remedy}")
        if arena.weights is not None and not _weights_key(estimator):
            raise ValueError(
                f"the data has weights, but the `fit` of {name} takes no `sample_weight`\n"
                "help: use an estimator that does, or leave the weights out"
            )
        self.seeded = [key for key in estimator.get_params() if key.split("__")[-1] == "random_state"]
        self.is_random = bool(self.seeded)
        super().__init__(name, arena, space or {}, trials)
        for values in self.candidates:
            clone(estimator).set_params(**values)

    def _parameters(self) -> Values:
        # An inner estimator's own parameters follow its name, so a pipeline's `steps` says nothing more.
        own = {"class": self.estimator, **self.estimator.get_params()}
        names = {key: type(value).__name__ for key, value in own.items() if hasattr(value, "get_params")}
        return {key: value for key, value in (own | names).items() if key not in (*self.seeded, "steps")}

    def _is_untuned(self, values: Values) -> bool:
        own = self.estimator.get_params()
        return all(key in own and np.array_equal(own[key], value) for key, value in values.items())

    def _fit(
        self, values: Values, seed: int, train: Rows, truth: NDArray[Any], validation: Rows
    ) -> Predictor:
        arena = self.arena
        model = clone(self.estimator).set_params(
            **dict.fromkeys(self.seeded, seed) | clone(values, safe=False)
        )
        if arena.classes is None:
            answers = truth[:, 0] if truth.shape[1] == 1 else truth
        else:
            answers = truth if arena.y is None or arena.folds.task == "multilabel" else arena.y[train]
        with threadpool_limits(arena.place.threads):
            weights = {} if arena.weights is None else {_weights_key(model): arena.weights[train]}
            model.fit(_safe_indexing(arena.X, train), answers, **weights)

        def predict(rows: Rows) -> Floats:
            X = _safe_indexing(arena.X, rows)
            if arena.classes is None:
                return np.reshape(model.predict(X), (len(rows), -1))
            return _class_scores(model, X, dict(zip(answers.tolist(), truth, strict=True)), arena.classes)

        return predict


def _weights_key(estimator: Any) -> str:
    """The keyword by which `fit` hands weights to the last step, or nothing if that takes none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (key := _weights_key(last)) and f"{name}__{key}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else ""


def _class_scores(model: Any, X: Any, codes: Mapping[Any, int], classes: int) -> Floats:
    """A column for each class, from the most that the model tells."""
    methods = [name for name in ("predict_proba", "decision_function") if hasattr(model, name)]
    if not methods or not hasattr(model, "classes_"):
        return np.eye(classes)[[codes[label] for label in np.asarray(model.predict(X)).tolist()]]
    found = np.asarray(getattr(model, methods[0])(X))
    found = np.column_stack([-found, found]) if found.ndim == 1 else found
    scores = np.full((len(found), classes), min(0, 2 * found.min()), float)
    scores[:, [codes[label] for label in np.asarray(model.classes_).tolist()]] = found
    return scores
