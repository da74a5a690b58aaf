"""Results as Markdown. A cell shows the result that is nearest to the protocol, whatever its score."""

import json
from collections.abc import Iterable, Sequence
from statistics import fmean

from . import methods
from .data import TU8
from .figures import reported
from .folds import FOLDS
from .methods import Method
from .paired import interval
from .results import Result

SMALL_SETS = ("MUTAG", "COX2", "DHFR")
LARGE_GAP = 3
CONTRASTS = {
    "Fourier − MLP, Transformer": (methods.FOURIER_TRANSFORMER, methods.MLP_TRANSFORMER),
    "Fourier − MLP, mean+sum": (methods.FOURIER_POOLED, methods.MLP_POOLED),
    "Fourier − raw, DeepSets": (methods.FOURIER_DEEPSETS, methods.RAW_DEEPSETS),
    "Transformer − mean+sum, Fourier": (methods.FOURIER_TRANSFORMER, methods.FOURIER_POOLED),
    "Transformer − mean+sum, MLP": (methods.MLP_TRANSFORMER, methods.MLP_POOLED),
}


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["-"] * len(head), *rows]
    return "".join("|" + "|".join(str(cell) or " " for cell in line) + "|\n" for line in lines)


def percent(score: float | None) -> str:
    return "" if score is None else f"{100 * score:.1f}"


def departures(result: Result) -> str:
    changes = {**result["changes"], **result["size"]}
    return ", ".join(f"`{key}={json.dumps(value).strip(chr(34))}`" for key, value in changes.items())


def nearest(results: Sequence[Result], name: str, method: Method) -> Result | None:
    def nearness(result: Result) -> tuple[int, ...]:
        return -len(result["changes"] | result["size"]), result["trials"], result["folds"], result["seeds"]

    own = [result for result in results if (result["set"], result["method"]) == (name, method.name)]
    return max((one for one in own if method.is_searched or not one["trials"]), key=nearness, default=None)


def mean_of_tu8(results: Sequence[Result], method: Method) -> float | None:
    """It needs every fold of all eight sets."""
    eight = [nearest(results, name, method) for name in TU8]
    whole = [result["score"] for result in eight if result and result["folds"] == FOLDS]
    return fmean(whole) if len(whole) == len(TU8) else None


def budget(result: Result) -> str:
    counts = f"{result['trials'] or 1} × {result['folds']} × {result['seeds']}"
    return f"{counts}, {departures(result)}".strip(", ")


def budgets(row: Sequence[Result | None]) -> str:
    """One for the row, or else one for each of its results."""
    each = [budget(result) for result in row if result]
    return "; ".join(each if len(set(each)) > 1 else each[:1])


def beside(ours: float | None, theirs: float | None) -> str:
    own = percent(ours)
    if theirs is None:
        return own
    is_far = ours is not None and abs(100 * ours - theirs) > LARGE_GAP
    return f"{f'**{own}**' if is_far else own} ({theirs:.1f})".strip()


def scores(results: Sequence[Result], names: Sequence[str], rows: Sequence[Method]) -> str:
    """Ours with the paper's in brackets."""
    has_mean = bool(set(names) & set(TU8))

    def row(method: Method) -> list[str]:
        own = [nearest(results, name, method) for name in names]
        cells = [
            beside(result["score"] if result else None, reported(method, [name]))
            for name, result in zip(names, own, strict=True)
        ]
        mean = beside(mean_of_tu8(results, method), reported(method, TU8))
        return [method.title, *cells, *[mean] * has_mean, budgets(own)]

    return table(["Method", *names, *["TU8"] * has_mean, "Trials × folds × seeds"], map(row, rows))


def contrast(results: Sequence[Result], names: Sequence[str], first: Method, second: Method) -> str:
    """Paired by fold. Both sides must depart from the protocol in the same way."""
    differences = []
    for name in names:
        one, other = nearest(results, name, first), nearest(results, name, second)
        if one and other and departures(one) == departures(other) and min(one["folds"], other["folds"]) > 1:
            differences.append([100 * (a - b) for a, b in zip(one["scores"], other["scores"], strict=False)])
    ours = "{:+.1f} ± {:.1f}".format(*interval(differences)) if len(differences) == len(names) else ""
    high, low = reported(first, names), reported(second, names)
    return ours if high is None or low is None else f"{ours} ({high - low:+.1f})".strip()


def contrasts(results: Sequence[Result]) -> str:
    groups: dict[str, Sequence[str]] = {name: [name] for name in SMALL_SETS}
    groups |= {"Mean of these three": SMALL_SETS} | {name: [name] for name in TU8} | {"TU8": TU8}
    rows = [
        [title, *(contrast(results, names, *pair) for pair in CONTRASTS.values())]
        for title, names in groups.items()
    ]
    return table(["Data", *CONTRASTS], rows)


def variations(results: Sequence[Result], names: Sequence[str], rows: Sequence[Method]) -> str:
    """The runs with changed settings that `scores` leaves out, with their validation scores."""
    shown = [nearest(results, name, method) for name in names for method in rows]
    titles = {method.name: method.title for method in reversed(rows)}
    others: dict[tuple[str, str], dict[str, Result]] = {}
    for result in results:
        if (
            result["set"] in names
            and result["method"] in titles
            and departures(result)
            and result not in shown
        ):
            others.setdefault((titles[result["method"]], budget(result)), {})[result["set"]] = result

    def cell(result: Result | None) -> str:
        return f"{percent(result['score'])} [{percent(result['validation'])}]" if result else ""

    lines = [[title, *(cell(own.get(name)) for name in names), how] for (title, how), own in others.items()]
    return table(["Method", *names, "Trials × folds × seeds"], lines)
