"""Results as Markdown. Figures of different machines never meet in one table."""

from collections.abc import Iterable
from dataclasses import dataclass

from .results import Machine, Record, Results
from .rows import COLD, ROWS, Row

NOISY = 0.25  # the range of the samples over their median


@dataclass(frozen=True, order=True)
class Time:
    seconds: float
    stopped: bool  # the true time is longer
    mode: str

    def __str__(self) -> str:
        return "> " * self.stopped + duration(self.seconds)

    def ratio(self, ours: "Time | None") -> str:
        if ours is None or ours.stopped:
            return ""
        return "> " * self.stopped + f"{self.seconds / ours.seconds:.2f}x"


def duration(seconds: float) -> str:
    unit, factor = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * factor
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def fastest(results: Results, machine: Machine, row: Row, modes: Iterable[str]) -> Time | None:
    records = (results.get(machine, row, mode) for mode in modes)
    timed = (record for record in records if "seconds" in record or "at_least" in record)
    times = (Time(r.get("seconds") or r["at_least"], "at_least" in r, r["mode"]) for r in timed)
    return min(times, default=None)


def verdict(row: Row, ours: Time | None, peer: Time | None) -> str:
    if row.target is None:
        return ""
    if ours is None or peer is None or ours.stopped:
        return f"{row.target:g}x"
    met = peer.seconds >= row.target * ours.seconds
    return f"{row.target:g}x, " + ("met" if met else "undecided" if peer.stopped else "**missed**")


def notes(row: Row, records: dict[str, Record]) -> str:
    def one_line(text: str) -> str:
        return " ".join(text.replace("|", "/").split())[:120]

    found = [f"{mode} failed: {one_line(r['error'])}" for mode, r in records.items() if "error" in r]
    if absent := [mode for mode in (row.ours[0], *row.rivals) if not records[mode]]:
        found.append("not run: " + ", ".join(absent))
    if len({record["tokens"] for record in records.values() if "tokens" in record}) > 1:
        found.append("**unequal batches**")
    if noisy := [mode for mode, record in records.items() if record.get("spread", 0) > NOISY]:
        found.append("noisy: " + ", ".join(noisy))
    scores = [f"{mode} {100 * r['mean']:.1f}%" for mode, r in records.items() if "mean" in r]
    return "; ".join(found + ["accuracy: " + ", ".join(scores)] * bool(scores))


def speed_cells(results: Results, machine: Machine, row: Row) -> list[str]:
    records = {mode: results.get(machine, row, mode) for mode in (*row.ours, *row.rivals, *row.beside)}
    ours, peer, beside = (
        fastest(results, machine, row, modes) for modes in (row.ours[:1], row.rivals, row.beside)
    )
    own = records[row.ours[0]]
    return [
        row.label,
        peer.ratio(ours) if peer else "",
        verdict(row, ours, peer),
        str(ours or ""),
        f"{peer} ({peer.mode})" if peer else "",
        f"{beside} ({beside.mode}) {beside.ratio(ours)}".strip() if beside else "",
        f"{own['share_of_floor']:.0%} ({own['floor']['bound']})" if "floor" in own else "",
        notes(row, records),
    ]


def start_cells(row: Row, own: Record, cold: Record) -> list[str]:
    memory, fit = own["memory"], own["fit"]
    sizes = (memory[name] for name in ("estimate", "peak", "driver"))
    return [
        row.label,
        *(duration(record["start_seconds"]) if "start_seconds" in record else "" for record in (own, cold)),
        *("" if size is None else f"{size / 2**20:,.0f} MiB" for size in sizes),
        f"{fit['batch']:,}",
        f"{fit['runs']:,}",
    ]


def markdown(head: str, lines: list[list[str]]) -> str:
    names = head.split("|")
    return "\n".join("|" + "|".join(cells) + "|" for cells in [names, ["-"] * len(names), *lines])


def describe(records: list[Record]) -> str:
    """The versions and the limits that these records were taken with."""
    names = {"torch": "PyTorch", "openvino": "OpenVINO"}
    parts = sorted({f"{name} {own[key]}." for own in records for key, name in names.items() if key in own})
    if limits := [record["limits"] for record in records if "limits" in record]:
        units = {"operations": "GFLOP/s", "exponentials": "G exponentials/s", "bytes": "GB/s"}
        best = {unit: max(own[name] or 0 for own in limits) for name, unit in units.items()}
        parts.append("Limits: " + ", ".join(f"{v / 1e9:,.0f} {unit}" for unit, v in best.items() if v) + ".")
    return " ".join(parts)


def tables(results: Results) -> str:
    parts = []
    for machine in results.machines():
        rows = ROWS[machine.device]
        records = [results.get(machine, row, mode) for row in rows for mode in (row.ours[0], *row.rivals)]
        beside = "Peer with shortcuts" + ("; cuDNN for attention" if machine.device == "cuda" else "")
        head = f"Work|Ratio|Target|Ours|Fastest peer|{beside}|Share of floor|Notes"
        parts += [f"### {machine.hardware}", describe(records)]
        parts.append(markdown(head, [speed_cells(results, machine, row) for row in rows]))
        starts = [
            start_cells(row, own, results.get(machine, row, COLD))
            for row in rows
            if (own := results.get(machine, row, row.ours[0])).get("fit") and "memory" in own
        ]
        if starts:
            head = "Work|Warm start|Cold start|Estimate|Peak|By the driver|Batch in 24 GB|Runs in 24 GB"
            parts.append(markdown(head, starts))
    return "\n\n".join(filter(None, parts))
