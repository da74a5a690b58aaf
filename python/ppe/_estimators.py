"""The scikit-learn estimators."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score

from ppe import _columns, _native
from ppe._base import DiagramEstimator
from ppe._columns import Numbers
from ppe._diagrams import Diagrams, answers, data_of, has_several_channels, model_input
from ppe._explanation import Explanation
from ppe._messages import Listener, Verbose, listening
from ppe._options import Device, Job, Path, Placement, config_for, params_of, placement, whole
from ppe._parameters import DOCUMENTATION, Parameters, Settings

if TYPE_CHECKING:
    from typing_extensions import Self

_Engine = _native.Model | _native.Pooled
_Call = Callable[[Any, Listener | None], NDArray[np.float32]]


class _Estimator(Parameters, TransformerMixin, DiagramEstimator):
    """Fitting, encoding, and keeping a model through files, pickles and changes of device."""

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        covariates: Numbers | None = None,
        sample_weight: ArrayLike | None = None,
        checkpoint: Path | None = None,
        report: Path | None = None,
        ignore_splits: bool = False,
        from_model: "_Estimator | Path | None" = None,
    ) -> "Self":
        """Trains on all of X, and forgets any earlier fit.

        Without y, a `Diagrams` gives its own labels or targets. `groups` are kept whole wherever rows are
        held out. `covariates` are numbers that the model reads beside the points. `sample_weight` says how
        much each diagram counts.
        `checkpoint` is a folder to save the work in and resume it from, and `report` one for an HTML report.
        A `Diagrams` whose splits mark some rows as `test` is refused, unless `ignore_splits` is True.
        `from_model` is a fitted estimator or a model file, whose coordinate maps and network are the start.
        """
        start = None if from_model is None else _model_of(from_model)
        if from_model is not self:
            self._forget()
        data = self._training_data(
            X, ignore_splits, groups=groups, covariates=covariates, sample_weight=sample_weight
        )
        with listening(self.verbose) as progress:
            self._fit(data, y, Job(self._placement(), progress, checkpoint, report, start=start))
        return self

    def transform(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[np.float32]:
        """One vector for each diagram."""
        return self._apply(self._engine().encode, X, covariates)

    def fit_transform(self, X: Any, y: ArrayLike | None = None, **options: Any) -> NDArray[np.float32]:
        """`fit`, then `transform` of the same diagrams and covariates."""
        data = Diagrams(self._read(X), covariates=options.pop("covariates", None))
        # Under `set_output`, `transform` would give a frame without the index of X.
        return self._apply(self.fit(data, y, **options)._engine().encode, data, None)

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The names of the columns of `transform`."""
        engine = self._engine()
        if isinstance(engine, _native.Pooled) and getattr(self, "pool", None) == "ranks":
            return np.array(engine.describe()["names"], dtype=object)
        return np.array([f"ppe{column}" for column in range(self.n_features_out_)], dtype=object)

    def save(self, path: Path) -> None:
        """Writes the command line's model file, which later versions read too."""
        self._model().save(path)

    @classmethod
    def load(cls, path: Path, **params: Any) -> "Self":
        """Reads a model file. `params` are those that say how to run it, such as `device`."""
        estimator = cls(**_for_running(params))
        estimator._adopt(_native.Model.load(path, estimator._placement()))
        return estimator

    @property
    def device_(self) -> str:
        """The device that the fitted model runs on in this process."""
        engine = self._engine()
        return engine.device() if isinstance(engine, _native.Model) else "cpu"

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_fitted" in state:
            state["_fitted"] = (isinstance(self._fitted, _native.Model), self._fitted.to_bytes())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A parameter that is newer than the pickle is at its default, which the class holds.
        super().__setstate__(dict(state))
        if "_fitted" in state:
            self._place(*state["_fitted"], may_fall_back=True)

    def _fit(self, data: Diagrams, y: ArrayLike | None, job: Job) -> None:
        raise NotImplementedError

    def _train(self, data: Diagrams, job: Job, task: str | None, columns: dict[str, Any]) -> None:
        if len(data) == 1:
            raise ValueError("X has 1 sample\nhelp: give a list with one entry for each diagram")
        config = self._config() | {"task": task}
        if isinstance(self, PPEEncoder):
            if self.method == "ridge" or self.members == 0:
                raise ValueError(
                    "a ridge head alone has no network to encode with\n"
                    "help: use another method, and at least one member"
                )
            config.setdefault("ridge", False)  # Encodings do not read the head.
        model, summary = _native.Model.fit(data_of(data, splits=None, **columns), config, job, job.start)
        self._keep(model)
        self.validation_score_: float | None = summary["validation"]
        self.history_: list[list[dict[str, float | None]]] = summary["history"]

    def _keep(self, engine: _Engine) -> None:
        about = engine.describe()
        self._fitted, self._placed = engine, self._placing()
        self._targets: list[str] = about.get("targets", [])
        self._outputs: list[str] = about.get("classes") or self._targets
        self.channels_: list[str] = about["channels"]
        self._needs_channels = has_several_channels(self.channels_)
        self.covariates_: list[str] = about.get("covariates", [])
        self.origin_: str | None = about["origin"]
        self.settings_: dict[str, Any] = about.get("training", {}).get("settings", {})
        self.n_features_out_: int = about["width"]

    def _adopt(self, model: _native.Model) -> None:
        """Takes a model from a file, with its settings, so that a clone trains one like it."""
        self._keep(model)
        training = model.describe()["training"]
        recorded = params_of(
            config_for(self.settings_) | {key: training.get(key) for key in ("recipe", "seed")}
        )
        for own in fields(Settings):
            setattr(self, own.name, recorded.get(own.name, own.default))

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name == "_fitted" or name[0] != "_" and name[-1] == "_"]:
            delattr(self, name)

    def _placing(self) -> tuple[Device, int | str | None, int | None, str | None]:
        return self.device, self.max_memory, self.threads, self.precision

    def _placement(self) -> Placement:
        return placement(*self._placing())

    def _place(self, is_model: bool, stored: bytes, *, may_fall_back: bool) -> None:
        place = self._placement()
        self._fitted = (
            _native.Model(stored, place, may_fall_back) if is_model else _native.Pooled(stored, place.threads)
        )
        self._placed = self._placing()

    def _engine(self) -> _Engine:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` or `ppe.load`.")
        if self._placed != self._placing():
            self._place(isinstance(self._fitted, _native.Model), self._fitted.to_bytes(), may_fall_back=False)
        return self._fitted

    def _model(self) -> _native.Model:
        engine = self._engine()
        if isinstance(engine, _native.Pooled):
            raise ValueError("an encoder that was fitted without labels has no model file\nhelp: pickle it")
        return engine

    def _input(self, X: Any, covariates: Numbers | None) -> Any:
        return model_input(
            self._read(X),
            self._needs_channels,
            covariates,
            self.covariates_,
            self.origin_,
            self.ignore_origin,
        )

    def _apply(self, call: _Call, X: Any, covariates: Numbers | None) -> NDArray[np.float32]:
        if not self.verbose:
            return call(self._input(X, covariates), None)
        with listening(self.verbose) as progress:
            return call(self._input(X, covariates), progress)


class _Predictor(_Estimator):
    @property
    def targets_(self) -> list[str]:
        """The names of the targets, or of several labels. Empty for classes."""
        self._engine()
        return self._targets

    def novelty(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[np.float32]:
        """How unlike the training data each diagram is. Above 1 it is unlike all, and `predict` warns."""
        return self._apply(self._model().novelty, X, covariates)[:, 0]

    def explain(
        self,
        X: Any,
        *,
        output: object = None,
        covariates: Numbers | None = None,
        evaluations: int | None = None,
        seed: int = 0,
        csv: Path | None = None,
        plot: Path | None = None,
        verbose: Verbose | None = None,
    ) -> list[Explanation]:
        """Divides each diagram's prediction among its points, as `ppe explain` does.

        `output` is a class, or a label's or target's name; by default the likeliest, or the first target.
        `evaluations` is the most parts of one diagram that the model is run on. `csv` and `plot` name
        a table and an SVG picture to write.
        """
        model, data = self._model(), Diagrams(self._input(X, covariates))
        outputs = self._outputs_by_name()
        name = next((name for name, own in outputs.items() if own == output), str(output))
        question = {
            "output": None if output is None else name,
            "evaluations": None if evaluations is None else whole("evaluations", evaluations),
            "seed": whole("seed", seed),
            "csv": csv,
            "plot": plot,
        }
        with listening(self.verbose if verbose is None else verbose) as progress:
            each = model.explain(data._data, question, progress)
        points, channels, offsets = data.packed()
        return [
            Explanation(outputs[one.pop("output")], points=points[a:b], channels=channels[a:b], **one)
            for one, a, b in zip(each, offsets[:-1], offsets[1:], strict=True)
        ]

    def _outputs_by_name(self) -> dict[str, Any]:
        return {name: name for name in self._outputs}

    def _mean_score(self, metric: Callable[..., float], X: Any, y: Any, weights: ArrayLike | None) -> float:
        """The mean of each target's score on its measured rows, among the targets that define one."""
        (names, truth), found = _columns.table("y", y, self._targets), self.predict(X)
        if set(names) & set(self._targets):
            if sorted(names) != sorted(self._targets):
                raise ValueError(f"y has the columns {names}\nhelp: give one for each of {self._targets}")
            truth = truth[:, [names.index(name) for name in self._targets]]
        found = found.reshape(len(found), -1)
        if truth.shape != found.shape:
            raise ValueError(f"y has shape {truth.shape}, but the predictions have {found.shape}")
        counts = np.ones(len(truth)) if weights is None else _columns.weights(weights)
        columns = zip(truth.T, found.T, ~np.isnan(truth.T) & (counts != 0), strict=True)
        least = 2 if metric is r2_score else 1
        scores = [metric(a[at], b[at], sample_weight=counts[at]) for a, b, at in columns if at.sum() >= least]
        return float(np.mean(scores)) if scores else np.nan

    def predict(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[Any]:
        raise NotImplementedError


class PPEClassifier(ClassifierMixin, _Predictor):
    __doc__ = f"""Classifies persistence diagrams. Labels may be of any type that sorts, such as strings.

    A y of several columns gives each diagram several labels: 0, 1, or NaN where one was not measured.
    `classes_` then numbers them, and `targets_` names them.

    Parameters
    ----------{DOCUMENTATION}"""

    classes_: NDArray[Any]

    def predict(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[Any]:
        """Each diagram's likeliest class, or a row with the likelier value of each label."""
        chances = self.predict_proba(X, covariates=covariates)
        return (chances > 0.5).astype(int) if self.targets_ else self.classes_.take(chances.argmax(axis=1))

    def predict_proba(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[np.float32]:
        """One row for each diagram, with the probability of each of `classes_`."""
        return self._apply(self._model().predict, X, covariates).take(self._order, axis=1)

    def predict_set(
        self, X: Any, level: float = 0.9, *, covariates: Numbers | None = None
    ) -> NDArray[np.bool_]:
        """Conformal sets, which hold the right class for at least about the share `level` of new diagrams.

        Each row says which of `classes_` are in the set. With several labels the shape is
        (diagrams, labels, 2), for whether 0 is in it and whether 1 is.
        """
        sets = self._apply(partial(self._model().conformal, level), X, covariates) > 0
        return sets.reshape(len(sets), len(self._targets), 2) if self._targets else sets[:, self._order]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. With several labels, the mean of each one's on the rows in which it was measured."""
        if self.targets_:
            return self._mean_score(accuracy_score, X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def _fit(self, data: Diagrams, y: ArrayLike | None, job: Job) -> None:
        if data.labels is None and data.targets if y is None else _columns.is_table(y):
            self._train(data, job, "multilabel", {"labels": None, "targets": self._targets_of(data, y)})
            self._name(np.arange(len(self._outputs)), self._outputs)
            return
        labels, words = self._labels_of(data, y)
        classes, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        names = [words[row] for row in first]
        # With two classes the library chooses the metric, as it does for the command line.
        task = (
            None if len(names) == 2 and self.metric in (None, "roc_auc", "average_precision") else "classes"
        )
        self._train(data, job, task, {"labels": [names[code] for code in codes], "targets": None})
        self._name(classes, names)

    def _adopt(self, model: _native.Model) -> None:
        if model.describe()["task"] == "regression":
            raise ValueError("the model is a regression\nhelp: use PPERegressor.load or ppe.load")
        super()._adopt(model)
        if self._targets:
            self._name(np.arange(len(self._outputs)), self._outputs)
            return
        classes = np.unique(_columns.values_of(self._outputs))
        self._name(classes, [str(own) for own in classes])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _name(self, classes: NDArray[Any], names: list[str]) -> None:
        # The library sorts "9" before "10", and NumPy after.
        places = {name: place for place, name in enumerate(self._outputs)}
        self.classes_, self._order = classes, np.array([places[name] for name in names])

    def _outputs_by_name(self) -> dict[str, Any]:
        if self._targets:
            return super()._outputs_by_name()
        return {
            self._outputs[place]: own for place, own in zip(self._order, self.classes_.tolist(), strict=True)
        }


class PPERegressor(RegressorMixin, _Predictor):
    __doc__ = f"""Predicts one or more numbers from each persistence diagram. NaN in y is a gap.

    Parameters
    ----------{DOCUMENTATION}"""

    def predict(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[np.float64]:
        """Each diagram's values, in the shape that y had."""
        values = self._apply(self._model().predict, X, covariates).astype(np.float64)
        return values[:, 0] if self._is_flat else values

    def predict_interval(
        self, X: Any, level: float = 0.9, *, covariates: Numbers | None = None
    ) -> NDArray[np.float64]:
        """Conformal intervals, which hold the true value for about the share `level` of new diagrams.

        The shape is that of `predict`, with a last axis for the lower and the upper end.
        """
        ends = self._apply(partial(self._model().conformal, level), X, covariates).astype(np.float64)
        return ends if self._is_flat else ends.reshape(len(ends), len(self._targets), 2)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean of each target's R2 on the rows in which it was measured, if two or more have weight."""
        return self._mean_score(r2_score, X, y, sample_weight)

    def _fit(self, data: Diagrams, y: ArrayLike | None, job: Job) -> None:
        self._train(data, job, "regression", {"labels": None, "targets": self._targets_of(data, y)})
        self._is_flat = len(self._outputs) == 1 and (y is None or np.asarray(y).ndim < 2)

    def _adopt(self, model: _native.Model) -> None:
        if model.describe()["task"] != "regression":
            raise ValueError("the model has classes\nhelp: use PPEClassifier.load or ppe.load")
        super()._adopt(model)
        self._is_flat = len(self._outputs) == 1


@dataclass(kw_only=True, eq=False, repr=False)
class PPEEncoder(_Estimator):
    __doc__ = f"""Turns each persistence diagram into one vector.

    Fitted with y, it trains a model and gives that model's encodings. Without y it trains nothing, and
    pools Fourier features over each channel. Of the settings, only `frequencies`, `max_points` and
    `random_state` then count.

    Parameters
    ----------
    supervised : bool
        False ignores y, as in a Pipeline, and True requires it. By default, whether `fit` is given y.
    task : {{"classes", "binary", "multilabel", "regression"}}
        What y is. By default that follows from its values.
    pool : {{"sum", "mean", "lifetime", "ranks"}}
        How the features are pooled without a model. Distances between "ranks" need no scaling, and their
        columns are named by channel. They ignore y.{DOCUMENTATION}"""

    supervised: bool | None = None
    task: str | None = None
    pool: str = "sum"

    def _fit(self, data: Diagrams, y: ArrayLike | None, job: Job) -> None:
        if self.supervised and self.pool == "ranks":
            raise ValueError('ranks are made without labels\nhelp: leave out `supervised` or pool="ranks"')
        if not (y is not None and self.pool != "ranks" if self.supervised is None else self.supervised):
            if self.precision == "bf16":
                raise ValueError(
                    "encoding without a model has no products in bf16\nhelp: leave out `precision`"
                )
            if job.start is not None:
                raise ValueError(
                    "`from_model` needs labels or targets to learn\nhelp: give y, or use its `transform`"
                )
            self._keep(_native.Pooled.fit(data._data, self._config(), self.pool, job.placement.threads))
            return
        if y is None and data.labels is None and data.targets is None:
            raise ValueError("a supervised PPEEncoder requires y to be passed, but the target y is None")
        self._train(data, job, self.task, answers(y, self.task))


def _model_of(given: object) -> _native.Model:
    if isinstance(given, _Estimator):
        return given._model()
    if isinstance(given, str | os.PathLike):
        return _native.Model.load(given, placement("cpu", None, None))
    raise TypeError(
        f"`from_model` is a {type(given).__name__}\nhelp: give a fitted estimator of ppe's, or a model file"
    )


def _for_running(params: dict[str, Any]) -> dict[str, Any]:
    """A model file's settings take the place of any others, so those are refused."""
    for own in fields(Settings):
        if own.name in params:
            raise ValueError(
                f"`{own.name}` is set by the model file\nhelp: to change it, use `set_params` and fit again"
            )
    return params


def load(path: Path, **params: Any) -> PPEClassifier | PPERegressor:
    """Reads a model file from `save` or `ppe train`. `params` say how to run it, such as `device`."""
    model = _native.Model.load(path, PPEClassifier(**_for_running(params))._placement())
    estimator = (
        PPERegressor(**params) if model.describe()["task"] == "regression" else PPEClassifier(**params)
    )
    estimator._adopt(model)
    return estimator
