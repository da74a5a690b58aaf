"""The folds and metrics of a cross-validation, for scoring other methods by the same protocol."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppe import _columns, _native
from ppe._diagrams import Diagrams, labelled
from ppe._options import config_of, fold_choice


class Fold(NamedTuple):
    """Three disjoint arrays of rows. `validation` is empty unless the settings hold some out."""

    name: str
    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Folds:
    """The folds that `cross_validate` uses for the same arguments. scikit-learn takes it as a `cv`."""

    task: str
    """`classes`, `binary`, `multilabel` or `regression`."""
    metric: str
    """The score that heads the results."""
    scheme: str
    """`stratified`, `grouped`, `given` or `fixed`."""
    outputs: list[str]
    """The classes or targets, in the order of the columns of a prediction."""
    truth: NDArray[Any] = field(repr=False)
    """Each diagram's index into `outputs`, or its row of targets or labels, with NaN for a gap."""
    folds: list[Fold] = field(repr=False)
    data: Diagrams = field(repr=False)
    """The diagrams, with their answers."""

    def __len__(self) -> int:
        return len(self.folds)

    def __iter__(self) -> Iterator[Fold]:
        return iter(self.folds)

    def __getitem__(self, place: int) -> Fold:
        return self.folds[place]

    def split(
        self, X: object = None, y: object = None, groups: object = None
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Each fold's training and validation rows together, and its test rows."""
        if isinstance(X, Sized) and not isinstance(X, Mapping) and len(X) != len(self.data):
            raise ValueError(
                f"X has {len(X)} rows, but the folds are of {len(self.data)} diagrams\n"
                "help: make the folds from the same diagrams"
            )
        return ((np.union1d(fold.train, fold.validation), fold.test) for fold in self)

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """The number of folds."""
        return len(self)

    def score(self, rows: ArrayLike, predictions: ArrayLike) -> dict[str, float | None]:
        """Every metric that suits the task, or None where `rows` do not define it.

        `predictions` has a row for each of `rows`, with a probability or value for each of `outputs`.
        """
        chosen = _columns.indices("rows", np.arange(len(self.data))[np.asarray(rows)], np.uintp)
        values = _columns.table("predictions", np.asarray(predictions), self.outputs)[1]
        if len(values) != len(chosen) or not np.isfinite(values).all():
            raise ValueError(f"`predictions` must have finite values for each of the {len(chosen)} rows")
        return dict(_native.score(self.data._data, self.task, chosen, values.astype(np.float32)))


def make_folds(
    X: Any,
    y: ArrayLike | None = None,
    *,
    folds: int | None = None,
    scheme: str | None = None,
    groups: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    **settings: Any,
) -> Folds:
    """The folds of `cross_validate` and `search`, without training anything.

    Of `settings`, `seed` decides the rows, and `validation` or `recipe` the share held out.
    """
    config = config_of(settings)
    data = study_data(X, y, config, groups=groups, splits=splits)
    return folds_from(_native.folds(data, config, fold_choice(folds, scheme)), data)


def study_data(X: Any, y: ArrayLike | None, config: dict[str, Any], **columns: Any) -> _native.Data:
    """Takes the keys that say how to read X out of `config`."""
    data = Diagrams(X, columns=config.pop("columns", None), parts=config.pop("parts", None), **columns)
    if y is None and data.labels is None and data.targets is None:
        raise ValueError("the data has no labels\nhelp: give y, or a `Diagrams` with labels or targets")
    return labelled(data, y, config.get("task"))


def folds_from(found: dict[str, Any], data: _native.Data | Diagrams) -> Folds:
    """From what the library says of them."""
    found["folds"] = [Fold(name, *rows) for name, rows in found["folds"]]
    return Folds(**found, data=Diagrams(data))
