"""Results as Markdown. Of two results for one cell, the later counts."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from .methods import METHODS, Result
from .sets import FOLDS, MOLHIV, SETS, TU8

COLUMNS = ("default", "single", "atol", "structure", "paper")
START, END = "<!-- made by tools/accuracy.py -->\n", "<!-- end -->\n"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["-"] * len(head), *rows]
    return "".join("|" + "|".join(str(cell) or " " for cell in line) + "|\n" for line in lines)


def percent(score: float | None) -> str:
    return "" if score is None else f"{100 * score:.1f}"


def cell(result: Result | None) -> str:
    if result is None:
        return ""
    is_partial = result["folds"] < FOLDS and result["set"] != MOLHIV
    part = f"{result['folds']} of {FOLDS} folds, " if is_partial else ""
    cpu = f"/{result['cpu_seconds']:.0f}" if "cpu_seconds" in result else ""
    return f"{percent(result['score'])} ({part}{result['seconds']:.0f}{cpu} s)"


def test_scores(results: Sequence[Result]) -> str:
    cells = {(result["set"], result["method"]): result for result in results if "method" in result}

    def mean_of_tu8(method: str) -> str:
        own = [cells.get((name, method)) for name in TU8]
        scores = [result["score"] for result in own if result and result["folds"] == FOLDS]
        return percent(fmean(scores)) if len(scores) == len(TU8) else ""

    def row(name: str) -> list[object]:
        own = (mean_of_tu8(key) if name == "TU8" else cell(cells.get((name, key))) for key in COLUMNS)
        return [name, *own]

    names = (*TU8, "TU8", *SETS[len(TU8) :])
    main = table(["Data", *(METHODS[method].title for method in COLUMNS)], map(row, names))

    checks: list[list[str]] = []
    for method in (method for method in METHODS if method not in COLUMNS):
        own = [result for (_, other), result in cells.items() if other == method]
        rows = [[result["set"], cell(result), percent(result["majority"])] for result in own]
        checks += [[METHODS[method].title, *cells] for cells in rows or [["", "", ""]]]

    ways: dict[tuple[str, int], list[str]] = {}
    for (_, method), result in cells.items():
        ways.setdefault((result["device"], result["seeds"]), []).append(METHODS[method].title)
    runs = [[", ".join(dict.fromkeys(titles)), *way] for way, titles in ways.items()]
    return "\n".join(
        [
            main,
            table(["Check", "Data", "Score", "Majority class"], checks),
            table(["Results", "Device", "Seeds on each fold"], runs),
        ]
    )


def validation_scores(results: Sequence[Result]) -> str:
    """One row for each candidate. It has a mean only if it has a score on every set."""
    cells = {(result["candidate"], result["set"]): result for result in results if "candidate" in result}
    candidates, names = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))

    def row(candidate: str) -> list[str]:
        own = [cells.get((candidate, name), {}) for name in names]
        scores = [result["score"] for result in own if result.get("score") is not None]
        mean = percent(fmean(scores)) if len(scores) == len(names) else ""
        seconds = sum(result.get("cpu_seconds", 0) for result in own)
        return [candidate, *(percent(result.get("score")) for result in own), mean, f"{seconds:.0f}"]

    return table(["Candidate", *names, "Mean", "CPU seconds"], map(row, candidates))


def with_tables(page: str, tables: str) -> str:
    if START not in page or END not in page:
        raise ValueError(f"the page needs the lines {START.strip()} and {END.strip()}")
    return page[: page.index(START)] + START + tables + page[page.index(END) :]
