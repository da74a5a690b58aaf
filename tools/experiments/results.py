"""The file of results: one JSON object on each line."""

import json
from pathlib import Path
from typing import Any

Result = dict[str, Any]

PARTS = {"network_alone": "Network alone", "ridge_alone": "Ridge head alone"}


def read(path: Path) -> list[Result]:
    return [upgraded(json.loads(line)) for line in path.read_text().splitlines()]


def upgraded(result: Result) -> Result:
    """Release 0.1.0 recorded the default recipe's results with a list `asked`, and without a budget."""
    if "asked" not in result:
        return result
    _, kind, name, config, *_ = result["asked"]
    candidate = {"method": f"candidate {name}", "config": config} if kind == "candidate" else {}
    return result | candidate | {"trials": 30 if name.endswith("-search") else 0, "changes": {}, "size": {}}
