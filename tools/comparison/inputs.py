"""The data files and batches that both sides read."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .rows import Row

# Random diagrams of one length: how many, and their points.
GENERATED = {"EVEN": (16, 1903), "HUGE": (2, 100_000), "ONE": (2, 30), "SHORT": (256, 29), "LONG": (4, 1896)}
LATENCY_POINTS = 30
PPE_SECONDS = 120


class InputError(Exception):
    pass


@dataclass
class Inputs:
    ppe: Path
    folder: Path
    scratch: Path
    drawn: dict[tuple[str, str], Path] = field(default_factory=dict)

    def source(self, name: str) -> list[str]:
        """The arguments with which `ppe diagrams` and tools/gudhi_diagrams.py make a data set."""
        if name == "ORBIT5K":
            return ["orbit"]
        archive = self.folder / f"{name}.zip"
        if not archive.exists():
            raise InputError(f"the data folder has no {archive.name}")
        return ["graphs", str(archive), "--recipe", "paper"]

    def data(self, name: str) -> Path:
        """NAME.npz of the data folder, or else one that is made now."""
        given, made = self.folder / f"{name}.npz", self.scratch / f"{name}.npz"
        if given.exists():
            return given
        if made.exists():
            return made
        if name in GENERATED:
            points = np.sort(np.random.default_rng(0).random((*GENERATED[name], 2)))
            save_even(made, points)
        elif name == "NCI1-30":
            with np.load(self.data("NCI1")) as data:
                starts = data["offsets"][:-1][np.diff(data["offsets"]) == LATENCY_POINTS]
                if len(starts) == 0:
                    raise InputError(f"NCI1 has no diagram of {LATENCY_POINTS} points")
                save_even(made, data["points"][starts[:, None] + np.arange(LATENCY_POINTS)])
        else:
            self._ppe("diagrams", *self.source(name), "-o", str(made))
        return made

    def batch(self, row: Row) -> Path:
        """A file with the rows that `ppe bench` times in this case."""
        if (row.data, row.case) not in self.drawn:
            path = self.scratch / f"batch-{len(self.drawn)}.json"
            (rows,) = json.loads(self._ppe("bench", str(self.data(row.data)), "--case", row.case, "--rows"))
            path.write_text(json.dumps(rows))
            self.drawn[row.data, row.case] = path
        return self.drawn[row.data, row.case]

    def _ppe(self, *arguments: str) -> str:
        try:
            done = subprocess.run([self.ppe, *arguments], capture_output=True, text=True, timeout=PPE_SECONDS)
        except subprocess.TimeoutExpired as cause:
            raise InputError(f"ppe {arguments[0]} took more than {PPE_SECONDS} s") from cause
        if done.returncode:
            raise InputError(done.stderr.strip())
        return done.stdout


def save_even(path: Path, points: NDArray[Any]) -> None:
    """Diagrams of one length, (diagrams, points, 2), in one channel and two classes."""
    count, length = points.shape[:2]
    channels, offsets = np.zeros(count * length, np.uint8), length * np.arange(count + 1)
    np.savez(
        path, points=points.reshape(-1, 2), channels=channels, offsets=offsets, labels=np.arange(count) % 2
    )
