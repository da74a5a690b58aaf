"""Persistence statistics: a few plain numbers about each diagram's points."""

import numpy as np
from scipy.special import entr

from ppe.baselines._points import Floats, Packed, Rows

_QUANTILES = [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]


def statistics(diagrams: Packed) -> Floats:
    """A row for each diagram, of zeros if it is empty.

    It has the number of points and the entropy of their lifetimes; then of the births, deaths, midpoints
    and lifetimes, the sum, mean, standard deviation, quantiles, interquartile range and range.
    """
    counts, owners = np.diff(diagrams.offsets), diagrams.owners()
    births, deaths = diagrams.pairs.T
    lifetimes, is_filled = deaths - births, counts > 0

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(owners, values, len(counts)), float)

    shares = lifetimes / total(lifetimes).clip(np.finfo(float).tiny)[owners]
    columns = [counts, total(entr(shares))]
    places = diagrams.offsets[:-1][is_filled] + np.outer(_QUANTILES, counts[is_filled] - 1)
    below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    for values in (births, deaths, (births + deaths) / 2, lifetimes):
        sums, ordered = total(values), _sorted_within(values, owners)
        means = sums / counts.clip(1)
        deviations = np.sqrt(total((values - means[owners]) ** 2) / counts.clip(1))
        at = np.zeros((len(_QUANTILES), len(counts)))
        at[:, is_filled] = ordered[below] + (places - below) * (ordered[above] - ordered[below])
        columns += [sums, means, deviations, *at, at[4] - at[2], at[-1] - at[0]]
    return np.stack(columns, axis=1, dtype=np.float32)


def _sorted_within(values: Floats, owners: Rows) -> Floats:
    """As float32, which fits in one integer with its owner. Those sort many times as fast as two keys."""

    def flipped(bits: Rows) -> Rows:
        # Negative floats have their bits in descending order.
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    keys = np.sort((owners << 32) + flipped(values.astype(np.float32).view(np.int32)))
    return flipped(keys.astype(np.int32)).view(np.float32)
