"""One method on one data set: what is asked, and how it is run."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scoring.methods import Result, Scorer
from scoring.sets import ORBIT5K, Diagrams, Failure, output_of

from .data import Data, Size
from .methods import XPERT, Method, Settings


@dataclass(frozen=True)
class Budget:
    """How a run departs from the paper's protocol."""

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
            "seeds": self.seeds or data.seeds,
            "trials": trials if has_search else 0,
            "changes": self.changes,
            "size": self.size.of(data),
        }


def answers(result: Result, request: Result) -> bool:
    return all(result[key] == value for key, value in request.items())


def settings_of(data: Data, method: Method, changes: Settings) -> Settings:
    variant = {"orbit": True} if method == XPERT and data.source == ORBIT5K else {}
    return {"recipe": "paper", "metric": "accuracy", **data.settings, **method.settings, **variant, **changes}


def measure(scorer: Scorer, diagrams: Diagrams, data: Data, method: Method, request: Result) -> Result:
    scratch, settings = scorer.source.scratch, settings_of(data, method, request["changes"])
    file, config, trials = scratch / "data.npz", scratch / "config.toml", request["trials"]
    np.savez(file, allow_pickle=False, **diagrams)
    command: list[object]
    if method.in_python:
        options = settings | {"seeds": request["seeds"], "trials": trials or None, "device": scorer.device}
        script = Path(__file__).parents[1] / "score_baseline.py"
        command = [sys.executable, script, file, method.name, json.dumps(options)]
    else:
        config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        search = ["search", "--trials", trials, "-o", scratch / "chosen.toml"]
        command = [scorer.source.ppe, *(search if trials else ["cv"]), file, "--config", config]
        command += ["--seeds", request["seeds"], "--device", scorer.device, "--no-checkpoint", "--json"]
    printed = json.loads(output_of(list(map(str, command)), scorer.seconds_left()))
    if None in (fold["score"] for fold in printed["folds"]):
        raise Failure("a fold has no score: its runs diverged, or its rows do not define the metric")
    return request | summary(printed)


def summary(printed: Result) -> Result:
    """Of what `ppe cv --json` prints."""
    return {
        "score": printed["mean"],
        "scores": [fold["score"] for fold in printed["folds"]],
        "majority": printed["baseline"],
        **{key: printed[key] for key in ("validation", "seconds", "device", "settings")},
        "choices": printed.get("choices"),
    }
