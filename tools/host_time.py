"""Times the host's side of a GPU job on a driver that does nothing, and holds it against the cards' bounds.

    python3 tools/host_time.py DATA [--ppe PROGRAM] [--bounds FILE]

DATA has labels and short diagrams. The machine needs two idle cores.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from count import ROOT, built_emulator

Report = dict[str, Any]
emulator_folder = cache(built_emulator)

TURNS, THREADS = 5, 8
FOLDS = 10
# A recipe, its shape, its seeds, and the epochs of the longer of its two jobs.
JOBS = (("default", "default", 10, 41), ("paper", "base", 5, 21))
CALL_DIAGRAMS = 20_000
CARD = {"MULTIPROCESSORS": 128, "L2_KB": 72 << 10, "MEMORY_MB": 24 << 10, "IDLE": 1}


def report(args: argparse.Namespace, threads: int, command: str, *options: str) -> Report:
    settings = {f"PPE_EMULATOR_{name}": str(value) for name, value in CARD.items()}
    emulator = emulator_folder()
    settings |= {"LD_LIBRARY_PATH": str(emulator), "PPE_NVRTC": str(emulator)}
    settings |= {"PPE_CACHE_DIR": str(emulator / "cache"), "RAYON_NUM_THREADS": str(threads)}
    words = [args.ppe, command, args.data, *options, "--device=cuda", "--json"]
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def least_on_one_and_two(run: Callable[[int], Report]) -> list[Report]:
    """The quickest reports. The two take turns, so that a busy spell meets both. The first may compile."""
    turns = [(run(1), run(2)) for _ in range(TURNS)]
    return [min(reports, key=lambda own: own["seconds"]) for reports in zip(*turns, strict=True)]


def bounds(args: argparse.Namespace, case: str) -> tuple[int, dict[str, float]]:
    known = json.loads(args.bounds.read_text()) if args.bounds and args.bounds.exists() else {}
    if case not in known:
        command = [sys.executable, str(ROOT / "tools/count.py"), case, args.data, "--ppe", args.ppe, "--json"]
        known[case] = json.loads(subprocess.check_output(command))
        if args.bounds:
            args.bounds.write_text(json.dumps(known))
    return known[case]["tokens"], known[case]["seconds"]


def print_row(name: str, times: list[float], cards: dict[str, float], scale: float) -> None:
    one, two = times
    parallel = min(max(2 * (one - two) / one, 0), 1)
    scaled = one * (1 - parallel + parallel / THREADS)
    figures = [f"{1e3 * one:.3f}", f"{1e3 * two:.3f}", f"{parallel:.0%}", f"{1e3 * scaled:.3f}"]
    figures += [f"{scaled / (scale * cards[card]):.2f}" for card in ("4090", "H100")]
    print("", name, *figures, "", sep="|", flush=True)


def time_job(args: argparse.Namespace, recipe: str, shape: str, seeds: int, epochs: int) -> None:
    def cv(epochs: int, threads: int) -> Report:
        fixed = [
            f"--recipe={recipe}",
            f"--seeds={seeds}",
            f"--folds={FOLDS}",
            f"--epochs={epochs}",
            "--ridge=off",
            "--no-checkpoint",
        ]
        return report(args, threads, "cv", *fixed)

    short, long = (least_on_one_and_two(partial(cv, count)) for count in (1, epochs))
    with tempfile.TemporaryDirectory() as folder:
        output = f"--output={folder}/model.safetensors"
        usual = report(args, 2, "train", f"--recipe={recipe}", "--ridge=off", "--no-checkpoint", output)
    settings = usual["settings"]
    batch, runs = settings["batch"], FOLDS * seeds * settings["members"]
    # The tested fold is left out, and then the validation rows or a member's share.
    left_out = settings["validation"] or 1 / settings["members"]
    steps = (
        (usual["training_diagrams"] + usual["validation_diagrams"]) * (1 - 1 / FOLDS) * (1 - left_out) / batch
    )
    epoch = [(b["seconds"] - a["seconds"]) / (epochs - 1) for a, b in zip(short, long, strict=True)]
    _, cards = bounds(args, f"train:{shape}:{batch}:1")
    print_row(f"Step, {recipe}, {runs} runs", [seconds / steps for seconds in epoch], cards, runs)
    start = [own["seconds"] - seconds for own, seconds in zip(short, epoch, strict=True)]
    # With validation rows, the start counts against the shortest job that early stopping allows.
    stop = math.ceil(settings["warmup"]) + settings["patience"] if settings["validation"] else math.inf
    all_steps = steps * min(stop, settings["epochs"])
    print_row(f"Start and end, {recipe}, against {all_steps:.0f} steps", start, cards, runs * all_steps)


def time_chunks(args: argparse.Namespace, shape: str) -> None:
    def call(threads: int) -> Report:
        return report(args, threads, "bench", f"--case=model:{shape}:{CALL_DIAGRAMS}")["cases"][0]

    calls, (tokens, cards) = least_on_one_and_two(call), bounds(args, f"encode:{shape}:64")
    times = [own["seconds"] * (1 << 18) / own["tokens"] for own in calls]
    print_row(f"262,144 tokens encoded, {shape}", times, cards, (1 << 18) / tokens)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--ppe", default=str(ROOT / "target/release/ppe"), help="the program to time")
    parser.add_argument(
        "--bounds",
        type=Path,
        metavar="FILE",
        help="keep the counts here, for later calls on the same data and kernels",
    )
    args = parser.parse_args()
    print(f"|Host's work|1 thread, ms|2|Parallel|{THREADS}, estimated|Over a 4090's bound|An H100's|")
    print("|-" * 7 + "|")
    for job in JOBS:
        time_job(args, *job)
        time_chunks(args, job[1])


if __name__ == "__main__":
    main()
