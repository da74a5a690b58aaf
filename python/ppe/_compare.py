"""Several methods on the same folds: the library's, the baselines, and a user's own."""

import json
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppe import _native
from ppe._columns import Numbers
from ppe._diagrams import Diagrams, data_of
from ppe._folds import folds_from, study_data
from ppe._messages import Listener, Verbose, describe, listening, warn
from ppe._options import Device, Path, config_of, fold_choice, placement, whole
from ppe._outside import Arena, Baseline, Contender, Estimator
from ppe._study import _job, _result
from ppe.baselines import METHODS

_MAX_TRIALS = 10_000
# It is hard to beat, and needs only scikit-learn.
_RIVAL = "statistics-boosting"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`, with the keys of `ppe compare --json`. It prints as a table.

    `comparison[name]` is that method's entry of `methods`.
    """

    task: str
    metric: str
    scheme: str
    selection: str
    baseline: float | None
    """The score of always predicting the majority class, or the mean."""
    folds: list[str]
    """Their names."""
    methods: list[dict[str, Any]]
    """Each one's `name`, `mean`, `std`, `difference` from the first, `folds`, `seconds` and more."""
    warnings: list[str]
    table: str = field(repr=False)

    def __getitem__(self, name: str) -> dict[str, Any]:
        return {entry["name"]: entry for entry in self.methods}[name]

    def __str__(self) -> str:
        return self.table

    def __repr__(self) -> str:
        return (
            f"<ppe.Comparison: {self.metric} of {len(self.methods)} method(s) on {len(self.folds)} fold(s)>"
        )


class _Request(NamedTuple):
    name: str
    method: Any
    """A name with any settings, or an estimator."""
    trials: int | None


def compare(
    X: Any,
    y: ArrayLike | None = None,
    *,
    methods: Iterable[Any] | Mapping[str, Any] | None = None,
    reference: str = "ppe",
    trials: int | None = None,
    spaces: Mapping[str, Mapping[str, Any]] | None = None,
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
) -> Comparison:
    """Scores each method on the same folds, and sets it against PPE, as `ppe compare` does.

    Parameters
    ----------
    methods : list or dict
        Names of the library's methods or of `ppe.baselines.METHODS`, scikit-learn estimators, or pairs
        of a name and either. `"atol-forest+centres=32"` changes a setting, and `"atol-forest:10"` gives
        one method a search of 10 trials. By default the library's methods and `statistics-boosting`.
    reference : str
        The method that comes first, and that the others are set against.
    trials : int
        The search budget of every method. By default none is tuned.
    spaces : dict
        By a baseline's or an estimator's name, what its search varies, as for `RandomizedSearchCV`.
    strategy : {"screening", "halving", "full"}
        Unless it is "full", a method in Python judges each candidate by one seed.
    selection : {"nested", "pooled"}

    The others are those of `cross_validate`. `max_memory`, `checkpoint` and `executor` serve the library's
    own methods.
    """
    start, config, place = time.perf_counter(), config_of(settings), placement(device, max_memory, threads)
    requests = _requests(
        [*_native.Comparison.names(), _RIVAL] if methods is None else methods, reference, trials
    )
    if whole("seeds", seeds) == 0:
        raise ValueError("`seeds` is 0\nhelp: use at least 1")
    if report is not None:
        _native.Comparison.check_report(report)
    data = study_data(
        X, y, config, groups=groups, splits=splits, covariates=covariates, sample_weight=sample_weight
    )
    comparison = _native.Comparison(data, config, fold_choice(folds, scheme), seeds, (strategy, selection))
    tested = folds_from(comparison.folds(for_judging=False), data)
    # The folds take the place of any splits, which an estimator's `fit` would refuse.
    has_rows = not isinstance(X, Diagrams) and (isinstance(X, list | tuple) or hasattr(X, "shape"))
    rows = X if has_rows else Diagrams(data_of(X if isinstance(X, Diagrams) else data, splits=None))
    labels = tested.data.labels if y is None or tested.truth.ndim > 1 else np.ravel(y)
    arena = Arena(comparison, tested, rows, labels, config, place, seeds)
    contenders = _contenders(requests, arena, spaces or {})
    comparison.check([own for own in requests if own.name not in contenders])
    if tested.data.covariates and config.get("covariates", True):
        # An estimator gets X alone, which holds them only if it is a `Diagrams`.
        in_x = isinstance(arena.X, Diagrams) and arena.X.covariates
        blind = ", ".join(name for name, own in contenders.items() if isinstance(own, Estimator))
        if blind and not in_x:
            comparison.note(
                f"{blind}: the covariates are not read, as X lacks them; give X as a `Diagrams` that has them"
            )

    with listening(verbose) as listener:
        # Only running a user's estimator shows whether it works, so those go before hours are spent.
        early = [name for name, own in contenders.items() if isinstance(own, Estimator)]
        order = early + [own.name for own in requests if own.name not in early]
        progress = {name: listener and _within(listener, name, order) for name in order}
        results = {name: contenders[name].run(progress[name]) for name in early}
        for request in requests:
            name = request.name
            if name in contenders:
                comparison.add(name, *results.get(name) or contenders[name].run(progress[name]))
                continue
            with _job(place, False, checkpoint, None, executor, workers) as job:
                comparison.train(request, job._replace(progress=progress[name]))
    if report is not None:
        try:
            comparison.save_report(report, timedelta(seconds=time.perf_counter() - start))
        except (OSError, ValueError) as error:
            warn(f"the report was not written: {error}")
    return _result(Comparison, comparison.finish())


def _within(listener: Listener, name: str, order: list[str]) -> Listener:
    """One method's progress as the comparison's."""
    number, count = order.index(name), len(order)
    return lambda fraction, text: listener((number + fraction) / count, f"{name}{text and ', '}{text}")


def _requests(methods: Any, reference: str, trials: int | None) -> list[_Request]:
    """With the reference first."""
    if isinstance(methods, str):
        methods = methods.split(",")
    elif hasattr(methods, "fit"):
        methods = [methods]
    requests = [_request(own, trials) for own in (methods.items() if _is_named(methods) else methods)]
    first, names = _request(reference, trials), [own.name for own in requests]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'two methods are named {twice[0]!r}\nhelp: give pairs, such as ("mine", estimator)')
    first = requests.pop(names.index(first.name)) if first.name in names else first
    return [first, *requests]


def _is_named(methods: Any) -> bool:
    return isinstance(methods, Mapping) and methods is not METHODS


def _request(item: Any, trials: int | None) -> _Request:
    is_pair = isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)
    name, method = item if is_pair else (item if isinstance(item, str) else type(item).__name__, item)
    is_estimator = all(hasattr(method, own) for own in ("fit", "predict", "get_params"))
    if not isinstance(method, str) and (not is_estimator or isinstance(method, type)):
        raise ValueError(
            f"a method is {describe(method)}\nhelp: give a name, or an estimator with fit and predict"
        )
    if isinstance(method, str):
        method, trials = _budget(method, trials)
    name, trials = _budget(name, trials)
    if trials is not None and not 1 <= whole("trials", trials) <= _MAX_TRIALS:
        raise ValueError(f"{name} has {trials} trials\nhelp: use from 1 to {_MAX_TRIALS}")
    return _Request(name, method, trials)


def _budget(text: str, trials: int | None) -> tuple[str, int | None]:
    name, colon, ending = text.rpartition(":")
    return (name, int(ending)) if colon and ending.isdecimal() else (text, trials)


def _contenders(requests: list[_Request], arena: Arena, spaces: Mapping[str, Any]) -> dict[str, Contender]:
    """The methods that run in Python, by name."""
    found: dict[str, Contender] = {}
    for name, method, trials in requests:
        if not isinstance(method, str):
            found[name] = Estimator(name, arena, method, spaces.get(name), trials)
            continue
        first, *changes = _native.Comparison.parts(method)
        if first in METHODS:
            found[name] = Baseline(name, arena, first, dict(map(_setting, changes)), spaces.get(name), trials)
        elif first not in _native.Comparison.names() and "=" not in first and not first.endswith(".toml"):
            _check_word(arena, _Request(name, method, trials))
    budgets = {own.name: own.trials for own in requests}
    if unused := [name for name in spaces if name not in found or budgets[name] is None]:
        raise ValueError(
            f"nothing searches the space of {unused[0]!r}\n"
            "help: name a baseline or an estimator among `methods`, and give it `trials`"
        )
    return found


def _check_word(arena: Arena, request: _Request) -> None:
    """The library's refusal of an unknown name lists only its own."""
    try:
        arena.comparison.check([request])
    except ValueError as error:
        raise ValueError(f"{error}\nhelp: the baselines are {', '.join(METHODS)}") from None


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not a setting\nhelp: write one as in atol-forest+centres=32")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
