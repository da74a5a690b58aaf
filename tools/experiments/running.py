"""One method on one data set: what is asked, and how it is run."""

import json
import os
import time
from dataclasses import dataclass

import numpy as np

from .data import ORBIT5K, SHAPES, Data, Maker, Size
from .methods import ATOL, XPERT, Method, Settings
from .programs import Failure, output_of, script
from .results import PARTS, Result


@dataclass(frozen=True)
class Budget:
    """How a run departs from its protocol."""

    folds: int | None
    seeds: int | None
    trials: int | None
    changes: Settings
    size: Size

    def request(self, data: Data, method: Method) -> Result:
        """The keys that tell one result from another."""
        has_search = method.is_searched and data.trials > 0
        trials = data.trials if self.trials is None else self.trials
        return {
            "set": data.name,
            "method": method.name,
            "folds": min(self.folds or data.folds, data.folds),
            "seeds": 1 if method == ATOL else self.seeds or data.seeds,
            "trials": trials if has_search else 0,
            "changes": self.changes,
            "size": self.size.of(data),
            "config": method.config,
        }


def answers(result: Result, request: Result) -> bool:
    return all(result.get(key) == value for key, value in request.items())


def settings_of(data: Data, method: Method, changes: Settings) -> Settings:
    variant = {"orbit": True} if method == XPERT and data.source == ORBIT5K else {}
    return {**method.recipe, "metric": "accuracy", **data.settings, **method.settings, **variant, **changes}


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


@dataclass(frozen=True)
class Runner:
    maker: Maker
    device: str
    deadline: float | None = None  # of time.monotonic

    def seconds_left(self) -> float | None:
        seconds = None if self.deadline is None else self.deadline - time.monotonic()
        if seconds is not None and seconds <= 0:
            raise Failure("the deadline passed")
        return seconds

    def command(self, data: Data, method: Method, request: Result) -> list[object]:
        """Writes the files that it reads. It prints JSON with the keys of `ppe cv --json`."""
        scratch, settings = self.maker.scratch, settings_of(data, method, request["changes"])
        file, config, trials = scratch / "data.npz", scratch / "config.toml", request["trials"]
        np.savez(file, allow_pickle=False, **self.maker.diagrams(data, request["folds"], method))
        if method.in_python:
            options = settings | {"seeds": request["seeds"], "trials": trials or None, "device": self.device}
            return [*script("score_baseline.py"), file, method.name, json.dumps(options)]
        metric = settings.pop("metric")
        if method == ATOL:
            return [*script("atol_forest.py"), file, metric, 32 if data.source.startswith(SHAPES) else 100]
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        config.write_text("\n".join([*lines, method.config or ""]))
        search = ["search", "--trials", trials, "-o", scratch / "chosen.toml"]
        study = [file, "--config", config, "--metric", metric]
        command = [self.maker.ppe, *(search if trials else ["cv"]), *study]
        return [*command, "--seeds", request["seeds"], "--device", self.device, "--no-checkpoint", "--json"]

    def measure(self, data: Data, method: Method, request: Result) -> Result:
        self.seconds_left()
        command, before = self.command(data, method, request), cpu_seconds()
        printed = json.loads(output_of(command, self.seconds_left()))
        scores = [fold["score"] for fold in printed["folds"]]
        if None in scores:
            raise Failure("a fold has no score: its runs diverged, or its rows do not define the metric")
        return request | {
            "score": printed["mean"],
            "scores": scores,
            "majority": printed.get("baseline"),
            "cpu_seconds": round(cpu_seconds() - before, 1),
            **{key: printed.get(key) for key in ("validation", "seconds", "device", "settings", "choices")},
            **{key: printed[key]["mean"] for key in PARTS if printed.get(key)},
        }
