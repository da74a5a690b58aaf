"""The data sets, with their folds written into them, so that every method reads the same ones."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Diagrams = dict[str, Array]

TU8 = ("MUTAG", "PROTEINS", "COX2", "DHFR", "IMDB-BINARY", "IMDB-MULTI", "NCI1", "NCI109")
MOLHIV, ORBIT5K, SHAPES, SQUARED_SHAPES = "ogbg_molhiv", "ORBIT5K", "shapes20", "shapes20-squared"
SETS = (*TU8, ORBIT5K, MOLHIV, SHAPES, SQUARED_SHAPES)
FOLDS = 10
NEVER_TESTED = -1
GRAPH_OPTIONS = {"default": [], "structure": ["--no-node-labels"], "paper": ["--recipe", "paper"]}


class Failure(Exception):
    """One result could not be had; the others go on."""


def output_of(command: list[str], seconds: float | None = None) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as cause:
        raise Failure("the deadline passed") from cause
    except OSError as cause:
        raise Failure(str(cause)) from cause
    if done.returncode:
        raise Failure(done.stderr.strip())
    return done.stdout


@dataclass(frozen=True)
class Source:
    ppe: Path
    folder: Path
    scratch: Path

    def diagrams(self, name: str, kind: str) -> Diagrams:
        """Only graphs have diagrams of several kinds."""
        if name == SQUARED_SHAPES:
            radii = self.diagrams(SHAPES, kind)
            return radii | {"points": radii["points"] ** 2}
        is_graphs = name not in (ORBIT5K, SHAPES)
        made = self.scratch / (f"{name}.{kind}.npz" if is_graphs else f"{name}.npz")
        if not made.exists():
            if is_graphs:
                command = [self.ppe, "diagrams", "graphs", self.find(f"{name}.zip"), *GRAPH_OPTIONS[kind]]
            elif name == SHAPES:
                script = Path(__file__).parents[1] / "gudhi_diagrams.py"
                command = [sys.executable, script, "clouds", self.find(f"{name}.npz")]
            else:
                command = [self.ppe, "diagrams", "orbit"]
            output_of([*map(str, command), "-o", str(made)])
        with np.load(made) as data:
            return {
                key: data[key] for key in ("points", "channels", "offsets", "labels", "splits") if key in data
            }

    def find(self, file: str) -> Path:
        for path in self.folder.rglob(file):
            return path
        raise Failure(f"there is no {file} under {self.folder}")


def stratified(labels: Array, folds: int) -> Array:
    """Each row's fold."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    return np.argsort(order) % folds


def for_testing(data: Diagrams, folds: int) -> Diagrams:
    """With its own split, or else the first `folds` of ten folds."""
    if "splits" in data:
        return data
    numbers = stratified(data["labels"], FOLDS)
    return data | {"splits": np.where(numbers < folds, numbers, NEVER_TESTED)}


def for_choosing(data: Diagrams, folds: int) -> Diagrams:
    """Without the test rows of its own split or first fold. The rest make the first `folds` of three."""
    splits = for_testing(data, 1)["splits"]
    kept = splits != ("test" if "splits" in data else 0)
    sizes, labels = np.diff(data["offsets"]), data["labels"][kept]
    numbers, points = stratified(labels, 3), np.repeat(kept, sizes)
    return {
        "points": data["points"][points],
        "channels": data["channels"][points],
        "offsets": np.r_[0, np.cumsum(sizes[kept])],
        "labels": labels,
        "splits": np.where(numbers < folds, numbers, NEVER_TESTED),
    }


def shuffled(data: Diagrams) -> Diagrams:
    return data | {"labels": np.random.default_rng(1).permutation(data["labels"])}


def training_and_test_rows(splits: Array) -> list[tuple[Array, Array]]:
    if splits.dtype.kind == "U":
        return [(np.flatnonzero(splits == "train"), np.flatnonzero(splits == "test"))]
    return [(np.flatnonzero(splits != k), np.flatnonzero(splits == k)) for k in range(splits.max() + 1)]
