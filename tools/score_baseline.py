"""Scores one of ppe.baselines on the folds of a data file, and prints what `ppe cv --json` would.

python tools/score_baseline.py DATA.npz METHOD OPTIONS

OPTIONS is a JSON object of the method's own settings and of arguments to ppe.compare.
"""

import json
import os
import sys

import ppe
from ppe.baselines import METHODS


def main() -> None:
    file, name, text = sys.argv[1:]
    options = json.loads(text)
    own = {key: options.pop(key) for key in METHODS[name].defaults if key in options}
    method = "+".join([name, *(f"{key}={json.dumps(value)}" for key, value in own.items())])
    # One variable then limits the threads of every method.
    threads = int(os.environ.get("RAYON_NUM_THREADS", 0)) or None
    found = ppe.compare(ppe.read(file), methods=[], reference=method, threads=threads, **options)
    (entry,) = found.methods
    folds = [{"score": score} for score in entry["folds"]]
    print(json.dumps(entry | {"folds": folds, "baseline": found.baseline, "device": options["device"]}))


if __name__ == "__main__":
    main()
