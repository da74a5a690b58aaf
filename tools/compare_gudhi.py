"""Runs `ppe diagrams` and GUDHI on the same input, compares every point, and times both.

python tools/compare_gudhi.py [GRAPHS.zip ...] [--per-class N] [--ppe PROGRAM]

Beside the TUDataset and OGB archives given, it makes large graphs, planar clouds and orbits.
Prints a Markdown table. Fails if any diagram differs by more than 1e-6.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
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
    """The labels and splits, then each point's (diagram, channel) and coordinates, in a canonical order."""
    with np.load(path) as data:
        points, channels, offsets, labels = (
            data[name] for name in ("points", "channels", "offsets", "labels")
        )
        splits = data.get("splits", labels)
    rows = np.repeat(np.arange(len(labels)), np.diff(offsets))
    # Sorting by birth, then death, would let rounding shuffle points whose births are equal.
    order = np.lexsort((points @ [1, np.pi], channels, rows))
    order = order[np.abs(points[order, 1] - points[order, 0]) >= shortest]
    return np.c_[labels, splits], np.c_[rows, channels][order], points[order]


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


def write_large_graph(path: Path, nodes: int, edges: int) -> None:
    """A TUDataset of one graph: a random tree, whose leaves give many equal heights, and random edges."""
    rng = np.random.default_rng(0)
    children = np.arange(1, nodes)
    pairs = np.r_[np.c_[children, rng.integers(children)], rng.integers(nodes, size=(edges - nodes + 1, 2))]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("G_A.txt", "".join(f"{u}, {v}\n" for u, v in pairs + 1))
        archive.writestr("G_graph_indicator.txt", "1\n" * nodes)
        archive.writestr("G_graph_labels.txt", "1\n")


def write_clouds(path: Path) -> None:
    """Noisy circles in float32, and the same rounded to pixels, which repeat and line up."""
    rng = np.random.default_rng(0)
    angles = rng.random((100, 2000)) * 2 * np.pi
    circles = np.stack([np.cos(angles), np.sin(angles)], axis=-1) + rng.normal(0, 0.1, (100, 2000, 2))
    np.savez(path, points=np.r_[circles, np.round(50 * circles)].astype("f4"), labels=np.arange(200) // 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archives", type=Path, nargs="*", help="TUDataset or OGB zip archives")
    parser.add_argument("--per-class", type=int, default=1000, help="orbits in each class; 0 skips them")
    parser.add_argument("--ppe", default="target/release/ppe")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        sparse, dense, clouds = (Path(folder, name) for name in ("sparse.zip", "dense.zip", "clouds.npz"))
        write_large_graph(sparse, 2000, 3000)
        write_large_graph(dense, 500, 50_000)
        write_clouds(clouds)
        graphs = {
            f"{archive.stem}, {recipe}": [str(archive), "--recipe", recipe]
            for archive in args.archives
            for recipe in ("paper", "default")
        }
        graphs["2,000 nodes, 3,000 edges"] = [str(sparse)]
        graphs["the same, t = 0.01 and 1,000"] = [str(sparse), "--times", "0.01", "1000"]
        graphs["500 nodes, 50,000 edges"] = [str(dense)]
        planar = {"200 clouds of 2,000 points": ["clouds", str(clouds)]}
        if args.per_class:
            orbits = ["orbit", "--per-class", str(args.per_class)]
            planar[f"{5 * args.per_class:,} orbits"] = orbits
            planar["the same, noise 0.2"] = [*orbits, "--noise", "0.2"]

        print("|Data|Points|Largest difference|ppe, s|GUDHI, s|ppe, CPU s|GUDHI, CPU s|\n|-|-|-|-|-|-|-|")
        agreements = [compare(name, ["graphs", *rest], args.ppe, 0) for name, rest in graphs.items()]
        # Rounding decides whether a right triangle leaves a hole of almost no lifetime.
        agreements += [compare(name, arguments, args.ppe, ROUNDING) for name, arguments in planar.items()]
    if not all(agreements):
        sys.exit(f"error: some diagrams differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
