"""Runs ppe side by side with PyTorch and OpenVINO, and prints the tables of docs/performance.md.

python tools/side_by_side.py run --ppe target/release/ppe --data FOLDER --results RESULTS.jsonl
python tools/side_by_side.py table RESULTS.jsonl...
"""

import argparse
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from comparison.inputs import Inputs
from comparison.results import Machine, Results
from comparison.rows import DIAGRAMS, PROTOCOL, ROWS, Row
from comparison.sitting import Sitting
from comparison.table import tables
from comparison.turns import Turns

Entry = tuple[Row, str]


def parser() -> argparse.ArgumentParser:
    every = [row for rows in ROWS.values() for row in rows]
    sections = list(dict.fromkeys(row.section for row in every))
    modes = list(dict.fromkeys(mode for row in every for mode in (*row.ours, *row.rivals, *row.beside)))
    sets = list(dict.fromkeys(row.data for row in every))

    top = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = top.add_subparsers(dest="command", required=True)
    commands.add_parser("table", help="print the tables").add_argument("files", type=Path, nargs="+")
    add = commands.add_parser("run", help="measure, then print the tables").add_argument
    add("--ppe", type=Path, required=True, help="a release build")
    add("--data", type=Path, required=True, help="a folder with NAME.npz or NAME.zip for each TU set")
    add("--results", type=Path, required=True, help="each result is appended to this file at once")
    add("--device", choices=list(ROWS), default="cuda")
    add("--hardware", help="the machine's name in the results [default: the card's or the processor's]")
    for name, choices in (("sections", sections), ("sets", sets), ("modes", modes)):
        add(f"--{name}", nargs="+", choices=choices, default=choices, metavar="NAME", help=", ".join(choices))
    add("--resume", action="store_true", help="leave out what the results file has a time for")
    add("--jobs", type=int, default=cores(), help="cases that get ready side by side [default: the cores]")
    add("--seconds", type=float, default=0.5, help="about how long to time each case [default: 0.5]")
    add("--deadline", type=float, default=math.inf, help="stop after this many seconds in all")
    add("--patience", type=float, default=600, help="seconds for compiling, or for a whole process [600]")
    add("--cutoff", type=float, default=math.inf, help="stop a peer's process at this many times our time")
    return top


def cores() -> int:
    return len(os.sched_getaffinity(0))


def hardware(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else os.uname().machine}, {cores()} threads"


def phases(rows: list[Row]) -> Iterator[list[Entry]]:
    """Ours before the peer and likely winners first, so that a deadline costs the least."""
    for whole_processes in (False, True):
        chosen = [row for row in rows if (row.section in (PROTOCOL, DIAGRAMS)) == whole_processes]
        yield [(row, mode) for row in chosen for mode in row.ours]
        ranked = [
            (lag + place, row, mode)
            for row in chosen
            for lag, modes in ((0.0, row.rivals), (0.5, row.beside))
            for place, mode in enumerate(modes)
        ]
        yield [(row, mode) for _, row, mode in sorted(ranked, key=lambda entry: entry[0])]


def run(args: argparse.Namespace) -> Results:
    if not (args.ppe.is_file() and os.access(args.ppe, os.X_OK)):
        raise ValueError(f"{args.ppe} is not a program\nhelp: build it with cargo build --release")
    if not args.data.is_dir():
        raise ValueError(f"{args.data} is not a folder\nhelp: give the folder that holds NCI1.zip")
    for name in ("jobs", "seconds", "deadline", "patience", "cutoff"):
        if not getattr(args, name) > 0:
            raise ValueError(f"--{name} is {getattr(args, name)}; it must be above 0")
    turns = Turns(args.jobs, args.patience, time.monotonic() + args.deadline)
    machine = Machine(args.device, args.hardware or hardware(args.device))
    args.results.touch()
    results = Results([args.results])
    rows = [row for row in ROWS[args.device] if row.section in args.sections and row.data in args.sets]

    def wanted(row: Row, mode: str) -> bool:
        return mode in args.modes and not (args.resume and "seconds" in results.get(machine, row, mode))

    if not any(mode in args.modes for phase in phases(rows) for _, mode in phase):
        raise ValueError(f"the sections, sets and modes select nothing on {args.device}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(args.ppe.resolve(), args.data, Path(scratch))
        limits = args.seconds, args.patience, args.cutoff
        sitting = Sitting(machine, inputs, results, args.results, cores(), *limits)
        for phase in phases(rows):
            # Rows may share a measurement.
            distinct = {(row.data, row.case, mode): (row, mode) for row, mode in phase}.values()
            entries = (entry for entry in distinct if wanted(*entry) and time.monotonic() < turns.deadline)
            turns.run([job for entry in entries if (job := sitting.job(*entry))])
    return results


def main() -> None:
    args = parser().parse_args()
    # An exit unwinds, which ends the child processes; paused ones would otherwise stay.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        print(tables(run(args) if args.command == "run" else Results(args.files)))
    except (OSError, ValueError, subprocess.CalledProcessError) as cause:
        sys.exit(f"error: {cause}")


if __name__ == "__main__":
    main()
