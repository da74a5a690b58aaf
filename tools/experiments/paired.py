"""Differences between two methods on shared folds, on one data set or averaged over several."""

from collections.abc import Sequence
from statistics import fmean, variance

from scipy.special import stdtrit

from .folds import FOLDS


def interval(differences: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The mean over the sets of their folds' mean difference, and the half width of its 95% interval.

    Each set's variance is corrected for overlapping folds, as in `ppe compare`. The sets are independent,
    so their variances add, with the Welch-Satterthwaite degrees of freedom.
    """
    mean = fmean(map(fmean, differences))
    parts = [((1 / len(own) + 1 / (FOLDS - 1)) * variance(own), len(own) - 1) for own in differences]
    total = sum(part for part, _ in parts)
    if not total:
        return mean, 0
    freedom = total**2 / sum(part**2 / own for part, own in parts)
    return mean, stdtrit(freedom, 0.975) * total**0.5 / len(differences)
