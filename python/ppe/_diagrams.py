"""A data set of diagrams, and its sources."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppe import _columns, _native
from ppe._columns import Numbers
from ppe._messages import Verbose, listening
from ppe._options import Path, whole

_MOST_FLOAT_CLASSES = 10
_Channels = int | str | Sequence[int | str]
_NO_COLUMNS = dict.fromkeys(
    ["labels", "targets", "covariates", "sample_weight", "ids", "groups", "splits", "channel_names", "origin"]
)


class Diagrams:
    """Persistence diagrams with what is known of them. It never changes, and is accepted as any X.

    `diagrams[i]` is a list with one array of shape (n, 2) for each channel. A channel is a homology
    dimension unless the channels are named. A slice, a mask or an array of rows gives a `Diagrams`,
    so scikit-learn's splitters keep each diagram with its covariates.

    Parameters
    ----------
    X : diagrams
        A list of arrays of shape (n, 2), of ripser.py's lists or GUDHI's, or of dicts of named
        diagrams; giotto-tda's padded array; or a `Diagrams`, whose columns stay unless given here.
    labels, ids, groups, splits : array-like of shape (diagrams,)
        Splits are `train`, `valid` and `test`, or fold numbers.
    targets, covariates : array-like of shape (diagrams,) or (diagrams, columns), DataFrame or dict
        Targets are amounts, or several labels of 0 or 1. NaN is a target that was not measured.
    sample_weight : array-like of shape (diagrams,)
        How much each diagram counts in training.
    channel_names : sequence of str
    origin : str
        How the diagrams were made. A model refuses diagrams that record another origin than its own.
    columns, parts, channels, diagonal, essential
        How to read X, as for `read`.
    """

    notes: tuple[str, ...] = ()
    """How `read` understood the files."""

    def __init__(
        self,
        X: Any,
        *,
        labels: ArrayLike | None = None,
        targets: Numbers | None = None,
        covariates: Numbers | None = None,
        sample_weight: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        splits: ArrayLike | None = None,
        channel_names: Sequence[str] | None = None,
        origin: str | None = None,
        columns: str | None = None,
        parts: str | None = None,
        channels: _Channels | None = None,
        diagonal: str | None = None,
        essential: float | None = None,
    ) -> None:
        options = dict(
            columns=columns, parts=parts, channels=channels, diagonal=diagonal, essential=essential
        )
        options = {name: own for name, own in options.items() if own is not None}
        if options and isinstance(X, Diagrams):
            raise ValueError(
                f"a `Diagrams` has been read already\nhelp: give {list(options)} where it is made"
            )
        words = {"labels": labels, "ids": ids, "groups": groups, "splits": splits}
        words["channel_names"] = channel_names
        given: dict[str, Any] = {
            name: _columns.texts(name, own) for name, own in words.items() if own is not None
        }
        for name, numbers in [("targets", targets), ("covariates", covariates)]:
            if numbers is not None:
                given[name] = _columns.table(name, numbers)
        if sample_weight is not None:
            given["sample_weight"] = _columns.weights(sample_weight)
        if origin is not None:
            given["origin"] = origin
        self._data: _native.Data = data_of(X, options, **given)

    @classmethod
    def from_packed(
        cls, points: ArrayLike, channels: ArrayLike, offsets: ArrayLike, **columns: Any
    ) -> "Diagrams":
        """From the arrays of `packed`. `columns` are the keywords of the constructor."""
        pairs = np.require(points, np.float64, ["C", "A"])
        if pairs.shape[1:] != (2,):
            raise ValueError(f"`points` has shape {pairs.shape}\nhelp: give an array of shape (n, 2)")
        numbers = _columns.indices("channels", channels, np.uint16)
        bounds = _columns.indices("offsets", offsets, np.uintp)
        return cls(cls(_native.Data.from_packed(pairs, numbers, bounds, _NO_COLUMNS)), **columns)

    def packed(self) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]:
        """Copies of all points (n, 2), their channels (n,), and where each diagram starts (diagrams + 1,)."""
        points, channels, offsets = self._data.packed()
        return points, channels.astype(np.intp), offsets.astype(np.intp)

    def channel(self, channel: int | str) -> list[NDArray[np.float64]]:
        """Each diagram's points in one channel, given by its number or name, as GUDHI's vectorisers take."""
        names = self.channel_names or []
        if isinstance(channel, str) and channel not in names:
            raise ValueError(f"there is no channel {channel!r}\nhelp: give a number, or one of {names}")
        points, channels, offsets = self.packed()
        chosen = np.flatnonzero(channels == (names.index(channel) if isinstance(channel, str) else channel))
        return np.split(points[chosen], np.searchsorted(chosen, offsets[1:]))[:-1]

    def summary(self) -> dict[str, Any]:
        """Counts and ranges, as `ppe inspect --json` gives them."""
        return self._data.summary()

    def plot(self, path: Path) -> None:
        """Draws the diagrams by class and channel as an SVG file."""
        self._data.plot(path)

    @property
    def labels(self) -> NDArray[Any] | None:
        """Each diagram's class: integers, whole floats or bools if all are, and otherwise strings."""
        return self._values("labels")

    @property
    def groups(self) -> NDArray[Any] | None:
        """Each diagram's group, such as its patient."""
        return self._values("groups")

    @property
    def splits(self) -> NDArray[Any] | None:
        """Each diagram's split or fold."""
        return self._values("splits")

    @property
    def ids(self) -> list[str] | None:
        """Each diagram's name in outputs."""
        return self._texts("ids")

    @property
    def channel_names(self) -> list[str] | None:
        """The names of channels 0, 1, and so on."""
        return self._texts("channel_names")

    @property
    def targets(self) -> dict[str, NDArray[np.float64]] | None:
        """The numbers that a regression predicts, or the several labels, by name."""
        return self._numbers("targets")

    @property
    def covariates(self) -> dict[str, NDArray[np.float64]] | None:
        """The numbers that a model reads beside the points, by name."""
        return self._numbers("covariates")

    @property
    def sample_weight(self) -> NDArray[np.float64] | None:
        """How much each diagram counts in training."""
        return None if self._known["sample_weight"] is None else np.array(self._known["sample_weight"])

    @property
    def origin(self) -> str | None:
        """How the diagrams were made, if known."""
        origin: str | None = self._known["origin"]
        return origin

    @cached_property
    def n_channels(self) -> int:
        """The length of `diagrams[i]`."""
        return self._data.channel_count()

    @property
    def shape(self) -> tuple[int]:
        """`(len(diagrams),)`, by which scikit-learn knows to index this as an array."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self._data)

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> list[NDArray[np.float64]]: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | NDArray[Any]) -> "Diagrams": ...
    def __getitem__(self, key: Any) -> "list[NDArray[np.float64]] | Diagrams":
        if isinstance(key, int | np.integer):
            row = int(key)
            if not -len(self) <= row < len(self):
                raise IndexError(f"there is no diagram {row} in a set of {len(self)}")
            return self._data.channels_of(row % len(self), self.n_channels)
        rows = np.arange(len(self))[key]
        return Diagrams(self._data.subset(_columns.indices("the index", rows, np.uintp)))

    def __iter__(self) -> Iterator[list[NDArray[np.float64]]]:
        return (self[row] for row in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return self._data.equals(other._data) if isinstance(other, Diagrams) else NotImplemented

    def __repr__(self) -> str:
        known = "".join(f", {name}" for name, own in self._known.items() if own is not None)
        return f"<ppe.Diagrams: {len(self)} in {self.n_channels} channel(s){known}>"

    def __getstate__(self) -> tuple[Any, ...]:
        return (*self._data.packed(), self._data.columns())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._data = _native.Data.from_packed(*state)

    @cached_property
    def _known(self) -> dict[str, Any]:
        return self._data.columns()

    def _texts(self, name: str) -> list[str] | None:
        return None if self._known[name] is None else list(self._known[name])

    def _values(self, name: str) -> NDArray[Any] | None:
        return None if self._known[name] is None else _columns.values_of(self._known[name])

    def _numbers(self, name: str) -> dict[str, NDArray[np.float64]] | None:
        if self._known[name] is None:
            return None
        names, matrix = self._known[name]
        return dict(zip(names, matrix.T.copy(), strict=True))


def data_of(X: Any, options: Mapping[str, Any] | None = None, /, **columns: Any) -> _native.Data:
    """X as the extension holds it, with converted `columns` in place of its own. None removes one."""
    data = X._data if isinstance(X, Diagrams) else X
    if not columns:
        return _native.Data(data, None, options)
    own = data.columns() if isinstance(data, _native.Data) else _NO_COLUMNS
    return _native.Data(data, own | columns, options)


def refuse_bare_arrays(X: Any) -> _native.Data:
    """X for a model of several channels, to which one result of ripser.py would be several diagrams."""
    data = data_of(X)
    data.refuse_bare()
    return data


def has_several_channels(channels: Sequence[str]) -> bool:
    return len({name.removesuffix(" (essential)") for name in channels}) > 1


def model_input(
    X: Any,
    needs_channels: bool,
    covariates: Numbers | None,
    names: list[str],
    origin: str | None,
    ignore_origin: bool,
) -> Any:
    """X for a model that reads the covariates `names`, and whose training data had this `origin`.

    It stays as it is unless something must be added, so that a small call converts it only once.
    """
    is_read = isinstance(X, Diagrams | _native.Data)
    columns: dict[str, Any] = {"origin": origin} if ignore_origin and is_read else {}
    if covariates is not None:
        columns["covariates"] = _columns.table("covariates", covariates, names)
    X = refuse_bare_arrays(X) if needs_channels else X
    return data_of(X, **columns) if columns or is_read else X


def answers(y: ArrayLike | None, task: str | None) -> dict[str, Any]:
    """y as columns: targets if it can only be amounts or a table, else labels, for the library to judge."""
    if y is None:
        return {}
    if task in ("regression", "multilabel") or task is None and _columns.is_table(y):
        return {"labels": None, "targets": _columns.table("y", y)}
    values = np.asarray(y)
    if values.dtype.kind == "O" and all(isinstance(own, Real) for own in values.flat):
        values = values.astype(np.float64)
    # A gap among whole numbers is a missing class, which is refused, unless the task is given.
    has_fractions = values.dtype.kind == "f" and bool((values != np.round(values))[~np.isnan(values)].any())
    if task is None and has_fractions:
        return {"labels": None, "targets": _columns.table("y", y)}
    # Many whole floats may be classes or amounts. Given as both, they make the library ask which.
    is_float = all(isinstance(own, float | np.floating) for own in np.asarray(y).flat)
    is_open = task is None and is_float and len(np.unique(values)) > _MOST_FLOAT_CLASSES
    return {"labels": _columns.texts("y", y), "targets": _columns.table("y", y) if is_open else None}


def labelled(X: Any, y: ArrayLike | None, task: str | None, **columns: Any) -> _native.Data:
    """The data of a study."""
    return data_of(Diagrams(X, **columns), **answers(y, task))


def read(
    path: Path | Sequence[Path],
    *,
    labels: Path | None = None,
    columns: str | None = None,
    label_columns: str | None = None,
    parts: str | None = None,
    channels: _Channels | None = None,
    diagonal: str | None = None,
    essential: float | None = None,
    decimal_comma: bool = False,
    decimal_point: bool = False,
    encoding: str | None = None,
) -> Diagrams:
    """Reads files and folders as the command line does, with its options.

    They may be tables, Ripser's output, .npy, .npz or JSON, or a folder of those for each class.
    The result's `notes` say how they were understood.
    """
    options = {name: own for name, own in locals().items() if name != "path"}
    data, notes = _native.read([path] if isinstance(path, str | os.PathLike) else list(path), options)
    diagrams = Diagrams(data)
    diagrams.notes = tuple(notes)
    return diagrams


def write(path: Path, X: Any, y: ArrayLike | None = None, *, compress: bool = False, **columns: Any) -> None:
    """Writes ppe's own .npz or a long .csv, by the ending of `path`. Both read back without loss.

    `y` is labels, or targets if it has fractions or several columns. `columns` are the keywords of
    `Diagrams`. `compress` deflates a .npz, which saves most where values repeat, and is slower.
    """
    labelled(X, y, None, **columns).write(path, bool(compress))


def orbit_diagrams(
    per_class: int = 1000, points: int = 1000, *, seed: int = 0, noise: float = 0.0, verbose: Verbose = False
) -> Diagrams:
    """The labelled alpha diagrams of orbits in five classes, as `ppe diagrams orbit`. ORBIT5K by default."""
    choice = whole("per_class", per_class), whole("points", points), whole("seed", seed), noise
    with listening(verbose) as progress:
        return Diagrams(_native.orbits(choice, progress))


def graph_diagrams(
    path: Path,
    *,
    recipe: str = "default",
    times: Sequence[float] | None = None,
    node_labels: bool = True,
    task: int | None = None,
    split: str | None = None,
    verbose: Verbose = False,
) -> Diagrams:
    """The labelled diagrams of a TUDataset or an OGB graph set, as `ppe diagrams graphs`."""
    with listening(verbose) as progress:
        return Diagrams(_native.graphs(path, (recipe, times, node_labels), (task, split), progress))
