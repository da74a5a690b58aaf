"""Which tables an experiment prints, and which the pages of the manual can hold."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from . import methods, recipe_tables, tables
from .data import TU8
from .plans import Plan, plans
from .results import Result
from .tables import SMALL_SETS

START, END = "<!-- made by tools/experiment.py: ", "<!-- end of the experiment's table -->"
BLOCK = re.compile(f"({re.escape(START)}(\\S+) -->\n).*?(?={re.escape(END)})", re.DOTALL)
OF_RECIPE = {
    "default": recipe_tables.test_scores,
    "checks": recipe_tables.test_scores,
    "candidates": recipe_tables.validation_scores,
}


def of_plan(plan: Plan, results: Sequence[Result]) -> str:
    names = list(dict.fromkeys(data.name for data, _ in plan))
    return tables.scores(results, names, list({method.title: method for _, method in plan}.values()))


def of_experiment(experiment: str, plan: Plan, results: Sequence[Result]) -> str:
    if experiment in OF_RECIPE:
        return OF_RECIPE[experiment](results)
    return of_plan(plan, results) + ("\n" + tables.contrasts(results) if experiment == "table3" else "")


def other_sets(results: Sequence[Result]) -> str:
    """Only the methods that have a result there."""
    names = [name for name in TU8 if name not in SMALL_SETS]
    rows = [method for method in methods.ALL if any(tables.nearest(results, name, method) for name in names)]
    return tables.scores(results, names, rows)


TABLES: dict[str, Callable[[Sequence[Result]], str]] = {
    **OF_RECIPE,
    "small-sets": partial(tables.scores, names=SMALL_SETS, rows=methods.ALL),
    "other-sets": other_sets,
    "contrasts": tables.contrasts,
    "variations": partial(tables.variations, names=SMALL_SETS, rows=methods.ALL),
    **{name: partial(of_plan, plan) for name, plan in plans(has_mcb_c=False).items()},
}


def filled(page: Path, results: Sequence[Result]) -> str:
    def block(match: re.Match[str]) -> str:
        if match[2] not in TABLES:
            raise ValueError(f"{page}: the table {match[2]!r} is not one of {', '.join(TABLES)}")
        return match[1] + TABLES[match[2]](results)

    text = page.read_text(encoding="utf-8")
    made, blocks = BLOCK.subn(block, text)
    if not blocks or blocks != text.count(START):
        raise ValueError(f"{page} needs each table between the lines {START}NAME --> and {END}")
    return made
