"""The ways to score a data set, and how each is run."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .sets import MOLHIV, SHAPES, Diagrams, Failure, Source, output_of

Result = dict[str, Any]


@dataclass(frozen=True)
class Method:
    title: str
    command: str  # of ppe, or "atol"
    settings: str = ""  # TOML
    diagrams: str = "default"
    shuffle: bool = False


PAPER = 'recipe = "paper"'
METHODS = {
    "default": Method("Default", "cv"),
    "single": Method("One member", "cv", "members = 1"),
    "atol": Method("ATOL", "atol"),
    "structure": Method("No node labels", "cv", diagrams="structure"),
    "paper": Method("Paper recipe", "cv", PAPER, "paper"),
    "paper-search": Method("`search --recipe paper`", "search", PAPER, "paper"),
    "shuffled-cv": Method("`cv`, labels shuffled", "cv", shuffle=True),
    "shuffled-search": Method("`search`, labels shuffled", "search", shuffle=True),
}


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


@dataclass(frozen=True)
class Scorer:
    source: Source
    device: str
    seeds: int
    deadline: float | None  # of time.monotonic

    def seconds_left(self) -> float | None:
        seconds = None if self.deadline is None else self.deadline - time.monotonic()
        if seconds is not None and seconds <= 0:
            raise Failure("the deadline passed")
        return seconds

    def score(self, name: str, data: Diagrams, method: Method) -> Result:
        scratch, metric = self.source.scratch, "roc_auc" if name == MOLHIV else "accuracy"
        file, config = scratch / "data.npz", scratch / "config.toml"
        np.savez(file, allow_pickle=False, **data)
        command: list[object]
        if method.command == "atol":
            centres = 32 if name.startswith(SHAPES) else 100
            command = [sys.executable, Path(__file__).parents[1] / "atol_forest.py", file, metric, centres]
        else:
            config.write_text(method.settings)
            command = [self.source.ppe, method.command, file, "--config", config, "--metric", metric]
            command += ["--seeds", self.seeds, "--device", self.device, "--no-checkpoint", "--json"]
            command += ["-o", scratch / "chosen.toml"] if method.command == "search" else []
        before = children_seconds()
        printed = json.loads(output_of(list(map(str, command)), self.seconds_left()))
        return {
            "set": name,
            "score": printed["mean"],
            "majority": printed.get("baseline"),
            "folds": len(printed["folds"]),
            "seeds": 1 if method.command == "atol" else self.seeds,
            "seconds": printed["seconds"],
            "cpu_seconds": round(children_seconds() - before, 1),
            "device": printed["device"],
            "settings": printed.get("settings"),
        }
