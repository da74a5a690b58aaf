"""Diagrams as the baselines read them: in parts whose points are finite and not under the diagonal."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

ABOVE, UNDER, ESSENTIAL = range(3)
_KINDS = 3
_MEMORY_BYTES = 2**30
# Later points may lie far outside a frame. Beyond this many spans, float32 could overflow.
_FARTHEST = 1e4

_Kept = TypeVar("_Kept", bound=NDArray[Any] | tuple[NDArray[Any], ...])


class Packed(NamedTuple):
    """The points of all diagrams, end to end."""

    pairs: Floats
    offsets: Rows

    @classmethod
    def of(cls, pairs: Floats, owners: Rows, diagrams: int) -> "Packed":
        return cls(pairs, np.searchsorted(owners, np.arange(diagrams + 1)))

    def owners(self) -> Rows:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def within(self, rows: Rows) -> Floats:
        """The points of those diagrams."""
        is_chosen = np.zeros(len(self.offsets) - 1, bool)
        is_chosen[rows] = True
        return self.pairs[np.repeat(is_chosen, np.diff(self.offsets))]

    def diagrams(self) -> list[Floats]:
        return [self.pairs[start:end] for start, end in zip(self.offsets[:-1], self.offsets[1:], strict=True)]

    def longest_lived(self, count: int) -> "Packed":
        if np.diff(self.offsets).max(initial=0) <= count:
            return self
        owners, (births, deaths) = self.owners(), self.pairs.T
        order = np.lexsort((births, births - deaths, owners))
        is_kept = np.arange(len(owners)) - self.offsets[owners] < count
        return Packed.of(self.pairs[order[is_kept]], owners[is_kept], len(self.offsets) - 1)


class Frame(NamedTuple):
    """A part, and the range of its coordinates that maps to [0, 1]."""

    part: int
    low: float
    high: float

    @property
    def kind(self) -> int:
        return self.part % _KINDS


class Points:
    """A data set's parts: for each channel its points of each kind. Those under the diagonal are mirrored.

    It remembers what is computed from it, by the fitted values that went in. Folds, seeds and
    candidates thus share that work exactly when they would repeat it.
    """

    def __init__(
        self,
        packed: tuple[Floats, Rows, Rows],
        essential_points: str,
        max_points: int | None,
        covariates: Iterable[Floats] = (),
    ) -> None:
        pairs, channels, offsets = packed
        owners, self.count = Packed(pairs, offsets).owners(), len(offsets) - 1
        self.covariates = np.column_stack([np.empty((self.count, 0)), *covariates])
        # Rows are (lower, upper), or twice the finite coordinate of an essential point.
        lower, upper = np.minimum(*pairs.T), np.maximum(*pairs.T)
        is_essential = np.isinf(lower) | np.isinf(upper)
        anchors = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0))
        upright = np.column_stack([anchors, np.where(is_essential, anchors, upper)])
        kinds = np.where(is_essential, ESSENTIAL, np.where(pairs[:, 1] < pairs[:, 0], UNDER, ABOVE))
        parts = channels * _KINDS + kinds
        self._parts: dict[int, Packed] = {}
        for part in np.flatnonzero(np.bincount(parts)).tolist():
            own = Packed.of(upright[parts == part], owners[parts == part], self.count)
            if part % _KINDS != ESSENTIAL:
                self._parts[part] = own if max_points is None else own.longest_lived(max_points)
            elif essential_points == "keep":
                self._parts[part] = own
        self._memory: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def frames(self, rows: Rows) -> list[Frame]:
        """One for each part in which `rows` have points; or if they have none, one for an empty part."""
        seen = ((part, own.within(rows)) for part, own in self._parts.items())
        frames = [Frame(part, float(own.min()), float(own.max())) for part, own in seen if len(own)]
        return frames or [Frame(-_KINDS, 0.0, 1.0)]

    def raw(self, part: int) -> Packed:
        return self._parts.get(part) or Packed(np.empty((0, 2)), np.zeros(self.count + 1, np.intp))

    def scaled(self, frame: Frame) -> Packed:
        """An essential point is born in the lower half of the range, and dies at its end."""
        pairs, offsets = self.raw(frame.part)
        pairs = ((pairs - frame.low) / (frame.high - frame.low or 1)).clip(-_FARTHEST, _FARTHEST)
        if frame.kind == ESSENTIAL:
            pairs = np.maximum(pairs / 2, [-np.inf, 1])
        return Packed(pairs, offsets)

    def remember(self, key: Hashable, compute: Callable[[], _Kept]) -> _Kept:
        if key not in self._memory:
            found = compute()
            size = sum(own.nbytes for own in found) if isinstance(found, tuple) else found.nbytes
            while self._memory and size + sum(own for _, own in self._memory.values()) > _MEMORY_BYTES:
                self._memory.popitem(last=False)
            self._memory[key] = found, size
        self._memory.move_to_end(key)
        return self._memory[key][0]

    def forget(self) -> None:
        self._memory.clear()


class Covariates:
    """Standardises the covariates as they are in `rows`. There may be none."""

    def __init__(self, points: Points, rows: Rows) -> None:
        known = points.covariates[rows]
        self.mean, self.width = known.mean(axis=0), known.shape[1]
        self.deviation = np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), np.inf)

    def __call__(self, points: Points, rows: Rows | slice = slice(None)) -> Floats:
        standardised = (points.covariates[rows] - self.mean) / self.deviation
        return np.asarray(standardised.clip(-_FARTHEST, _FARTHEST), np.float32)
