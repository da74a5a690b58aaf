"""The results file: one JSON object a line, appended as soon as it is known.

Each has `version`, `device`, `hardware`, `data`, `case` and `mode`, then one of `seconds`,
`at_least` (it was stopped after that many seconds) and `error`, and whatever else its program
reported. Of several for one measurement, the last counts.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .rows import Row

VERSION = 1
Record = dict[str, Any]
KEY = ("device", "hardware", "data", "case", "mode")


@dataclass(frozen=True)
class Machine:
    device: str
    hardware: str


class Results:
    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.records: dict[tuple[str, ...], Record] = {}
        for path in paths:
            for number, line in enumerate(path.read_text().splitlines(), 1):
                try:
                    record = json.loads(line)
                    if record["version"] != VERSION:
                        raise ValueError(f"version {record['version']}")
                    self.records[tuple(record[field] for field in KEY)] = record
                except (ValueError, KeyError, TypeError) as cause:
                    message = f"{path}, line {number}: not a result of version {VERSION} ({cause})"
                    raise ValueError(f"{message}\nhelp: remove the line, or measure again") from cause

    def machines(self) -> list[Machine]:
        return [Machine(*pair) for pair in dict.fromkeys(key[:2] for key in self.records)]

    def get(self, machine: Machine, row: Row, mode: str) -> Record:
        """Empty if it was not measured."""
        return self.records.get((machine.device, machine.hardware, row.data, row.case, mode), {})

    def append(self, path: Path, machine: Machine, row: Row, mode: str, figures: Record) -> None:
        key = (machine.device, machine.hardware, row.data, row.case, mode)
        self.records[key] = {**figures, "version": VERSION, **dict(zip(KEY, key, strict=True))}
        with path.open("a") as file:
            print(json.dumps(self.records[key]), file=file)
