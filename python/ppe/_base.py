"""What PPE's estimators share with the baselines': how they take diagrams and answers."""

from typing import Any

from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ppe import _columns, _native
from ppe._diagrams import Diagrams, data_of


class DiagramEstimator(BaseEstimator):
    columns: str | None = None
    parts: str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.dict = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags

    def _read(self, X: Any) -> Any:
        """X as it is, unless the parameters say how to read it."""
        threads = getattr(self, "threads", None)
        if self.columns is None and self.parts is None and threads is None:
            return X
        return data_of(X, {"columns": self.columns, "parts": self.parts, "threads": threads})

    def _training_data(self, X: Any, ignore_splits: bool, **columns: Any) -> Diagrams:
        data = Diagrams(self._read(X), **columns)
        if not ignore_splits and 0 < (tests := _native.marked_tests(data._data)) < len(data):
            raise ValueError(
                f"the `splits` of X mark {tests} of its {len(data)} diagrams as test rows\n"
                'help: fit the others, as in X[X.splits != "test"], or pass `ignore_splits=True` to `fit`'
            )
        return data

    def _labels_of(self, data: Diagrams, y: ArrayLike | None) -> tuple[NDArray[Any], list[str]]:
        """Each diagram's class, and its text."""
        given = self._required(data.labels if y is None else y)
        labels, words = column_or_1d(given, warn=True), _columns.texts("y", given)
        check_classification_targets(labels)
        return labels, words

    def _targets_of(self, data: Diagrams, y: ArrayLike | None) -> _columns.Table:
        return _columns.table("y", self._required((data.targets or data.labels) if y is None else y))

    def _required(self, y: object) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return y
