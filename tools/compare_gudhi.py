"""Runs `ppe diagrams` and GUDHI on the same input, compares every point, and times both.

python tools/compare_gudhi.py [FOLDER_OF_TU_ZIPS] [--per-class N] [--ppe PROGRAM]

Prints a Markdown table. Fails if any diagram differs by more than 1e-6.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gudhi_diagrams import ROUNDING, Array

TOLERANCE = 1e-6


def timed(command: list[str]) -> tuple[float, float]:
    """The command's wall-clock and CPU seconds."""

    def clocks() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    before = clocks()
    # BLAS threads only slow NumPy down on matrices this small.
    subprocess.run(
        command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def ordered(path: Path, shortest: float) -> tuple[Array, Array, Array]:
    """The labels, then each point's (diagram, channel) and coordinates, in a canonical order."""
    with np.load(path) as data:
        points, channels, offsets, labels = (
            data[name] for name in ("points", "channels", "offsets", "labels")
        )
    rows = np.repeat(np.arange(len(labels)), np.diff(offsets))
    # Sorting by birth, then death, would let rounding shuffle points whose births are equal.
    order = np.lexsort((points @ [1, np.pi], channels, rows))
    order = order[np.abs(points[order, 1] - points[order, 0]) >= shortest]
    return labels, np.c_[rows, channels][order], points[order]


def compare(name: str, arguments: list[str], ppe: str, shortest: float) -> bool:
    """Prints one row of the table, and says whether the diagrams agree."""
    reference = [sys.executable, str(Path(__file__).with_name("gudhi_diagrams.py"))]
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ppe.npz"), Path(folder, "gudhi.npz")
        wall, cpu = timed([ppe, "diagrams", *arguments, "-o", str(ours)])
        gudhi_wall, gudhi_cpu = timed([*reference, *arguments, "-o", str(theirs)])
        labels, places, points = ordered(ours, shortest)
        gudhi_labels, gudhi_places, gudhi_points = ordered(theirs, shortest)
    same_counts = np.array_equal(labels, gudhi_labels) and np.array_equal(places, gudhi_places)
    difference = float(np.abs(points - gudhi_points).max()) if same_counts else np.inf
    print(
        f"|{name}|{len(points):,}|{difference:.0e}|{wall:.2f}|{gudhi_wall:.2f}|{cpu:.2f}|{gudhi_cpu:.2f}|",
        flush=True,
    )
    return difference <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="holds TUDataset zip archives")
    parser.add_argument("--per-class", type=int, default=1000, help="orbits in each class; 0 skips them")
    parser.add_argument("--ppe", default="target/release/ppe")
    args = parser.parse_args()
    archives = sorted(args.folder.glob("*.zip")) if args.folder else []
    if not archives and (args.folder or not args.per_class):
        parser.error("there are no zip archives to compare on")

    print("|Data|Points|Largest difference|ppe, s|GUDHI, s|ppe, CPU s|GUDHI, CPU s|\n|-|-|-|-|-|-|-|")
    agreements = [
        compare(f"{archive.stem}, {recipe}", ["graphs", str(archive), "--recipe", recipe], args.ppe, 0)
        for archive in archives
        for recipe in ("paper", "default")
    ]
    if args.per_class:
        # Rounding decides whether a right triangle leaves a hole of almost no lifetime.
        arguments = ["orbit", "--per-class", str(args.per_class)]
        agreements.append(compare(f"{5 * args.per_class:,} orbits", arguments, args.ppe, ROUNDING))
    if not all(agreements):
        sys.exit(f"error: some diagrams differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
