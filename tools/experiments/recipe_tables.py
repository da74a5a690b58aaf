"""The default recipe's test scores, and the validation scores of candidates for it."""

from collections.abc import Sequence
from statistics import fmean

from .data import MOLHIV, TU8, UNTUNED
from .folds import FOLDS
from .methods import CHECKS, COLUMNS
from .results import PARTS, Result
from .tables import departures, mean_of_tu8, nearest, percent, table

NAMES = [data.name for data in UNTUNED]


def cell(result: Result | None) -> str:
    if result is None:
        return ""
    is_partial = result["folds"] < FOLDS and result["set"] != MOLHIV
    cpu = f"/{result['cpu_seconds']:.0f}" if "cpu_seconds" in result else ""
    notes = [
        f"{result['folds']} of {FOLDS} folds" * is_partial,
        departures(result),
        f"{result['seconds']:.0f}{cpu} s",
    ]
    return f"{percent(result['score'])} ({', '.join(filter(None, notes))})"


def test_scores(results: Sequence[Result]) -> str:
    default = COLUMNS[0]
    others = [method for method in COLUMNS[1:] if any(nearest(results, name, method) for name in NAMES)]
    # A part is scored in the default's own run.
    parts = [[own | {"score": own[key]} for own in results if key in own] for key in PARTS]

    def row(name: str) -> list[str]:
        alone = [percent((nearest(own, name, default) or {}).get("score")) for own in parts]
        first, *rest = (cell(nearest(results, name, method)) for method in (default, *others))
        return [name, first, *alone, *rest]

    rows = [row(name) for name in NAMES]
    columns = [*((own, default) for own in (results, *parts)), *((results, method) for method in others)]
    rows.insert(len(TU8), ["TU8", *(percent(mean_of_tu8(*column)) for column in columns)])
    checks, ways = [], dict[tuple[str, int], list[str]]()
    for method in (*COLUMNS, *CHECKS):
        for result in filter(None, (nearest(results, name, method) for name in NAMES)):
            ways.setdefault((result["device"], result["seeds"]), []).append(method.title)
            if method in CHECKS:
                checks.append([method.title, result["set"], cell(result), percent(result["majority"])])
    runs = [[", ".join(dict.fromkeys(titles)), *way] for way, titles in ways.items()]
    return "\n".join(
        [
            table(["Data", default.title, *PARTS.values(), *(method.title for method in others)], rows),
            table(["Check", "Data", "Score", "Majority class"], checks),
            table(["Results", "Device", "Seeds on each fold"], runs),
        ]
    )


def validation_scores(results: Sequence[Result]) -> str:
    """Each candidate's latest results. It has a mean only if it has a score on every set."""
    cells = {
        (result["method"].removeprefix("candidate "), result["set"]): result
        for result in results
        if result.get("config") is not None
    }
    candidates, names = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))

    def row(candidate: str) -> list[str]:
        own = [cells.get((candidate, name), {}) for name in names]
        scores = [result["score"] for result in own if result.get("score") is not None]
        mean = percent(fmean(scores)) if len(scores) == len(names) else ""
        seconds = sum(result.get("cpu_seconds", 0) for result in own)
        return [candidate, *(percent(result.get("score")) for result in own), mean, f"{seconds:.0f}"]

    return table(["Candidate", *names, "Mean", "CPU seconds"], map(row, candidates))
