"""What each experiment measures."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from . import data, methods
from .data import SHAPES, Data
from .folds import INNER_FOLDS
from .methods import Method

Plan = list[tuple[Data, Method]]

NOISY = tuple(data.noisy(step / 20) for step in range(8))
ENCODERS = (methods.FOURIER_TRANSFORMER, methods.MLP_TRANSFORMER)
CAPS = (512, 1024, 2048)


def capped(source: str) -> list[Data]:
    return [data.capped(source, cap) for cap in CAPS]


def every(sets: Sequence[Data], rows: Sequence[Method]) -> Plan:
    return list(product(sets, rows))


def plans(has_mcb_c: bool) -> dict[str, Plan]:
    benchmarks = (*data.GRAPHS, data.ORBITS)
    two_by_two = (methods.FOURIER_TRANSFORMER, methods.FOURIER_POOLED, *methods.IMAGE_CONTROLS)
    return {
        "table1": every(benchmarks, methods.TRANSFORMERS)
        + every(data.LARGE, methods.AT_SCALE)
        + every(data.GRAPHS, two_by_two),
        "table2": every(data.GRAPHS, methods.FAMILIES),
        "table3": every(data.GRAPHS, methods.CONTROLS),
        "table4": every(benchmarks, methods.FREQUENCIES),
        "noise": every(NOISY, ENCODERS),
        "cap": every(capped(data.MCB_C if has_mcb_c else SHAPES), [methods.PPE]),
        "donuts": every([data.DONUTS], methods.TRANSFORMERS),
    }


def recipe_plans(candidates: Sequence[Path] = ()) -> dict[str, Plan]:
    inner = [replace(one, folds=INNER_FOLDS) for one in data.UNTUNED]
    return {
        "default": every(data.UNTUNED, methods.COLUMNS),
        "checks": every(data.UNTUNED, methods.CHECKS),
        "candidates": every(inner, [methods.candidate(file) for file in candidates]),
    }
