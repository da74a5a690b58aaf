"""The mean test scores, in percent, that Heo, Kim and Yoo (2026) report in tables 1 to 4 and A1 to A4."""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

from .data import TU8
from .methods import Method


@cache
def by_title() -> dict[str, dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        return {row["method"]: row for row in csv.DictReader(file)}


def reported(method: Method, names: Sequence[str]) -> float | None:
    """The mean over these sets."""
    row = by_title()[method.title]
    figures = [row.get(name) for name in (["TU8"] if tuple(names) == TU8 else names)]
    return fmean(float(figure) for figure in figures if figure) if all(figures) else None
