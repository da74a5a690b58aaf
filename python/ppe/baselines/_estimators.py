"""The scikit-learn estimators around every baseline."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ppe import _columns, _native
from ppe._base import DiagramEstimator
from ppe._columns import Numbers
from ppe._diagrams import Diagrams, model_input
from ppe._messages import warn
from ppe.baselines._learner import Learner, Lesson
from ppe.baselines._methods import METHODS, learner_of, settings_of
from ppe.baselines._points import Floats, Points

if TYPE_CHECKING:
    from typing_extensions import Self

_ONE_BY_ONE = "help: fit one to each column's measured rows, as `ppe.compare` does"
_PARAMETERS = """

    Parameters
    ----------
    method : str
        A name in `METHODS`, such as "atol-forest", "sliced-wasserstein-svm" or "perslay-image".
    random_state : int, RandomState or None
    device : str
        Where PyTorch runs: "auto", "cpu", "cuda" or "cuda:N".
    threads : int
        CPU threads; all cores by default.
    **settings
        Any of `METHODS[method].defaults`: see docs/methods.md. `set_params` takes them too.

    X, `covariates`, `sample_weight`, `columns` and `parts` are as for `PPEClassifier`.
"""


class _Baseline(DiagramEstimator):
    _learner: Learner

    def __init__(
        self,
        method: str = "atol-forest",
        *,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        threads: int | None = None,
        columns: str | None = None,
        parts: str | None = None,
        **settings: Any,
    ) -> None:
        self.method, self.random_state, self.device, self.threads = method, random_state, device, threads
        self.columns, self.parts, self._settings = columns, parts, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with the method's settings that were given."""
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> "Self":
        """Sets parameters and settings. `fit` refuses those that the method lacks."""
        super().set_params(**{key: params.pop(key) for key in super().get_params() if key in params})
        self._settings = self._settings | params
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_learner" in vars(self)

    def _begin(self, X: Any, ignore_splits: bool, **columns: Any) -> Diagrams:
        if self.__sklearn_is_fitted__():
            del self._learner
        self.settings_ = settings_of(self.method, self._settings)
        return self._training_data(X, ignore_splits, **columns)

    def _fit(self, data: Diagrams, answers: NDArray[Any], classes: int | None) -> "Self":
        if len(answers) != len(data) or len(data) < 2:
            raise ValueError(
                f"X has {len(data)} sample(s), and y has {len(answers)}\n"
                "help: give a list of at least two diagrams, and an answer for each"
            )
        learner = learner_of(self.method, self.settings_, self.device, self.threads)
        learner.check(len(data))
        self._channel_names, self._origin = data.channel_names, data.origin
        self.covariates_ = list(data.covariates or {}) if self.settings_["use_covariates"] else []
        self._channels = np.unique(data.packed()[1])
        self._needs_channels = len(self._channels) > 1
        random = check_random_state(self.random_state)
        seed = self.random_state if isinstance(self.random_state, numbers.Integral) else random.randint(2**31)
        points = self._points(data)
        learner.fit(
            Lesson(points, np.arange(len(data)), answers, classes, int(seed), weights=data.sample_weight)
        )
        points.forget()
        self._learner = learner
        return self

    def _points(self, data: Diagrams) -> Points:
        if self._origin and data.origin and data.origin != self._origin:
            raise ValueError(
                f"the diagrams were made as {data.origin!r}, and the training ones as {self._origin!r}\n"
                "help: make them in the same way, or give `list(X)`, which has no origin"
            )
        pairs, channels, offsets = data.packed()
        known, names = self._channel_names, data.channel_names
        if known and names:
            new = [name for name in names if name not in known]
            if foreign := [name for name in new if not _native.is_known_filtration(name, known)]:
                raise ValueError(f"X has the channels {foreign}\nhelp: the model knows only {known}")
            channels = np.array([(known + new).index(name) for name in names], np.intp)[channels]
        if unseen := np.isin(channels, self._channels, invert=True).sum():
            warn(f"points in channels that training never saw are left out ({unseen} here)")
        given = data.covariates or {}
        if lacking := [name for name in self.covariates_ if name not in given]:
            raise ValueError(f"the model needs the covariates {lacking}\nhelp: give them as in training")
        reading = self.settings_["essential_points"], self.settings_["max_points"]
        return Points((pairs, channels, offsets), *reading, [given[name] for name in self.covariates_])

    def _outputs(self, X: Any, covariates: Numbers | None) -> Floats:
        check_is_fitted(self)
        given = model_input(self._read(X), self._needs_channels, covariates, self.covariates_, None, False)
        points = self._points(Diagrams(given))
        return self._learner.predict(points, np.arange(points.count))


def _is_svm(estimator: _Baseline) -> bool:
    return estimator.method in METHODS and METHODS[estimator.method].learner == "Svm"


class BaselineClassifier(ClassifierMixin, _Baseline):
    __doc__ = f"Classifies persistence diagrams by a method other than PPE.{_PARAMETERS}"

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        covariates: Numbers | None = None,
        sample_weight: ArrayLike | None = None,
        ignore_splits: bool = False,
    ) -> "Self":
        """Trains on all of X. Without y, a `Diagrams` gives its own labels."""
        data = self._begin(X, ignore_splits, covariates=covariates, sample_weight=sample_weight)
        if _columns.is_table(y) or y is None and data.labels is None and data.targets:
            raise ValueError(f"a baseline learns one class for each diagram\n{_ONE_BY_ONE}")
        self.classes_, codes = np.unique(self._labels_of(data, y)[0], return_inverse=True)
        if len(self.classes_) == 1:
            raise ValueError(f"y has one class, {self.classes_[0]}\nhelp: give diagrams of two or more")
        return self._fit(data, codes, len(self.classes_))

    def predict(self, X: Any, *, covariates: Numbers | None = None) -> NDArray[Any]:
        """Each diagram's likeliest class."""
        likeliest = self._outputs(X, covariates).argmax(axis=1)
        return self.classes_.take(likeliest)

    @available_if(lambda estimator: not _is_svm(estimator))
    def predict_proba(self, X: Any, *, covariates: Numbers | None = None) -> Floats:
        """One row for each diagram, with the probability of each of `classes_`. An SVM has none."""
        return self._outputs(X, covariates)

    @available_if(_is_svm)
    def decision_function(self, X: Any, *, covariates: Numbers | None = None) -> Floats:
        """An SVM's score for each of `classes_`; or with two, the second's alone."""
        scores = self._outputs(X, covariates)
        return scores[:, 1] if len(self.classes_) == 2 else scores


class BaselineRegressor(RegressorMixin, _Baseline):
    __doc__ = f"Predicts one or more numbers from each diagram by a method other than PPE.{_PARAMETERS}"

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        covariates: Numbers | None = None,
        sample_weight: ArrayLike | None = None,
        ignore_splits: bool = False,
    ) -> "Self":
        """Trains on all of X. Without y, a `Diagrams` gives its own targets."""
        data = self._begin(X, ignore_splits, covariates=covariates, sample_weight=sample_weight)
        targets = self._targets_of(data, y)[1]
        if np.isnan(targets).any():
            raise ValueError(f"y has NaN, and a baseline takes no gaps\n{_ONE_BY_ONE}")
        self._is_flat = targets.shape[1] == 1 and (y is None or np.ndim(y) < 2)
        return self._fit(data, check_array(targets, input_name="y"), None)

    def predict(self, X: Any, *, covariates: Numbers | None = None) -> Floats:
        """Each diagram's values, in the shape that y had."""
        values = self._outputs(X, covariates)
        return values[:, 0] if self._is_flat else values
