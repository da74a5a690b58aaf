"""From a row and a mode to its commands, and from their output to a result."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from .inputs import InputError, Inputs
from .results import Machine, Record, Results
from .rows import BF16, COLD, DIAGRAMS, OURS, PROTOCOL, Row
from .table import fastest
from .turns import Job, Outcome

TOOLS = Path(__file__).resolve().parents[1]
BENCH_TURN_SECONDS = 90.0  # a few samples of the slowest case on a laptop
LOG_CHARACTERS = 3000


@dataclass
class Sitting:
    machine: Machine
    inputs: Inputs
    results: Results
    file: Path
    threads: int
    seconds: float  # for timing one case
    process_limit: float  # on a process that is timed whole
    cutoff: float  # such a peer is stopped at this many times our time

    def job(self, row: Row, mode: str) -> Job | None:
        """None if its input is missing, which is recorded."""
        try:
            command, warm_up = (
                self.our_commands(row, mode) if mode in row.ours else self.peer_commands(row, mode)
            )
        except InputError as cause:
            self.record(row, mode, {"error": str(cause)})
            return None
        return Job(
            command,
            lambda outcome: self.record(row, mode, figures(row, mode, outcome)),
            warm_up,
            waits="--wait" in command,
            limit=lambda: self.limit(row, mode),
            variables=self.variables(row, mode),
        )

    def our_commands(self, row: Row, mode: str) -> tuple[list[str], list[str] | None]:
        ppe = str(self.inputs.ppe)
        if row.section == DIAGRAMS:
            return [ppe, "diagrams", *self.making(row)], None
        shared = [str(self.inputs.data(row.data)), "--device", self.machine.device, "--json"]
        if row.section == PROTOCOL:
            command = [ppe, "cv", *shared, "--recipe", "paper"]
            return command, [*command, "--epochs", "1"]
        shared += ["--precision", "bf16"] * (mode == BF16)
        bench = [ppe, "bench", *shared, "--case", row.case, "--seconds"]
        if mode == COLD:
            return [*bench, "0"], None
        warm_up = [*bench, "0"] if self.machine.device == "cuda" else None
        return [*bench, str(self.seconds), "--profile"], warm_up

    def peer_commands(self, row: Row, mode: str) -> tuple[list[str], list[str] | None]:
        if row.section == DIAGRAMS:
            script = [sys.executable, str(TOOLS / "gudhi_diagrams.py")]
            return [*script, *self.making(row)], [*script, "--help"]
        data = str(self.inputs.data(row.data))
        if row.section == PROTOCOL:
            options = ["--compile"] * ("compiled" in mode) + ["--cls-only"] * mode.endswith("-cls")
            command = [sys.executable, "-m", "peer.cross_validate", data, *options]
            return command, [*command, "--warm-up"]
        case = [data, row.case, str(self.inputs.batch(row))]
        options = ["--wait", "--mode", mode, "--device", self.machine.device, "--seconds", str(self.seconds)]
        return [sys.executable, "-m", "peer.time_case", *case, *options], None

    def making(self, row: Row) -> list[str]:
        return [*self.inputs.source(row.data), "-o", str(self.inputs.scratch / "made.npz")]

    def variables(self, row: Row, mode: str) -> dict[str, str]:
        if mode == COLD:
            return {"PPE_CACHE_DIR": str(self.inputs.scratch / f"empty-{row.data}-{row.case}")}
        if mode in row.ours:
            return {}
        # On a GPU the peer's host threads would only get in the way of the other compilers.
        threads = 1 if self.machine.device == "cuda" else self.threads
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(TOOLS), os.environ.get("PYTHONPATH")])),
            "OMP_NUM_THREADS": str(threads),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }

    def limit(self, row: Row, mode: str) -> float:
        if row.section not in (PROTOCOL, DIAGRAMS):
            return BENCH_TURN_SECONDS + 10 * self.seconds
        limits = [self.process_limit]
        if mode not in row.ours:
            ours = self.results.get(self.machine, row, OURS)
            limits += [self.cutoff * ours["seconds"]] if "seconds" in ours else []
            # Once it is slower than another mode, its time does not matter.
            others = set(row.rivals if mode in row.rivals else row.beside) - {mode}
            best = fastest(self.results, self.machine, row, others)
            limits += [best.seconds] if best and not best.stopped else []
        return min(limits)

    def record(self, row: Row, mode: str, found: Record) -> None:
        self.results.append(self.file, self.machine, row, mode, found)
        summary = fastest(self.results, self.machine, row, [mode]) or f"failed: {found['error']}"
        print(f"{row.label}: {mode}: {summary}", file=sys.stderr, flush=True)


def figures(row: Row, mode: str, outcome: Outcome) -> Record:
    whole_process = row.section in (PROTOCOL, DIAGRAMS)
    if outcome.stopped and whole_process:
        return {"at_least": outcome.seconds}
    if outcome.error:
        return {"error": outcome.error, "log": outcome.log[-LOG_CHARACTERS:]}
    if row.section == DIAGRAMS:
        return {"seconds": outcome.seconds}
    try:
        report = json.loads(outcome.output if mode in row.ours else outcome.output.splitlines()[-1])
        if whole_process:
            return {"seconds": outcome.seconds, "mean": report["mean"]}
        found = {**report["cases"][0], "limits": report["limits"]} if mode in row.ours else report
        return {**found, "seconds": float(found["seconds"])}
    except (ValueError, LookupError, TypeError):
        return {"error": "its output is not a result", "log": outcome.output[-LOG_CHARACTERS:]}
