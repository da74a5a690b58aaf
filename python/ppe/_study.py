"""Cross-validation and search. The library trains all their runs as groups."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppe import _native
from ppe._columns import Numbers
from ppe._folds import study_data
from ppe._messages import Verbose, listening
from ppe._options import Device, Job, Path, Placement, config_of, fold_choice, params_of, placement, whole
from ppe._parcels import Parcels

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The result of `cross_validate`, with the keys of `ppe cv --json`. It prints as a table.

    Scores of classes are fractions. One that is not defined is None.
    """

    task: str
    metric: str
    mean: float | None
    """The mean of the folds' test scores."""
    std: float | None
    """Their standard deviation."""
    baseline: float | None
    """The score of always predicting the majority class, or the mean."""
    validation: float | None
    """The mean validation score. Choose settings by this, never by `mean`."""
    metrics: dict[str, dict[str, float | None]]
    """`mean`, `std`, `baseline` and `pooled` for every metric that suits the task."""
    per_output: list[dict[str, Any]]
    """With several labels or targets, each one's `name`, its `measured` rows, and its `metrics` on those."""
    coverage: list[dict[str, float]]
    """At each `level`, the share of test answers that the conformal intervals or sets `covered`."""
    network_alone: dict[str, Any] | None
    """The network's `mean`, `validation`, `folds` and `metrics` alone, if the model also has a ridge head."""
    ridge_alone: dict[str, Any] | None
    """The same for the ridge head without the network."""
    scheme: str
    folds: list[dict[str, Any]]
    """Each fold's `name`, `score`, the scores of its `seeds`, its `metrics` and its `runs`."""
    settings: dict[str, Any]
    """What the recipe came to."""
    warnings: list[str]
    outputs: list[str]
    """The classes or targets, in the order of the columns of `predictions`."""
    rows: NDArray[np.intp]
    """The diagrams that were tested, in ascending order."""
    row_folds: NDArray[np.intp]
    """For each of `rows`, the place of its fold."""
    predictions: NDArray[np.float32]
    """For each of `rows`, the probabilities or values from the models that never saw it."""
    table: str = field(repr=False)

    def __str__(self) -> str:
        return self.table

    def __repr__(self) -> str:
        return f"<ppe.{type(self).__name__}: {self.metric} {self.mean} on {len(self.folds)} fold(s)>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Scores) or type(other) is not type(self):
            return NotImplemented
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b for a, b in pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Scores):
    """The result of `search`: the test scores of each fold's choice, and the keys of `ppe search --json`."""

    strategy: str
    selection: str
    space: dict[str, Any]
    stages: list[dict[str, Any]]
    trials: list[dict[str, Any]]
    """Each trial's `values` and its `validation` score. None has a test score."""
    fold_choices: list[int]
    """For each fold, the trial that was tested on it."""
    chosen: int
    """The trial that the validation rows of all folds chose."""
    config: dict[str, Any]
    """That trial, under the keys of a configuration file."""

    @property
    def best_params(self) -> dict[str, Any]:
        """The chosen trial as an estimator's parameters: `PPEClassifier(**findings.best_params)`."""
        return params_of(self.config | {"task": None})


def cross_validate(
    X: Any,
    y: ArrayLike | None = None,
    *,
    folds: int | None = None,
    seeds: int = 5,
    scheme: str | None = None,
    groups: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    covariates: Numbers | None = None,
    sample_weight: ArrayLike | None = None,
    device: Device = "auto",
    max_memory: int | str | None = None,
    threads: int | None = None,
    verbose: Verbose = False,
    checkpoint: Path | None = None,
    report: Path | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Scores:
    """Trains and scores every fold and seed together, as `ppe cv` does.

    Parameters
    ----------
    X, y : diagrams, and their labels or targets
        X is as for `Diagrams`. Without y, X is a `Diagrams` that has them.
    folds : int
        By default the data's `splits`, or else 10. Groups are kept whole.
    seeds : int
        The models that are tested on each fold.
    scheme : {"stratified", "grouped", "given", "fixed"}
    groups, splits, covariates, sample_weight
        As for `Diagrams`.
    device, max_memory, threads, verbose
        As for `PPEClassifier`. With an executor, the first three are each worker's.
    checkpoint : path
        A folder in which the work is saved as it goes. The same call resumes from it.
    report : path
        A folder for report.html and report.json.
    executor : concurrent.futures.Executor
        Trains whole groups of runs elsewhere. Dask's is `client.get_executor()`. On devices of one
        kind, the result is the same as without it.
    workers : int
        How many groups the executor can train at once. By default the size of a standard pool, or 16.
    **settings
        The settings of `PPEClassifier`, such as `epochs`, its `columns` and `parts`, and `task` and `seed`.
    """
    config = config_of(settings)
    data = study_data(
        X, y, config, groups=groups, splits=splits, covariates=covariates, sample_weight=sample_weight
    )
    with _job(placement(device, max_memory, threads), verbose, checkpoint, report, executor, workers) as job:
        found = _native.cross_validate(data, config, fold_choice(folds, scheme), whole("seeds", seeds), job)
    return _result(Scores, found)


def search(
    X: Any,
    y: ArrayLike | None = None,
    *,
    trials: int = 30,
    space: Mapping[str, Any] | None = None,
    strategy: str | None = None,
    selection: str | None = None,
    folds: int | None = None,
    seeds: int = 5,
    scheme: str | None = None,
    groups: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    covariates: Numbers | None = None,
    sample_weight: ArrayLike | None = None,
    device: Device = "auto",
    max_memory: int | str | None = None,
    threads: int | None = None,
    verbose: Verbose = False,
    checkpoint: Path | None = None,
    report: Path | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Findings:
    """Chooses settings on validation rows and cross-validates the choice, as `ppe search` does.

    Parameters
    ----------
    trials : int
        The most configurations to try.
    space : dict
        For each setting a list of choices, or a range such as `{"low": 1e-4, "high": 1e-2, "log": True}`.
        By default a space that suits the recipe, less the `settings` that are given.
    strategy : {"screening", "halving", "full"}
    selection : {"nested", "pooled"}

    The others are those of `cross_validate`.
    """
    config = config_of(settings)
    data = study_data(
        X, y, config, groups=groups, splits=splits, covariates=covariates, sample_weight=sample_weight
    )
    plan = {
        "trials": whole("trials", trials),
        "space": None if space is None else config_of(space),
        "strategy": strategy,
        "selection": selection,
    }
    with _job(placement(device, max_memory, threads), verbose, checkpoint, report, executor, workers) as job:
        found = _native.search(data, config, fold_choice(folds, scheme), whole("seeds", seeds), plan, job)
    found["config"] = {key: value for key, value in found["config"].items() if value is not None}
    return _result(Findings, found)


@contextmanager
def _job(
    place: Placement,
    verbose: Verbose,
    checkpoint: Path | None,
    report: Path | None,
    executor: Executor | None,
    workers: int | None,
) -> Iterator[Job]:
    parcels = None if executor is None else Parcels(executor, workers, place)
    try:
        with listening(verbose) as progress:
            yield Job(place, progress, checkpoint, report, parcels)
    finally:
        if parcels:
            parcels.cancel()


_Result = TypeVar("_Result", bound="DataclassInstance")


def _result(kind: type[_Result], found: dict[str, Any]) -> _Result:
    return kind(**{own.name: found[own.name] for own in fields(kind)})
