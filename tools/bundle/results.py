"""The results file: one JSON object, replaced whole after every step, so that a kill loses one step.

It has `version`, `bundle`, `machine`, `stages` and `files`. A stage has an `outcome`, perhaps a `note`,
and `steps` by name. `files` holds the text of each file that a step wants kept.
"""

import json
from pathlib import Path
from typing import Any

VERSION = 1
PASSED, FAILED, SKIPPED, UNFINISHED = "passed", "FAILED", "skipped", "unfinished"
Record = dict[str, Any]


class Results:
    def __init__(self, path: Path, bundle: str, machine: Record) -> None:
        """Goes on from the file if it exists."""
        self.path = path
        self.stages: dict[str, Record] = {}
        self.files: dict[str, str] = {}
        self.heading = {"version": VERSION, "bundle": bundle, "machine": machine}
        if path.exists():
            way_out = "help: move it away, or name another file with --results"
            try:
                stored = json.loads(path.read_text())
                origin = stored["version"], stored["bundle"], stored["machine"]["card"]
                self.stages, self.files = stored["stages"], stored["files"]
            except (ValueError, KeyError, TypeError) as cause:
                raise ValueError(f"{path} is not a bundle's results file\n{way_out}") from cause
            if origin != (VERSION, bundle, machine["card"]):
                own = f"bundle {bundle} on {machine['card']}"
                raise ValueError(f"{path} is from bundle {origin[1]} on {origin[2]}, not {own}\n{way_out}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.save()

    def stage(self, name: str) -> Record:
        return self.stages.setdefault(name, {"outcome": UNFINISHED, "seconds": 0.0, "steps": {}})

    def save(self) -> None:
        partial = self.path.with_name(self.path.name + ".partial")
        partial.write_text(json.dumps({**self.heading, "stages": self.stages, "files": self.files}, indent=1))
        partial.replace(self.path)

    def summary(self, name: str) -> str:
        stage = self.stage(name)
        outcomes = [step["outcome"] for step in stage["steps"].values()]
        counts = [f"{outcomes.count(own)} {own.lower()}" for own in dict.fromkeys(outcomes)]
        details = ", ".join(counts + [stage["note"]] if "note" in stage else counts)
        return f"{stage['outcome']:<11}{stage['seconds']:4.0f} s  {name}: {details or 'not started'}"
