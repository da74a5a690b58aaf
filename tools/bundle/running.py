"""Runs stages in order, within a deadline, and carries on after whatever fails."""

import json
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from comparison.turns import POLL_SECONDS, Process

from .results import FAILED, PASSED, SKIPPED, UNFINISHED, Record, Results
from .site import Site, SiteError

LOG_CHARACTERS = 4000
# For a step to end its own children, and for one that has a deadline to print what it has.
GRACE_SECONDS = 3.0


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    # What is wrong with the output of a command that succeeded, if anything.
    objection: Callable[[str], str | None] = lambda _: None
    # Whether its output is a result, and not just a log.
    reports: bool = False
    # It stops by itself after the `--deadline` that it is given, and goes on from this file.
    resumes_from: Path | None = None


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float  # that earlier stages must leave for it
    steps: Callable[[Site], list[Step]]
    parallel: bool = False  # whether its steps may run at once; timed ones may not


class Unavailable(Exception):
    """The machine lacks something that a stage needs."""


class Runner:
    def __init__(self, site: Site, results: Results, jobs: int) -> None:
        self.site, self.results, self.jobs = site, results, jobs
        # Steps that have failed since this process started. An earlier one's are tried again.
        self.failed: set[tuple[str, str]] = set()

    def run(self, stages: list[Stage], deadline: float) -> None:
        """`deadline` is on time.monotonic. What is left at the end goes to the stages that were stopped."""
        stopped: list[Stage] = []
        for index, stage in enumerate(stages):
            now = time.monotonic()
            # Time to spare goes to the worthiest stage that can use it.
            spare = 0 if stopped else deadline - now - sum(later.seconds for later in stages[index + 1 :])
            if not self.run_stage(stage, min(deadline, now + max(stage.seconds, spare))):
                stopped.append(stage)
        for stage in stopped:
            self.run_stage(stage, deadline)

    def run_stage(self, stage: Stage, deadline: float) -> bool:
        """Whether it came to its end."""
        record, start = self.results.stage(stage.name), time.monotonic()
        if record["outcome"] == PASSED or start >= deadline:
            return record["outcome"] == PASSED
        print(f"== {stage.name}", flush=True)
        record.pop("note", None)
        record["outcome"], ended = UNFINISHED, True
        try:
            steps = stage.steps(self.site)
            if not steps:
                raise SiteError("it selects nothing to run")
            own = record["steps"] = {
                s.name: record["steps"].get(s.name, {"outcome": UNFINISHED}) for s in steps
            }
            wanted = [
                s
                for s in steps
                if own[s.name]["outcome"] != PASSED and (stage.name, s.name) not in self.failed
            ]
            ended = self.run_steps(stage, wanted, deadline)
            outcomes = {step["outcome"] for step in own.values()}
            record["outcome"] = next(
                worst for worst in (FAILED, UNFINISHED, PASSED, SKIPPED) if worst in outcomes
            )
        except (Unavailable, SiteError, OSError) as cause:
            record.update(outcome=SKIPPED if isinstance(cause, Unavailable) else FAILED, note=str(cause))
        finally:
            record["seconds"] += time.monotonic() - start
            self.results.save()
        print(self.results.summary(stage.name), flush=True)
        return ended

    def run_steps(self, stage: Stage, steps: list[Step], deadline: float) -> bool:
        waiting, ended = deque(steps), True
        running: dict[Process, tuple[Step, float]] = {}
        try:
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and len(running) < (self.jobs if stage.parallel else 1):
                    step, start = waiting.popleft(), time.monotonic()
                    running[self.start(step, deadline - start)] = step, start
                time.sleep(POLL_SECONDS)
                for process in [own for own in running if own.child.poll() is not None]:
                    step, start = running.pop(process)
                    stopped = bool(step.resumes_from) and time.monotonic() >= deadline - GRACE_SECONDS
                    self.finish(stage, step, process, start, stopped)
                    if stopped:
                        return False
            ended = not (waiting or running)
        finally:
            for process in running:
                process.send(signal.SIGTERM)
            for process, (step, start) in running.items():
                process.wait(GRACE_SECONDS)
                self.finish(stage, step, process, start, stopped=True)
        return ended

    def start(self, step: Step, seconds: float) -> Process:
        if not step.resumes_from:
            return Process(step.command, {})
        step.resumes_from.write_text(self.results.files.get(step.resumes_from.name, ""))
        return Process([*step.command, "--deadline", f"{max(seconds - GRACE_SECONDS, 0.1):.1f}"], {})

    def finish(self, stage: Stage, step: Step, process: Process, start: float, stopped: bool) -> None:
        seconds, ran = time.monotonic() - start, process.outcome()
        if step.resumes_from:
            self.results.files[step.resumes_from.name] = step.resumes_from.read_text()
        record: Record = {"outcome": UNFINISHED, "seconds": round(seconds, 2)}
        if not stopped:
            try:
                error = ran.error or step.objection(ran.output)
            except (ValueError, LookupError, TypeError) as cause:
                error = f"its output is not a result ({cause!r})"
            skip = next((line for line in ran.log.splitlines() if line.startswith("SKIPPED")), None)
            record["outcome"] = FAILED if error else SKIPPED if skip else PASSED
            record |= {"note": error or skip} if error or skip else {}
        if step.reports:
            record["command"] = [
                Path(word).name if Path(word).is_absolute() else word for word in step.command
            ]
            record["output"] = ran.output
            with suppress(ValueError):
                record["output"] = json.loads(ran.output)
        if record["outcome"] != PASSED or step.reports:
            record["log"] = shortened(ran.log if step.reports else ran.output + ran.log)
        if record["outcome"] == FAILED:
            self.failed.add((stage.name, step.name))
            print(f"FAILED {step.name}: {record['note']}\n{shortened(ran.output + ran.log)}", flush=True)
        self.results.stage(stage.name)["steps"][step.name] = record
        self.results.save()


def shortened(log: str) -> str:
    """A kernel's fault comes first, and a test's verdict last."""
    half = LOG_CHARACTERS // 2
    return log if len(log) <= LOG_CHARACTERS else f"{log[:half]}\n[...]\n{log[-half:]}"
