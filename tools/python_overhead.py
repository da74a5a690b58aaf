"""Times each estimator against the same call in Rust, for one small diagram and for a list of 100,000.

    python tools/python_overhead.py [--cpu-time]

Needs the installed package and cargo. The two sides take turns, and each one's least time counts.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ppe

ROOT = Path(__file__).parents[1]
# The default recipe, cut short.
# Without the ridge head the library's own work is least, so Python's share is largest.
SETTINGS: dict[str, Any] = {"epochs": 1, "batch": 256, "ridge": False}
CALLS_FOR_ONE = 300


def build_rust_side() -> str:
    command = ["cargo", "build", "--release", "-p", "ppe-python", "--example", "rust_side"]
    lines = subprocess.check_output([*command, "--message-format=json"], cwd=ROOT, text=True).splitlines()
    return [path for line in lines if (path := json.loads(line).get("executable"))][-1]


def process_clock(pid: int) -> Callable[[], float]:
    """The CPU time of another process. This is how Linux's clock_getcpuclockid numbers it."""
    return partial(time.clock_gettime, (~pid << 3) | 2)


def seconds(clock: Callable[[], float], work: Callable[[], object]) -> float:
    start = clock()
    work()
    return clock() - start


def repeat(call: Callable[[Any], object], X: object, repeats: int) -> None:
    for _ in range(repeats):
        call(X)


def ask(rust: "subprocess.Popen[str]", request: str) -> None:
    assert rust.stdin and rust.stdout
    print(request, file=rust.stdin, flush=True)
    if rust.stdout.readline() != "done\n":
        raise SystemExit(f"the Rust side failed at: {request}")


def jobs(X: list[Any], folder: Path) -> dict[str, tuple[str, Callable[[Any], object]]]:
    """For each call in Python, its job in Rust, for which this saves the data and the models."""
    sizes = np.array([own.sum() for own in X])
    y = sizes > np.median(sizes)
    classifier = ppe.PPEClassifier(**SETTINGS, device="cpu").fit(X[:2000], y[:2000])
    regressor = ppe.PPERegressor(**SETTINGS, device="cpu").fit(X[:2000], sizes[:2000])
    classifier.save(folder / "classifier.safetensors")
    regressor.save(folder / "regressor.safetensors")
    ppe.write(folder / "data.npz", X, y)
    lines = (f"{key} = {json.dumps(value)}" for key, value in SETTINGS.items())
    (folder / "config.toml").write_text("\n".join(lines))
    encoder = ppe.PPEEncoder.load(folder / "classifier.safetensors", device="cpu")
    return {
        "PPEClassifier.predict": ("classify", classifier.predict),
        "PPEClassifier.predict_proba": ("classify", classifier.predict_proba),
        "PPERegressor.predict": ("regress", regressor.predict),
        "PPEEncoder.transform": ("encode", encoder.transform),
        "PPEEncoder.transform, no labels": ("pool", ppe.PPEEncoder().fit(X).transform),
        "PPEClassifier.fit": ("fit", lambda X: ppe.PPEClassifier(**SETTINGS, device="cpu").fit(X, y)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--diagrams", type=int, default=100_000)
    parser.add_argument("--points", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the calls whose name contains this")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; Linux only")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    X = [random.random((arguments.points, 2)).cumsum(axis=1) for _ in range(arguments.diagrams)]

    with tempfile.TemporaryDirectory() as folder:
        calls = {name: job for name, job in jobs(X, Path(folder)).items() if arguments.only in name}
        pipe = subprocess.PIPE
        with subprocess.Popen([build_rust_side(), folder], stdin=pipe, stdout=pipe, text=True) as rust:
            ours = time.process_time if arguments.cpu_time else time.perf_counter
            theirs = process_clock(rust.pid) if arguments.cpu_time else time.perf_counter
            print("|Call|Diagrams|Python|Rust, same job|Python adds|Rust, bare call|Python adds|")
            print("|-|-|-|-|-|-|-|")
            for count, given, repeats in [("one", X[:1], CALLS_FOR_ONE), ("all", X, 1)]:
                for name, (job, call) in calls.items():
                    if (job, count) == ("fit", "one"):
                        continue
                    turns = [(ours, partial(repeat, call, given, repeats))]
                    for start in ["lists", "packed"]:
                        turns.append((theirs, partial(ask, rust, f"{job} {start} {count} {repeats}")))
                    rounds = arguments.rounds * (5 if count == "one" else 1)
                    times = np.min([[seconds(*turn) for turn in turns] for _ in range(rounds)], axis=0)
                    print(row(name, len(given), *times / repeats), flush=True)


def row(name: str, diagrams: int, python: float, *rust: float) -> str:
    if diagrams == 1:
        cells = [f"{1e6 * own:.0f} µs|{1e6 * (python - own):.0f} µs" for own in rust]
        return f"|`{name}`|1|{1e6 * python:.0f} µs|{'|'.join(cells)}|"
    cells = [f"{own:.3f} s|{python / own - 1:.0%}" for own in rust]
    return f"|`{name}`|{diagrams:,}|{python:.3f} s|{'|'.join(cells)}|"


if __name__ == "__main__":
    main()
